"""What float16 would ruin in models that are no transformers."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.helpers import parse, run


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def converted(model, *halved):
    """The model after fp16, in which these named nodes, and no other named ones, run in float16."""
    tuned = model.apply("fp16")
    onnx.checker.check_model(tuned.to_proto(), full_check=True)
    assert {item.node for item in tuned.steps[0].rewritten if "_" not in item.node} == set(halved)
    return tuned


def in_real_float16(model, **feed):
    """ONNX Runtime's CPU provider would compute most of it in float32."""
    return ReferenceEvaluator(model.to_proto()).run(None, feed)[0]


@pytest.mark.parametrize(
    "small",
    [
        "[a] p = Softmax(z)  [b] q = Transpose(p)",
        "[a] p = Sigmoid(z)  [b] q = Mul(p, p)",
        "[a] p = Softmax(z)  [b] t = Neg(p)  [c] q = Abs(t)",
        "[a] p = Sigmoid(z)  [bank] q = MatMul(p, bank)",
    ],
)
def test_a_logarithm_never_sees_a_rounded_zero(small):
    weights = {"w": normal(8, 6) / 2 - 2, "bank": np.eye(6, dtype=np.float32) * 1e-3}
    model = parse(
        f"g (float[4, 8] x) => (float[?, ?] y) {{ [layer] z = MatMul(x, w)  {small}  [log] y = Log(q) }}",
        **weights,
    )
    x = np.abs(normal(4, 8)) * 2
    tuned = model.apply("fp16")
    assert "layer" in [item.node for item in tuned.steps[0].rewritten]
    if "bank" not in small:
        np.testing.assert_allclose(in_real_float16(tuned, x=x), in_real_float16(model, x=x), atol=0.1)
    assert {"log", "bank" if "bank" in small else "a"} <= {item.node for item in tuned.steps[0].declined}


@pytest.mark.parametrize(
    ("use", "shape"),
    [
        ("NonMaxSuppression(moved, scores)", (1, 6, 4)),
        ("GridSample(image, moved)", (1, 3, 4, 2)),
        ("RoiAlign(image, moved, first)", (6, 4)),
    ],
)
def test_coordinates_stay_float32(use, shape):
    result = "int64[?, 3]" if use.startswith("Non") else "float[?, ?, ?, ?]"
    model = parse(
        f"""g (float[12, 2] x, float[1, 1, 6] scores, float[1, 1, 9, 9] image) => ({result} y) {{
            wide = MatMul(x, v)  [layer] z = MatMul(wide, w)  [view] r = Reshape(z, shape)
            [scale] s = Mul(r, half)  [offset] moved = Add(s, base)  y = {use} }}""",
        v=normal(2, 8),
        w=normal(8, 2),
        shape=shape,
        half=np.float32(0.5),
        base=normal(*shape),
        first=[0] * 6,
    )
    converted(model, "layer")


def test_a_pixel_index_from_a_count_and_a_flow_stays_float32():
    model = parse(
        """g (float[n, 8] x, int64[n, 1] columns) => (int64[n, 1] y) {
            [layer] flow = MatMul(x, w)  base = Cast<to = 1>(columns)  [add] at = Add(base, flow)
            [clip] inside = Relu(at)  [floor] whole = Floor(inside)  y = Cast<to = 7>(whole) }""",
        w=np.full((8, 1), 0.125, np.float32),
    )
    feed = {"x": np.ones((1, 8), np.float32) * 1.5, "columns": np.array([[4000]])}
    assert in_real_float16(converted(model, "layer"), **feed).tolist() == [[4001]]


@pytest.mark.parametrize("reduction", ["add", "mul", "max"])
@pytest.mark.parametrize(("op", "index"), [("ScatterElements", [[0] * 4] * 3), ("ScatterND", [[0]] * 3)])
def test_a_scatter_with_a_reduction_still_runs(op, index, reduction):
    model = parse(
        f"""g (float[3, 8] x) => (float[3, 4] y) {{
            [layer] z = MatMul(x, w)  [scatter] y = {op}<reduction = "{reduction}">(z, index, z) }}""",
        w=normal(8, 4) / 4,
        index=index,
    )
    x = normal(3, 8)
    np.testing.assert_allclose(run(converted(model, "layer"), x=x), run(model, x=x), atol=0.02)


@pytest.mark.parametrize(
    "between",
    [
        "s = SplitToSequence<axis = 1>(z, eight)  t = SequenceAt(s, zero)",
        "e = SequenceEmpty()  s = SequenceInsert(e, z)  t = ConcatFromSequence<axis = 0>(s)",
        "s = SequenceConstruct(z, z)  i = Identity(s)  e = SequenceErase(i)  t = SequenceAt(e, zero)",
        """t = Loop(eight, , z)<body = b (int64 i, bool c, float[] v) => (bool d, float[] u) {
            d = Identity(c)  u = Neg(v) }>""",
    ],
)
def test_layers_after_a_sequence_or_a_loop_are_converted(between):
    model = parse(
        f"""g (float[2, 8] x) => (float[2, 8] y) {{
            [before] z = MatMul(x, w)  {between}  [after] y = MatMul(t, w) }}""",
        w=normal(8, 8) / 4,
        eight=np.int64(8),
        zero=np.int64(0),
    )
    x = normal(2, 8)
    np.testing.assert_allclose(run(converted(model, "before", "after"), x=x), run(model, x=x), atol=0.01)


def test_a_transposed_batch_before_a_layer_loads_with_all_optimisations(tmp_path):
    ways = [
        "t = Transpose<perm = [1, 0, 2]>(rows)",
        "u = Transpose<perm = [1, 2, 0]>(rows)  t = Identity(u)",
        "u = Transpose<perm = [1, 0, 2]>(rows)  t = Mul(u, half)",
        "u = Transpose<perm = [0, 2, 1]>(rows)  t = Transpose<perm = [2, 0, 1]>(u)",
    ]
    paths = []
    for number, way in enumerate(ways):
        model = parse(
            f"""g (int64[b, n] ids) => (float[?, ?, 6] y) {{
                rows = Gather(table, ids)  {way}  [layer] y = MatMul(t, w) }}""",
            table=normal(9, 4),
            half=np.float32(0.5),
            w=normal(4, 6),
        )
        paths.append(converted(model, "layer").save(tmp_path / f"{number}.onnx"))
    load = """import sys, onnxruntime
for path in sys.argv[1:]:
    onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])"""
    assert subprocess.run([sys.executable, "-c", load, *paths], check=False).returncode == 0


def test_below_opset_6_nothing_is_converted():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=5, ir_version=3)
    assert model.apply("fp16").ir is model.ir
