import numpy as np
import pytest

from tests.fuse.layers import feed_for, fused, ints, layer_norm, normal, rms_norm, spelled
from tests.helpers import op_types, outline

PLAIN = "(T[b,n,8] x) => (T[b,n,8] y)"
PAIR = "(T[b,n,8] u, T[b,n,8] z) => (T[b,n,8] y, T[b,n,8] x)"
WEIGHTS = {"gamma": normal(8), "beta": normal(8) ** 2, "last": ints(-1)}
CENTRED = "m = ReduceMean<axes=[2]>(x)  d = Sub(x, m)"


@pytest.mark.parametrize(
    "body",
    [
        layer_norm(),
        layer_norm(weights="y = Mul(gamma, q)"),
        layer_norm(weights="y = Add(q, beta)"),
        layer_norm(weights="y = Mul(q, #3)"),
        layer_norm().replace("q = Div(d, r)", "again = Sub(x, m)  i = Div(#1, r)  q = Mul(i, again)"),
        layer_norm().replace("r = Sqrt(e)  q = Div(d, r)", "r = Pow(e, #-0.5)  q = Mul(d, r)"),
        layer_norm().replace("p = Pow(d, #2)", "c = Cast<to=1>(d)  p = Mul(c, c)"),
        f"{CENTRED}  p = Mul(d, d)  s = ReduceSum(p, last)  v = Div(s, #8)  r = Sqrt(v)  y = Div(d, r)",
        f"""{CENTRED}  p = Mul(x, x)  s = ReduceMean<axes=[2]>(p)  mm = Mul(m, m)  v = Sub(s, mm)
            e = Add(v, #0.01)  r = Sqrt(e)  y = Div(d, r)""",
    ],
)
def test_spellings_of_layer_norm(body):
    assert op_types(fused(spelled(PLAIN, body, opset=17, **WEIGHTS), target="onnx")) == ["LayerNormalization"]
    assert op_types(fused(spelled(PLAIN, body, opset=13, **WEIGHTS))) == ["SkipLayerNormalization"]


@pytest.mark.parametrize(
    "body",
    [
        layer_norm().replace("v = ReduceMean<axes=[-1]>", "v = ReduceMean<axes=[1]>"),
        layer_norm().replace("axes=[-1]", "axes=[1]"),
        layer_norm().replace("Div(d, r)", "Div(x, r)"),
        layer_norm().replace("#2", "#4"),
        layer_norm().replace("r = Sqrt(e)", "o = Sqrt(v)  r = Add(o, #0.01)"),
        f"{CENTRED}  p = Mul(d, d)  s = ReduceSum(p, last)  v = Div(s, #7)  r = Sqrt(v)  y = Div(d, r)",
    ],
    ids=["other axes", "channels first", "not centred", "fourth power", "epsilon outside", "unbiased"],
)
def test_near_misses_stay(body):
    assert not fused(spelled(PLAIN, body, opset=17, **WEIGHTS)).steps[0].rewritten


def test_a_mean_that_drops_its_axis_broadcasts_the_other_way():
    body = layer_norm().replace("axes=[-1]", "axes=[-1], keepdims=0")
    assert not fused(spelled("(T[8,8] x) => (T[8,8] y)", body, opset=17, **WEIGHTS)).steps[0].rewritten


def test_a_scale_along_another_axis_stays_outside():
    model = spelled("(T[8,8] x) => (T[8,8] y)", layer_norm(), opset=17, gamma=normal(8, 1), beta=normal(8))
    assert op_types(fused(model)) == ["LayerNormalization", "Mul", "Add"]


@pytest.mark.parametrize(
    ("opset", "expected"),
    [(17, ["LayerNormalization"]), (13, ["Flatten", "SkipLayerNormalization", "Reshape"])],
)
def test_over_two_axes(opset, expected):
    body = layer_norm().replace("axes=[-1]", "axes=[1,2]")
    model = spelled(
        "(T[b,3,8] x) => (T[b,3,8] y)", body, opset=opset, gamma=normal(3, 1), beta=normal(1, 3, 8)
    )
    assert op_types(fused(model)) == expected


