import itertools

import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, outline, parse, run
from tests.zero_point.layers import DTYPES, stored
from tests.zero_point.stock import both_runs
from workbench.graph import nbits
from workbench.passes.quantize import quantize_rows


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def matmul(w, opset=18):
    dtype, (k, n) = {"float32": "float", "float64": "double"}.get(w.dtype.name, "float16"), w.shape[-2:]
    return parse(f"g ({dtype}[m,{k}] x) => ({dtype}[m,{n}] y) {{ y = MatMul(x, w) }}", w=w, opset=opset)


def relative_error(got, want):
    return np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float))


def assert_close_at_8_bits(model, count=1, **feed):
    tuned = model.apply("quantize:bits=8,accuracy_level=0")
    assert len(tuned.steps[0].rewritten) == count
    for outputs in both_runs(tuned, **feed):
        for got, want in zip(outputs, run(model, **feed), strict=True):
            assert got.shape == want.shape
            assert relative_error(got, want) < 0.012
    return tuned


def test_whole_graph():
    w = np.arange(-3, 13, dtype=np.float32)[:, None] / 2
    tuned = matmul(w).apply("quantize:block_size=16")
    assert outline(tuned) == [
        "y = MatMulNBits<K=16, N=1, accuracy_level=4, bits=4, block_size=16>"
        "(x, [[[16, 50, 84, 118, 152, 186, 220, 254]]], [[0.5]], [3])"
    ]
    assert tuned.steps[0].lossy


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_runtime_sees_each_weight_on_its_nearest_level_and_the_report_is_true(bits, symmetric, dtype):
    for (k, n), block_size, opset in [
        ((1, 1), 16, 9),
        ((80, 3), 32, 13),
        ((300, 9), 256, 21),
        ((128, 8), 16, 23),
    ]:
        w = normal(k, n, dtype=dtype)
        tuned = matmul(w, opset).apply(wb.Quantize(bits=bits, block_size=block_size, symmetric=symmetric))
        assert len(stored(tuned)) == 3 - symmetric
        steps = np.abs(stored(tuned)["w/scales"]).repeat(block_size, axis=1)[:, :k].T
        reported = float(tuned.steps[0].rewritten[0].description.split()[-1])
        for (seen,) in both_runs(tuned, x=np.eye(k, dtype=dtype)):
            # Symmetric levels stop one step short on one side.
            assert (
                np.abs(seen - w) <= steps * (1 if symmetric else 0.5) + 2 * np.spacing(np.abs(w).max())
            ).all()
            assert reported == pytest.approx(
                relative_error(seen, w), rel=0.01, abs=float(np.finfo(dtype).eps)
            )


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0, "float32"),
        (3, "float32"),
        (-3e38, "float32"),
        (1e-44, "float32"),
        (6e-8, "float16"),
        (6e4, "float16"),
    ],
)
def test_extreme_blocks(value, dtype, symmetric):
    rows = np.array([[value, 0] * 8, [value, -value] * 8], dtype)
    made = quantize_rows(rows, bits=4, block_size=16, symmetric=symmetric)
    back = nbits.dequantize(
        made.weights, made.scales, made.zero_points, None, k=16, n=2, bits=4, block_size=16
    )
    np.testing.assert_allclose(back, rows, rtol=0.13, atol=0)


def test_a_layer_larger_than_one_chunk():
    assert_close_at_8_bits(matmul(normal(1000, 600)), x=normal(2, 1000))


@pytest.mark.parametrize("bias", [None, (), (5,), (1, 5), (3, 1), (3, 5)])
def test_gemm(bias):
    for trans_a, trans_b, (alpha, beta) in itertools.product([0, 1], [0, 1], [(1.0, 1.0), (0.5, -2.0)]):
        x, w = normal(*(3, 40)[:: 1 - 2 * trans_a]), normal(*(40, 5)[:: 1 - 2 * trans_b])
        inputs = "x, w" if bias is None else "x, w, c"
        call = f"Gemm<transA={trans_a}, transB={trans_b}, alpha={alpha}, beta={beta}>"
        model = parse(
            f"g (float{list(x.shape)} x) => (float[3,5] y) {{ y = {call}({inputs}) }}",
            w=w,
            c=np.asarray(9 * normal(*bias or ()), np.float32),
        )
        assert_close_at_8_bits(model, x=x)


