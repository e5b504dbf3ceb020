import numpy as np
import pytest

from tests.fuse.layers import fused, normal, spelled
from tests.helpers import op_types, outline

PLAIN = "(T[b,n,8] x) => (T[b,n,8] y)"
ERF = "a = Div(x, #1.4142135)  e = Erf(a)"
CUBE = "p = Pow(x, #3)  c = Mul(p, #0.044715)  s = Add(x, c)"
GELU = f"{ERF}  u = Add(e, #1)  v = Mul(x, u)  y = Mul(v, #0.5)"
HALVED = "t = Tanh(a)  u = Add(#1, t)  h = Mul(#0.5, x)  y = Mul(h, u)"
SPELLINGS = [
    ("none", GELU),
    ("none", f"{ERF}  u = Add(e, #1)  v = Mul(u, #0.5)  y = Mul(v, x)"),
    ("none", f"{ERF}  u = Mul(e, #0.5)  v = Add(u, #0.5)  y = Mul(x, v)"),
    ("none", f"{ERF}  u = Mul(e, x)  v = Add(x, u)  y = Div(v, #2)"),
    (
        "none",
        "m = Neg(x)  a = Mul(m, #0.70710678)  e = Erf(a)  u = Sub(#1, e)  h = Mul(x, #0.5)  y = Mul(h, u)",
    ),
    ("tanh", f"{CUBE}  a = Mul(s, #0.7978845608)  {HALVED}"),
    (
        "tanh",
        f"k = Mul(x, #0.044715) l = Mul(k, x) m = Add(l, #1) o = Mul(x, #0.79788456) a = Mul(o, m) {HALVED}",
    ),
    ("tanh", f"k = Mul(x, x)  l = Mul(k, #0.0356774081)  m = Add(l, #0.79788456)  a = Mul(x, m)  {HALVED}"),
    ("tanh", f"{CUBE}  a = Mul(s, #1.5957691216)  t = Sigmoid(a)  y = Mul(x, t)"),
]


@pytest.mark.parametrize(("approximate", "body"), SPELLINGS)
def test_every_spelling_of_gelu(approximate, body):
    standard = fused(spelled(PLAIN, body, opset=20), target="onnx")
    assert outline(standard) == [f"y = Gelu<approximate=b'{approximate}'>(x)"]
    assert op_types(fused(spelled(PLAIN, body, opset=11))) == [
        "Gelu" if approximate == "none" else "FastGelu"
    ]


def test_constants_rounded_to_float16_count():
    model = spelled(PLAIN, SPELLINGS[5][1], np.float16)
    assert op_types(fused(model, tolerance=4e-3)) == ["FastGelu"]


@pytest.mark.parametrize(
    "body",
    [
        GELU.replace("1.4142135", "1.41"),
        GELU.replace("#0.5", "#0.501"),
        GELU.replace("v = Mul(x, u)", "r = Relu(x)  v = Mul(r, u)"),
        f"{CUBE.replace('#3', '#2')}  a = Mul(s, #0.7978845608)  {HALVED}",
    ],
)
def test_near_misses_stay(body):
    model = spelled(PLAIN, body)
    assert outline(fused(model)) == outline(model)


def test_a_constant_that_adds_an_axis_is_not_taken_in():
    half = np.full((1, 1), 0.5, np.float32)
    assert "Erf" in op_types(
        fused(spelled("(T[8] x) => (T[1,8] y)", GELU.replace("#0.5", "half"), half=half))
    )


@pytest.mark.parametrize(
    ("signature", "options", "dtype", "word"),
    [
        (PLAIN, {"target": "onnx"}, np.float32, "opset 20"),
        (PLAIN, {"skip": "root"}, np.float32, "skip"),
        ("(T[b,8] x) => (T[b,8] y, T[b,8] a)", {}, np.float32, "read elsewhere"),
        (PLAIN, {}, np.float64, "float32 and float16"),
    ],
)
def test_refusals_say_why(signature, options, dtype, word):
    model = spelled(signature, "[root] " + SPELLINGS[5][1].replace("#3", "#3.0"), dtype)
    result = fused(model, **options)
    assert outline(result) == outline(model)
    assert word in result.steps[0].declined[0].reason


@pytest.mark.parametrize(
    ("activation", "shape", "expected"),
    [
        (GELU, (8,), ["BiasGelu"]),
        ('y = Gelu<approximate="tanh">(x)', (8,), ["FastGelu"]),
        (GELU, (1,), ["Add", "Gelu"]),
    ],
)
def test_a_bias_goes_in_if_it_spans_the_last_axis(activation, shape, expected):
    model = spelled(
        "(T[b,n,8] z) => (T[b,n,8] y)", f"x = Add(bias, z) {activation}", opset=20, bias=normal(*shape)
    )
    assert op_types(fused(model)) == expected


@pytest.mark.parametrize(
    ("body", "target", "expected"),
    [
        ("s = Sigmoid(x)  y = Mul(x, s)", "ort", ["QuickGelu"]),
        ("a = Mul(x, #1.702)  s = Sigmoid(a)  y = Mul(s, x)", "ort", ["QuickGelu"]),
        ("s = Sigmoid(x)  y = Mul(x, s)", "onnx", ["Sigmoid", "Mul"]),
        ("s = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, s)", "onnx", ["HardSwish"]),
        ("s = HardSigmoid(x)  y = Mul(x, s)", "onnx", ["HardSigmoid", "Mul"]),
    ],
)
def test_gates(body, target, expected):
    assert op_types(fused(spelled(PLAIN, body), target=target)) == expected


def test_inside_a_branch():
    body = f"""y = If(flag) <then_branch = one () => (float[b,8] r) {{ {GELU.replace("y =", "r =")} }},
                             else_branch = two () => (float[b,8] s) {{ s = Neg(x) }}>"""
    model = spelled("(T[b,8] x, bool flag) => (T[b,8] y)", body)
    result = fused(model, {"x": normal(2, 8), "flag": np.array(True)})
    assert [item.description for item in result.steps[0].rewritten] == ["Fused into Gelu"]