def test_over_a_free_length_it_is_an_instance_norm():
    model = spelled("(T[b,3,n] x) => (T[b,3,n] y)", layer_norm(weights="y = Neg(q)"), opset=13)
    assert op_types(fused(model)) == ["InstanceNormalization", "Neg"]


@pytest.mark.parametrize(
    ("opset", "target", "shape", "expected"),
    [
        (23, "onnx", "[b,n,8]", ["RMSNormalization"]),
        (18, "ort", "[b,n,8]", ["SkipSimplifiedLayerNormalization"]),
        (18, "ort", "[b,n,3,8]", ["Flatten", "SkipSimplifiedLayerNormalization", "Shape", "Reshape"]),
    ],
)
def test_rms_norm(opset, target, shape, expected):
    model = spelled(f"(T{shape} x) => (T{shape} y)", rms_norm(), opset=opset, **WEIGHTS)
    assert op_types(fused(model, feed_for(model), feed_for(model, b=0), target=target)) == expected


def test_target_onnx_never_raises_the_opset():
    model = spelled(PLAIN, rms_norm(), **WEIGHTS)
    result = fused(model, target="onnx")
    assert outline(result) == outline(model)
    assert "opset 23" in result.steps[0].declined[0].reason


def test_the_casts_round_a_float16_norm_go_and_its_squares_do_not_overflow():
    body = """w = Cast<to=1>(x)  p = Pow(w, two)  v = ReduceMean(p, last)  r = Sqrt(v)  q = Div(w, r)
        h = Cast<to=10>(q)  y = Mul(gamma, h)"""
    weights = {"two": np.float32(2), "last": ints(-1), "gamma": normal(8, dtype=np.float16)}
    model = spelled(PLAIN, body, np.float16, opset=23, **weights)
    assert op_types(fused(model, {"x": 1000 * normal(2, 3, 8, dtype=np.float16)}, tolerance=3e-3)) == [
        "RMSNormalization"
    ]


@pytest.mark.parametrize(
    ("norm", "opset", "expected"),
    [
        (layer_norm(), 11, "SkipLayerNormalization"),
        ("y = LayerNormalization<epsilon=0.01>(x, gamma)", 17, "SkipLayerNormalization"),
        (rms_norm(), 18, "SkipSimplifiedLayerNormalization"),
    ],
)
def test_skip_and_bias_go_in_and_the_sum_comes_out(norm, opset, expected):
    model = spelled(PAIR, f"t = Add(u, beta)  x = Add(z, t)  {norm}", opset=opset, **WEIGHTS)
    assert op_types(fused(model)) == [expected]


def test_the_sum_may_be_read_before_the_norm():
    body = "x = Add(u, z)  early = Tanh(x)  t = LayerNormalization(x, gamma, beta)  y = Mul(t, early)"
    assert op_types(fused(spelled(PAIR, body, **WEIGHTS))) == ["SkipLayerNormalization", "Tanh", "Mul"]


def test_a_skip_that_may_broadcast_stays_outside():
    signature = "(T[b,n,8] u, T[c,n,8] z) => (T[b,n,8] y)"
    model = spelled(signature, "x = Add(u, z)  y = LayerNormalization(x, gamma)", **WEIGHTS)
    assert op_types(fused(model, feed_for(model, c=1))) == ["Add", "LayerNormalization"]


@pytest.mark.parametrize("opset", [13, 17])
def test_a_large_mean_costs_no_more_than_rounding(opset):
    model = spelled(PLAIN, layer_norm(), opset=opset, **WEIGHTS)
    fused(model, {"x": normal(2, 3, 8) + 1000}, tolerance=1e-3)


def test_an_instance_norm_stays_out_of_float16():
    model = spelled("(T[b,3,n] x) => (T[b,3,n] y)", layer_norm(weights="y = Neg(q)"), opset=13)
    (declined,) = model.apply("cleanup", "fuse", "fp16").steps[-1].declined
    assert (declined.op_type, "overflows" in declined.reason) == ("InstanceNormalization", True)
