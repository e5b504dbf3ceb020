import numpy as np
import onnx
import pytest

import workbench as wb
from tests.fuse.cached_layers import Layer, assert_close, gated, gated_feed
from tests.helpers import op_types, outline, parse, run

RANDOM = np.random.default_rng(0)
TWICE = """<ir_version: 10, opset_import: ["": 18, "own": 1]>
    g (bool c, float[2] x) => (float[2] y, float[2] z) {
        [first] y = own.Outer(x)
        z = If(c) <then_branch = a () => (float[2] t) { [inner] t = own.Twice(y) },
                   else_branch = b () => (float[2] e) { e = Neg(x) }> }
    <domain: "own", opset_import: ["": 18, "own": 1]> Outer (a) => (b) { h = own.Twice(a)  b = Relu(h) }
    <domain: "own", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }"""


def four_bits(inputs, points=(3, 2), attributes="bits=4, "):
    """Three blocks to a row, so that the packed zero points have padding."""
    return parse(
        f"""g (float[2,48] x) => (float[2,3] y) {{
            [n] y = com.microsoft.MatMulNBits<{attributes}K=48, N=3, block_size=16>(x, w, s{inputs}) }}""",
        w=RANDOM.integers(256, size=(3, 3, 8), dtype="u1"),
        s=RANDOM.random(9, "f"),
        z=RANDOM.integers(256, size=points, dtype="u1"),
        b=RANDOM.random(3, "f"),
    )


def rotary(attributes):
    return parse(
        f"""g (float[1,3,16] x) => (float[1,3,16] y) {{
            [n] y = com.microsoft.RotaryEmbedding<{attributes}>(x, at, cos, sin) }}""",
        at=[[0, 2, 1]],
        cos=RANDOM.random((4, 4), "f"),
        sin=RANDOM.random((4, 4), "f"),
    )


def lowered(model, text="lower", feed=None):
    after, feed = model.apply(text), feed or wb.make_inputs(model)
    onnx.checker.check_model(after.to_proto(), full_check=True)
    for got, want in zip(run(after, **feed), run(model, **feed), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
    return after


def test_functions_are_written_out_in_subgraphs_too():
    after = lowered(parse(TWICE), feed={"c": np.array(True), "x": np.float32([1, -2])})
    assert (op_types(after), after.ir.functions, after.ir.opset_imports) == (
        ["Add", "Relu", "If"],
        {},
        {"": 18},
    )
    assert [item.node for item in after.steps[0].rewritten] == ["first", "inner"]


def embedding(bits, points, attributes=""):
    """Three blocks to a row, so that the packed zero points have padding."""
    return parse(
        f"""g (int64[2,3] ids) => (float[2,3,48] y) {{
            y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16{attributes}>
                (w, ids, s{points}) }}""",
        w=RANDOM.integers(256, size=(5, 6 * bits), dtype="u1"),
        s=RANDOM.random((5, 3), "f"),
        z=RANDOM.integers(256, size=(5, -(-3 * bits // 8)), dtype="u1"),
    )


@pytest.mark.parametrize("points", ["", ", z"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_quantised_embedding_becomes_standard_operators(bits, points):
    after = lowered(embedding(bits, points), feed={"ids": np.array([[4, 0, 1], [-2, 2, 4]])})
    assert "GatherBlockQuantized" not in op_types(after)
    assert wb.check(after, "migraphx").passed


def test_an_embedding_that_is_read_by_columns_stays():
    model = embedding(8, "", attributes=", gather_axis=1")
    after = model.apply("lower")
    assert after.ir is model.ir
    assert "Only rows" in after.steps[0].declined[0].reason


def test_a_skipped_call_stays():
    after = parse(TWICE).apply("lower:skip=first")
    assert op_types(after) == ["Outer", "If"]
    assert [item.node for item in after.steps[0].declined] == ["first"]


def test_each_of_our_own_calls_is_written_out():
    fused = gated(Layer()).apply("fuse")
    after = fused.apply("lower")
    assert "workbench" not in after.ir.opset_imports
    assert_close(run(after, **gated_feed(Layer())), run(fused, **gated_feed(Layer())))


@pytest.mark.parametrize(
    ("model", "operators"),
    [
        (lambda: four_bits(", z"), ["MatMulNBits"]),
        (lambda: four_bits(', z, "", b'), ["MatMulNBits", "Add"]),
        (lambda: four_bits(', "", "", b'), ["MatMulNBits", "Add"]),
        (lambda: four_bits(', z, ""', points=6), ["MatMulNBits"]),
        (lambda: four_bits("", attributes=""), ["MatMulNBits"]),
        (lambda: rotary("num_heads=2"), ["RotaryEmbedding"]),
    ],
)
def test_what_migraphx_refuses_gets_a_spelling_that_it_reads(model, operators):
    (finding,) = wb.check(before := model(), "migraphx").unsupported
    assert finding.mend
    after = lowered(before)
    assert (op_types(after), wb.check(after, "migraphx").passed) == (operators, True)
    assert not after.apply("lower").steps[-1].rewritten


def one(body, opset, dtype="float", **initializers):
    return parse(
        f"g ({dtype}[1,2,4,4] x) => (float[n,c,h,w] y) {{ [n] {body} }}", opset=opset, **initializers
    )


GRID = RANDOM.uniform(-1, 1, (1, 3, 3, 2)).astype("f")


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Gelu(x)", 20),
        ('y = Gelu<approximate="tanh">(x)', 22),
        ("y = Cast<to=1, saturate=1>(x)", 24),
        ("y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x)", 22),
        ('y = GridSample<mode="linear">(x, grid)', 20),
        ("y = ReduceMax(x)", 23),
    ],
)
def test_an_earlier_opset(body, opset):
    assert lowered(one(body, opset, grid=GRID), "lower:opset=18").ir.opset_imports[""] == 18


@pytest.mark.parametrize(
    ("body", "opset", "dtype", "reason"),
    [
        ("y = RMSNormalization(x, x)", 23, "float", "has no RMSNormalization"),
        ("y = GroupNormalization<num_groups=1>(x, s, s)", 21, "float", "may mean something else"),
        ('y = Pad<mode="wrap">(x, p)', 19, "float", "this mode"),
        ("y = AveragePool<kernel_shape=[2,2], dilations=[2,2]>(x)", 19, "float", "this dilations"),
        ("m = ReduceMax(x)  y = Cast<to=1>(m)", 20, "bool", "does not take bool"),
    ],
)
def test_a_node_that_needs_its_opset_keeps_the_whole_model_there(body, opset, dtype, reason):
    before = one(body, opset, dtype, s=np.ones(2, "f"), p=np.ones(8, "i8"))
    after = before.apply("lower:opset=18")
    assert (after.ir.opset_imports[""], outline(after)) == (opset, outline(before))
    (declined,) = after.steps[0].declined
    assert (declined.node, reason in declined.reason) == ("n", True)