@pytest.mark.parametrize(
    "front",
    [
        "t = Transpose(w)",
        "t = Transpose<perm=[0,1]>(w)",
        "u = Transpose(w)  t = Add(u, u)",
        "t = Identity(w)",
    ],
)
def test_weights_behind_other_nodes(front):
    model = parse(f"g (float[3,32] x) => (float[3,32] y) {{ {front}  y = MatMul(x, t) }}", w=normal(32, 32))
    tuned = assert_close_at_8_bits(model, x=normal(3, 32))
    assert op_types(tuned) == ["MatMulNBits"]
    assert "w" not in stored(tuned)


@pytest.mark.parametrize("shape", [(40,), (2, 1, 3, 40)])
def test_activations_of_any_rank(shape):
    text = f"g (float{list(shape)} x) => (float{[*shape[:-1], 9]} y) {{ y = MatMul(x, w) }}"
    assert_close_at_8_bits(parse(text, w=normal(40, 9)), x=normal(*shape))


def test_shared_weights_are_stored_once_and_other_readers_keep_the_floats():
    model = parse(
        """g (float[3,32] x, bool c) => (float[3,32] y, float[32,32] z) {
            h = MatMul(x, w)  z = Neg(w)
            y = If(c) <then_branch = t () => (float[3,32] a) { a = MatMul(h, w) },
                       else_branch = e () => (float[3,32] b) { b = Neg(h) }> }""",
        w=normal(32, 32),
    )
    tuned = assert_close_at_8_bits(model, 2, x=normal(3, 32), c=np.array(True))
    assert sorted(stored(tuned)) == ["w", "w/quantized", "w/scales", "w/zero_points"]
    assert any("Other nodes read w" in note for note in tuned.steps[0].notes)


def test_functions():
    model = parse(
        """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[3,32] x) => (float[3,32] y) { y = local.Linear(x, w) }
        <domain: "local", opset_import: ["": 18]> Linear (a, b) => (c) { c = MatMul(a, b) }""",
        w=normal(32, 32),
    )
    assert_close_at_8_bits(model, x=normal(3, 32))


def test_ir_version_3_gains_no_inputs():
    model = parse(
        "g (float[3,32] x) => (float[3,32] y) { y = MatMul(x, w) }", w=normal(32, 32), opset=9, ir_version=3
    )
    tuned = assert_close_at_8_bits(model, x=normal(3, 32))
    assert [value.name for value in tuned.to_proto().graph.input] == ["x"]


SQUARE = "g (float[4,4] x{}) => (float[4,4] y) {{ {} }}"


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (matmul(normal(4, 4, dtype=np.float64)), "float64"),
        (matmul(normal(2, 4, 4)), "[2, 4, 4]"),
        (matmul(np.full((4, 4), np.inf, np.float32)), "infinity"),
        (parse(SQUARE.format(", float[4,4] w", "y = MatMul(x, w)"), w=normal(4, 4)), "override"),
        (parse(SQUARE.format("", "y = MatMul(w, x)"), w=normal(4, 4)), "left"),
        (
            parse(
                SQUARE.format("", "w = DequantizeLinear(q, s)  y = MatMul(x, w)"),
                q=np.ones((4, 4), np.int8),
                s=np.float32(1),
            ),
            "already",
        ),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_declined(model, words):
    tuned = model.apply("quantize")
    assert tuned.ir is model.ir
    assert not tuned.steps[0].lossy
    assert words in tuned.steps[0].declined[0].reason


def test_a_product_of_activations_is_no_candidate():
    step = parse(SQUARE.format("", "y = MatMul(x, x)")).apply("quantize").steps[0]
    assert (step.rewritten, step.declined) == ((), ())


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_result_takes_every_zero_point_type_and_is_not_quantised_twice(dtype):
    x, quantised = normal(3, 80), matmul(normal(80, 6)).apply("quantize:accuracy_level=0")
    tuned = quantised.apply(wb.ZeroPoint(dtype=dtype), "quantize")
    assert (tuned.steps[2].rewritten, tuned.steps[2].declined) == ((), ())
    np.testing.assert_allclose(run(tuned, x=x), run(quantised, x=x), rtol=0, atol=2e-5)


def test_verification_allows_for_the_loss():
    model = matmul(normal(64, 16))
    accuracy = wb.compare(model, model.apply("quantize"), provider="cpu", seconds=0).accuracy
    assert accuracy.verdict == "pass"
    assert 0.02 < accuracy.worst_rel_l2 < 0.2


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_both_passes_warn_of_two_bits_on_cuda(bits):
    for step in matmul(normal(32, 4)).apply(wb.Quantize(bits=bits), "zero-point").steps:
        assert (nbits.TWO_BITS_ON_CUDA in step.notes) == (bits == 2)
