import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.fuse.layers import feed_for, ints, layer_norm, normal, rms_norm, spelled
from tests.helpers import op_types, outline, run
from workbench.graph.facts import Facts

PLAIN = "(T[b,8] x) => (T[b,8] y)"
WEIGHTS = {"k": normal(8, 8) / 3, "gamma": normal(8), "beta": normal(8), "last": ints(-1)}
LOWEST = float(np.finfo(np.float32).min)


def in_true_float16(model, **feed):
    """ONNX Runtime's CPU provider computes in float32 between nodes, and would hide an overflow."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model.to_proto()).run(None, feed)


def halved(model, feed=None, runner=in_true_float16, **options):
    """The result, once it is valid, close to the original, and left alone by a second pass."""
    result, feed = model.apply(wb.Float16(**options)), feed or feed_for(model)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    for outputs in (runner(result, **feed), run(result, **feed)):
        for got, want in zip(outputs, run(model, **feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-2, atol=1e-2 * np.abs(want).max(), strict=True)
    assert not result.apply(wb.Float16(**options)).steps[-1].rewritten
    return result


def kept(result):
    return [item.op_type for item in result.steps[0].declined]


def test_a_layer_is_cast_at_its_ends_and_its_weights_keep_their_names():
    result = halved(spelled(PLAIN, "t = MatMul(x, k)  y = Relu(t)", k=WEIGHTS["k"]))
    assert outline(result) == [
        "t0 = Cast<to=10>(x)",
        "t1 = MatMul(t0, float16[8, 8])",
        "t2 = Relu(t1)",
        "y = Cast<to=1>(t2)",
    ]
    assert list(result.ir.graph.initializers) == ["k"]
    assert result.steps[0].lossy


def test_inputs_and_outputs_can_change_too():
    model = spelled("(T[b,8] x, T[8,8] k) => (T[b,8] y, T[b,8] x)", "y = MatMul(x, k)", k=WEIGHTS["k"])
    result = model.apply("fp16:keep_io_types=false")
    assert outline(result) == ["y = MatMul(x, k)"]
    assert [output.dtype for output in run(result, x=normal(2, 8, dtype=np.float16))] == [np.float16] * 2


@pytest.mark.parametrize("magnitude", [1e3, 1e-3, 0])
@pytest.mark.parametrize(
    ("opset", "norm"),
    [
        (13, layer_norm("t", "u").replace("#0.01", "#1e-12")),
        (18, rms_norm("t", "u").replace("#0.01", "#1e-12")),
        (18, "r = ReduceL2(t, last)  c = Max(r, #1e-12)  u = Div(t, c)"),
    ],
    ids=["layer", "rms", "l2"],
)
def test_a_norm_stays_float32_from_its_square_to_its_division(opset, norm, magnitude):
    model = spelled(PLAIN, f"t = MatMul(x, k)  {norm}  y = MatMul(u, k)", opset=opset, **WEIGHTS)
    assert "MatMul" not in kept(halved(model, {"x": magnitude * normal(3, 8)}))


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(t)  e = Add(r, #1e-10)  y = Log(e)",
        "m = Mul(t, #10)  e = Exp(m)  s = ReduceSum(e, last)  y = Div(e, s)",
        "m = Mul(t, #1e6)  p = MatMul(m, k)  y = Div(p, #1e6)",
        "m = Div(t, #1e-6)  p = MatMul(m, k)  y = Mul(p, #1e-6)",
        "m = Mul(t, #-1e9)  y = Softmax(m)",
        "m = Add(t, #-1e5)  y = Softmax(m)",
        "c = Greater(t, #0)  y = Where(c, t, #-1e9)",
        "y = Clip(t, #-3e38, #3e38)",
    ],
)
def test_extreme_values_survive(body):
    assert "MatMul" not in kept(halved(spelled(PLAIN, f"t = MatMul(x, k)  {body}", **WEIGHTS)))[:1]


@pytest.mark.parametrize(
    "mask",
    [
        f"f = Cast<to=1>(keep)  i = Sub(#1, f)  m = Mul(i, #{LOWEST})  s = Add(t, m)",
        f"c = Cast<to=9>(keep)  m = Where(c, #0, #{LOWEST})  s = Add(t, m)",
        "c = Cast<to=9>(keep)  s = Where(c, t, #-1e9)",
    ],
)
def test_mask_constants_are_clamped_and_attention_runs_in_float16(mask):
    body = f"t = MatMul(x, k)  {mask.replace('e+', 'e')}  y = Softmax(s)"
    model = spelled("(T[b,8] x, int64[b,8] keep) => (T[b,8] y)", body, **WEIGHTS)
    keep = np.array([[1] * 8, [1, 0] * 4, [0] * 8])
    result = halved(model, {"x": normal(2, 8), "keep": keep[:2]})
    assert "Softmax" not in kept(result)
    assert np.isfinite(in_true_float16(result, x=100 * normal(3, 8), keep=keep)[0]).all()


def test_a_mask_that_is_an_input_stays_finite_or_infinite_as_it_was():
    model = spelled(
        "(T[b,8] x, T[b,8] m) => (T[b,8] y)", "t = MatMul(x, k)  s = Add(t, m)  y = Softmax(s)", **WEIGHTS
    )
    mask = np.array([[0] * 8, [LOWEST] * 8, [LOWEST] * 4 + [-np.inf] * 4], np.float32)
    result = halved(model, {"x": normal(1, 8), "m": mask[:1]})
    (weights,) = in_true_float16(result, x=normal(3, 8), m=mask)
    assert weights[1:].tolist() == [[1 / 8] * 8, [1 / 4] * 4 + [0] * 4]


def test_angles_of_late_positions_keep_their_digits():
    body = "p = Cast<to=1>(at)  a = MatMul(p, rates)  c = Cos(a)  t = MatMul(x, k)  y = Mul(t, c)"
    model = spelled("(T[b,8] x, int64[b,1] at) => (T[b,8] y)", body, rates=normal(1, 8), **WEIGHTS)
    assert kept(halved(model, {"x": normal(2, 8), "at": np.array([[4099], [100_001]])})) == ["MatMul", "Cos"]


COUNTED = "sums = CumSum(keep, axis)  p = Cast<to=1>(sums)  rising = Mul(p, #0.7)"


@pytest.mark.parametrize(
    "bias",
    [
        f"{COUNTED}  bias = Identity(rising)",
        f"{COUNTED}  c = Cast<to=9>(keep)  bias = Where(c, rising, #-1e9)",
        "bias = Identity(table)",
    ],
    ids=["counted", "masked", "stored"],
)
def test_scores_keep_their_digits_under_a_bias_that_grows_with_the_position(bias):
    body = f"{bias}  t = MatMul(x, k)  s = Add(t, bias)  w = Softmax(s)  y = MatMul(w, k)"
    table = 0.7 * np.arange(3000, 3008, dtype=np.float32)
    model = spelled(
        "(T[b,8] x, int64[b,8] keep) => (T[b,8] y)", body, axis=ints(1)[0], table=table, **WEIGHTS
    )
    found = kept(halved(model, {"x": normal(2, 8), "keep": np.array([[3000] + [1] * 7] * 2)}))
    assert (found[-2:], "MatMul" in found) == (["Add", "Softmax"], False)


def test_a_small_bias_that_is_looked_up_by_position_is_halved():
    body = "at = CumSum(keep, axis)  g = Gather(table, at)  t = MatMul(x, k)  s = Add(t, g)  y = Softmax(s)"
    model = spelled(
        "(T[b,8] x, int64[b,8] keep) => (T[b,8] y)", body, axis=ints(1)[0], table=normal(9), **WEIGHTS
    )
    assert kept(halved(model, {"x": normal(2, 8), "keep": np.ones((2, 8), np.int64)})) == []


def test_a_size_worked_out_in_floats_stays_exact():
    body = (
        "s = Shape(x)  f = Cast<to=1>(s)  m = Mul(f, #0.7)  r = Floor(m)  size = Cast<to=7>(r)  y = Tanh(x)"
    )
    model = spelled("(T[n] x) => (T[n] y, int64[1] size)", body)
    assert in_true_float16(halved(model), x=normal(5003))[1].tolist() == [3502]


def test_resize_keeps_its_scales():
    model = spelled(
        "(T[1,1,3,3] x) => (T[1,1,6,9] y)", 'y = Resize(x, "", s)', s=np.array([1, 1, 2, 3], np.float32)
    )
    assert halved(model).ir.graph.initializers["s"].const_value.dtype == ir.DataType.FLOAT


def test_an_operator_without_a_kernel_gets_casts_and_a_reason():
    result = halved(spelled(PLAIN, "t = MatMul(x, k)  a = Atan(t)  y = MatMul(a, k)", **WEIGHTS))
    assert op_types(result) == ["Cast", "MatMul", "Cast", "Atan", "Cast", "MatMul", "Cast"]
    assert "kernel" in result.steps[0].declined[0].reason


def test_skip_keeps_a_layer_and_its_weights():
    model = spelled(PLAIN, "t = MatMul(x, k)  [head] y = MatMul(t, k)", **WEIGHTS)
    assert outline(halved(model, skip="head"))[-1] == "y = MatMul(t2, float32[8, 8])"


@pytest.mark.parametrize("flag", [True, False])
def test_branches_and_loops(flag):
    body = """t = MatMul(x, k)
        u = If(flag) <then_branch = a () => (float[b,8] p) { p = MatMul(t, k) },
                      else_branch = c () => (float[b,8] q) { q = Tanh(t) }>
        y = Loop(three, yes, u) <body = d (int64 i, bool go, float[b,8] old) => (bool on, float[b,8] new) {
            on = Identity(go)  step = MatMul(old, k)  new = Add(step, t) }>"""
    model = spelled("(T[b,8] x, bool flag) => (T[b,8] y)", body, three=np.int64(3), yes=np.True_, **WEIGHTS)
    assert kept(halved(model, {"x": normal(2, 8), "flag": np.array(flag)}, runner=run)) == ["Loop"]


@pytest.mark.parametrize("before", ["quantize:bits=8", "quantize:bits=4", "zero-point:dtype=float32"])
def test_quantised_layers_get_float16_scales(before):
    model = spelled("(T[b,64] x) => (T[b,8] y)", "y = MatMul(x, k)", k=normal(64, 8))
    result = halved(model.apply(*["quantize"] * before.startswith("zero"), before), runner=run)
    assert ir.DataType.FLOAT not in {
        value.const_value.dtype for value in result.ir.graph.initializers.values()
    }


@pytest.mark.parametrize(
    "order", [("flash-decoding:splits=3", "fp16"), ("fp16", "cleanup", "fuse", "flash-decoding:splits=3")]
)
def test_flash_calls_run_in_float16(order):
    body = "s = MatMul(q, k)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v)"
    model = spelled("(T[b,2,1,8] q, T[b,2,8,n] k, T[b,2,n,8] v, T[b,1,1,n] mask) => (T[b,2,1,8] y)", body)
    result, feed = model.apply(*order), feed_for(model)
    (call,) = (node for node in result.ir.graph if node.op_type == "FlashDecode")
    assert Facts(result.ir).dtype(call.outputs[0]) == ir.DataType.FLOAT16
    np.testing.assert_allclose(run(result, **feed)[0], run(model, **feed)[0], rtol=2e-2, atol=2e-2)
