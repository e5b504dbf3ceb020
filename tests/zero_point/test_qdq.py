import numpy as np
import pytest

import workbench as wb
from tests.helpers import outline, parse, run
from tests.zero_point.stock import both_runs, optimised_ops

X = np.random.default_rng(0).normal(0, 8, (4, 6)).astype(np.float32)  # saturates at both ends
SCALE = np.float32(0.05)
OTHER = {"uint8": "int8", "int8": "uint8"}


def graph(body, opset=18, **constants):
    return parse(f"g (float[4,6] x) => (float[?,?] y) {{ {body} }}", opset=opset, **{"s": SCALE, **constants})


def there_and_back(model, dtype, count=1):
    """The converted model, once it and its reconversion have been seen to give the same bits."""
    tuned = model.apply(wb.ZeroPoint(dtype=dtype))
    back = tuned.apply(wb.ZeroPoint(dtype=dtype), wb.ZeroPoint(dtype=OTHER[dtype]))
    assert [len(step.rewritten) for step in back.steps] == [count, 0, count]
    for (got,) in (*both_runs(tuned, x=X), *both_runs(back, x=X)):
        np.testing.assert_array_equal(got, run(model, x=X)[0])
    return tuned


def test_a_pair():
    model = graph(
        "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)", s=np.float32(0.5), z=np.uint8(200)
    )
    assert outline(there_and_back(model, "int8")) == [
        "t0 = QuantizeLinear(x, 0.5, 72)",
        "y = DequantizeLinear(t0, 0.5, 72)",
    ]


@pytest.mark.parametrize("opset", [10, 13, 19, 21, 23])
@pytest.mark.parametrize("point", [np.uint8(0), np.uint8(255), np.int8(-128), np.int8(5)], ids=repr)
def test_every_opset_and_the_ends_of_the_range(opset, point):
    model = graph("q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)", opset, z=point)
    there_and_back(model, OTHER[point.dtype.name])


@pytest.mark.parametrize(
    ("body", "constants", "dtype"),
    [
        ("q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)", {}, "int8"),
        ("q = QuantizeLinear<output_dtype=3>(x, s)  y = DequantizeLinear(q, s)", {}, "uint8"),
        (
            "q = com.microsoft.QuantizeLinear(x, s, z)  y = com.microsoft.DequantizeLinear(q, s, z)",
            {},
            "int8",
        ),
        ("q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)", {"s": np.full(6, SCALE)}, "int8"),
        (
            "q = QuantizeLinear<block_size=3>(x, s, z)  y = DequantizeLinear<block_size=3>(q, s, z)",
            {"s": np.full((4, 2), SCALE), "z": np.arange(8, dtype=np.int8).reshape(4, 2)},
            "uint8",
        ),
        ("q = QuantizeLinear(x, s, z)  t = Transpose(q)  y = DequantizeLinear(t, s, z)", {}, "int8"),
        (
            "q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)"
            "  b = DequantizeLinear(q, s)  y = Add(a, b)",
            {},
            "int8",
        ),
        (
            "rows = Gather(w, i)  d = DequantizeLinear(rows, s)  y = Add(x, d)",
            {"w": np.arange(-128, 124, 7, dtype=np.int8).reshape(6, 6), "i": [5, 0, 2, 2]},
            "uint8",
        ),
        (
            """q = QuantizeLinear(x, s, z)  y = If(c) <
                then_branch = t () => (float[4,6] a) { a = DequantizeLinear(q, s, z) },
                else_branch = e () => (float[4,6] b) { b = Neg(x) }>""",
            {"c": True},
            "int8",
        ),
    ],
    ids=[
        "absent",
        "output_dtype",
        "contrib",
        "per axis",
        "blocked",
        "view",
        "two readers",
        "table",
        "branch",
    ],
)
def test_spellings(body, constants, dtype):
    there_and_back(graph(body, 21, **{"z": np.uint8(100), **constants}), dtype)


def test_recorded_types_follow():
    model = parse(
        "g (float[4,6] x) => (float[4,6] y) <uint8[4,6] q>"
        " { q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s) }",
        s=SCALE,
    )
    there_and_back(model, "int8")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("g (uint8[4] q) => (float[4] y) { y = DequantizeLinear(q, s) }", "is an input"),
        (
            "g (float[4] x) => (float[4] y, uint8[4] q)"
            " { q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s) }",
            "is an output",
        ),
        (
            "g (float[4] x, uint8 z) => (float[4] y)"
            " { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }",
            "not a constant",
        ),
        (
            "g (float[4] x) => (float[4] y)"
            " { q, a, b = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, a, b) }",
            "DynamicQuantizeLinear",
        ),
        (
            """g (float[4] x) => (float[4] y, float[4] c) {
                q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)  c = Cast<to=1>(q) }""",
            "reads the integers",
        ),
    ],
    ids=["input", "output", "run-time zero point", "dynamic", "other reader"],
)
def test_declined(text, words):
    model = parse(text, s=SCALE)
    tuned = model.apply("zero-point:dtype=int8")
    assert tuned.ir is model.ir
    assert words in tuned.steps[0].declined[0].reason


@pytest.mark.parametrize("dtype", ["int32", "float16", "float32"])
def test_other_dtypes_leave_pairs_alone_and_say_so(dtype):
    model = graph("q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)")
    tuned = model.apply(wb.ZeroPoint(dtype=dtype))
    assert tuned.ir is model.ir
    assert dtype in tuned.steps[0].notes[0]


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_quantised_layer_stays_on_the_integer_kernel(dtype, tmp_path):
    model = graph(
        """q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  b = DequantizeLinear(w, s, wz)
        p = MatMul(a, b)  r = QuantizeLinear(p, out, z)  y = DequantizeLinear(r, out, z)""",
        z=np.uint8(120),
        wz=np.int8(0),
        out=np.float32(0.37),
        w=np.arange(-18, 18, dtype=np.int8).reshape(6, 6),
    )
    tuned = model.apply(wb.ZeroPoint(dtype=dtype))
    assert len(tuned.steps[0].rewritten) == {"uint8": 0, "int8": 2}[dtype]
    assert len(tuned.steps[0].declined) == (dtype == "uint8")  # the weights are best as they are
    assert "QLinearMatMul" in optimised_ops(tuned, tmp_path)
    assert "QLinearMatMul" in optimised_ops(tuned.apply("zero-point:dtype=uint8"), tmp_path)
    for got, want in zip(both_runs(tuned, x=X), both_runs(model, x=X), strict=True):
        np.testing.assert_array_equal(got, want)
