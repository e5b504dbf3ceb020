"""Spellings of attention: what each becomes, and that it still gives the same."""

import numpy as np
import pytest

import workbench as wb
from tests.flash_decoding.checks import (
    LOWEST,
    assert_same,
    attributes,
    calls,
    ints,
    randoms,
    reason_for,
    rewritten,
)
from tests.helpers import op_types, outline, parse

QKV = "float[B,4,M,8] q, float[B,4,N,8] k, float[B,4,N,6] v"
SCORES = "kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)"
FINISH = "p = Softmax<axis=-1>(x)  y = MatMul(p, v)"
NUMBERS = {"half": 0.5, "zero": 0, "one": 1, "two": 2, "lowest": LOWEST, "never": -np.inf}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()}
CONSTANTS |= {"last": ints(-1), "axis2": ints(2)}


def layer(middle, inputs="", outputs="", finish=FINISH, scores=SCORES, qkv=QKV, opset=18, **constants):
    head = f"g ({qkv}{inputs and ', '}{inputs}) => (float[] y{outputs and ', '}{outputs})"
    return parse(f"{head} {{ {scores} {middle} {finish} }}", opset=opset, **CONSTANTS, **constants)


def feed(**shapes):
    return randoms(**{"q": (2, 4, 3, 8), "k": (2, 4, 7, 8), "v": (2, 4, 7, 6), **shapes})


def keep():
    mask = np.random.default_rng(1).random((2, 1, 3, 7)) < 0.6
    mask[1, 0, 0] = False
    return mask


def call_text(inputs, output="y", fill=-np.inf, scale=1.0, softcap=0.0, zero_masked_rows=0):
    settings = f"fill={fill}, scale={scale}, softcap={softcap}, splits=3, zero_masked_rows={zero_masked_rows}"
    return f"{output} = FlashDecode<{settings}>({inputs})"


def test_a_grouped_layer_becomes_just_the_call():
    model = parse(
        """g (float[B,4,M,8] q, float[B,2,N,8] k, float[B,2,N,8] v, float[B,1,M,N] mask) => (float[] y) {
            k5 = Unsqueeze(k, axis2)  ke = Expand(k5, twice)  kr = Reshape(ke, heads)
            v5 = Unsqueeze(v, axis2)  ve = Expand(v5, twice)  vr = Reshape(ve, heads)
            kt = Transpose<perm=[0,1,3,2]>(kr)  ks = Mul(half, kt)  qs = Div(q, two)  s = MatMul(qs, ks)
            x = Add(mask, s)  p = Softmax(x)  nan = IsNaN(p)  safe = Where(nan, zero, p)
            y = MatMul(safe, vr) }""",
        twice=ints(1, 1, 2, 1, 1), heads=ints(0, 4, -1, 8), **CONSTANTS,
    )  # fmt: skip
    tuned = rewritten(model)
    assert outline(tuned) == [call_text("q, k, v, mask", scale=0.25, zero_masked_rows=1)]
    assert tuned.steps[0].rewritten[0].description == (
        "4 heads of size 8 on 2 KV heads, scale 0.25, 1 mask or bias; keys split into 3"
    )
    assert_same(model, tuned, feed(k=(2, 2, 7, 8), v=(2, 2, 7, 8), mask=(2, 1, 3, 7)))


@pytest.mark.parametrize(
    ("repeat", "kv_heads"),
    [
        ("{0}r = Gather<axis=1>({0}, pairs)", 2),
        ("{0}5 = Unsqueeze({0}, axis2)  {0}e = Tile({0}5, twice)  {0}r = Reshape({0}e, heads)", 2),
        ("{0}5 = Unsqueeze({0}, axis2)  {0}e = Concat<axis=2>({0}5, {0}5)  {0}r = Reshape({0}e, heads)", 2),
        ("{0}r = Concat<axis=1>({0}, {0})", 4),  # 0, 1, 0, 1 is not how a call groups its heads
    ],
)
def test_other_ways_to_repeat_heads(repeat, kv_heads):
    model = layer(
        "",
        qkv="float[B,4,M,8] q, float[B,2,N,8] k, float[B,2,N,8] v",
        scores=f"""{repeat.format('k')} {repeat.format('v')} kt = Transpose<perm=[0,1,3,2]>(kr)
        x = MatMul(q, kt)""",
        finish="p = Softmax(x)  y = MatMul(p, vr)",
        pairs=ints(0, 0, 1, 1), twice=ints(1, 1, 2, 1, 1), heads=ints(0, 4, -1, 8),
    )  # fmt: skip
    tuned = rewritten(model)
    assert_same(model, tuned, feed(k=(2, 2, 7, 8), v=(2, 2, 7, 8)))
    assert (op_types(tuned) == ["FlashDecode"]) == (kv_heads == 2)


def test_reading_the_shape_of_repeated_keys_does_not_keep_them():
    model = parse(
        """g (float[B,4,M,8] q, float[B,1,N,8] k, float[B,1,N,6] v, float[B,1,M,T] mask) => (float[] y) {
            kr = Expand(k, heads)  vr = Expand(v, heads)  shape = Shape(kr)  n = Gather(shape, axis2)
            cut = Slice(mask, start, n, last)  kt = Transpose<perm=[0,1,3,2]>(kr)  s = MatMul(q, kt)
            x = Add(s, cut)  p = Softmax(x)  y = MatMul(p, vr) }""",
        heads=ints(1, 4, 1, 1), start=ints(0), **CONSTANTS,
    )  # fmt: skip
    tuned = rewritten(model)
    assert "Expand" not in op_types(tuned)
    assert_same(model, tuned, feed(k=(2, 1, 7, 8), v=(2, 1, 7, 6), mask=(2, 1, 3, 9)))


@pytest.mark.parametrize(
    ("middle", "finish", "expected"),
    [
        ("x = Where(keep, s, lowest)", FINISH, [call_text("q, k, v, keep", fill=LOWEST)]),
        ("hide = Not(keep)  x = Where(hide, never, s)", FINISH, [call_text("q, k, v, keep")]),
        (
            "a = Div(s, two)  t = Tanh(a)  c = Mul(t, two)  w = Where(keep, c, lowest)  x = Mul(w, half)",
            FINISH,
            [call_text("q, k, v, keep", fill=LOWEST / 2, scale=0.5, softcap=1.0)],
        ),
        (
            "x = Where(keep, s, lowest)",
            "p = Softmax(x)  z = Where(keep, p, zero)  y = MatMul(z, v)",
            [call_text("q, k, v, keep", zero_masked_rows=1)],
        ),
        (
            """shape = Shape(s)  wide = Expand(keep, shape)  bias = Where(wide, zero, lowest)
            x = Add(s, bias)""",
            FINISH,
            [f"t0 = Where(keep, 0.0, {LOWEST})", call_text("q, k, v, t0")],
        ),
        (
            "w = Where(keep, s, never)  peak = ReduceMax(w, last)  x = Sub(w, peak)",
            "e = Exp(x)  total = ReduceSum(e, last)  p = Div(e, total)  y = MatMul(p, v)",
            [call_text("q, k, v, keep")],
        ),
        (
            "x = Where(keep, s, never)",
            "e = Exp(x)  total = ReduceSum(e, last)  o = MatMul(e, v)  y = Div(o, total)",
            [call_text("q, k, v, keep")],
        ),
        (
            "x = Where(keep, s, never)",
            "l = LogSoftmax(x)  p = Exp(l)  y = MatMul(p, v)",
            [call_text("q, k, v, keep")],
        ),
    ],
)
def test_masks_caps_and_softmaxes(middle, finish, expected):
    model = layer(middle, "bool[B,1,M,N] keep", finish=finish)
    tuned = rewritten(model)
    assert outline(tuned) == expected
    assert_same(model, tuned, {**feed(), "keep": keep()})


@pytest.mark.parametrize(
    "middle",
    [
        "f = Cast<to=1>(keep)  w = Mul(s, f)  off = Sub(one, f)  big = Mul(off, lowest)  x = Add(w, big)",
        "bias = Where(keep, zero, never)  w = Add(s, bias)  x = Max(w, lowest)",
        "w = Where(keep, s, two)  small = Less(row, zero)  x = Where(small, w, never)",
        "w = Mul(s, row)  bias = Where(keep, zero, lowest)  x = Add(w, bias)",
        "a = Sub(row, s)  b = Sum(row, a, row)  n = Neg(b)  x = Mul(n, half)",
    ],
)
def test_rarer_arithmetic_on_the_scores(middle):
    model = layer(middle, "bool[B,1,M,N] keep, float[4,M,1] row")
    assert_same(model, rewritten(model), {**feed(row=(4, 3, 1)), "keep": keep()})


@pytest.mark.parametrize(
    ("middle", "guard"),
    [
        (
            "x = Where(keep, s, never)",
            """nan = IsNaN(p)  a = Where(nan, zero, p)  huge = IsInf(a)  high = Greater(a, zero)
            both = And(huge, high)  z = Where(both, one, a)""",
        ),
        (
            """b = MatMul(q, kt)  c = Gather<axis=3>(b, order)  a = Add(s, c)  m = ReduceMax(a, last)
            d = Sub(a, m)  x = Where(keep, d, lowest)""",
            "z = Where(keep, p, zero)",
        ),
    ],
)
def test_other_guards_on_the_probabilities(middle, guard):
    finish = f"p = Softmax(x)  {guard}  y = MatMul(z, v)"
    model = layer(middle, "bool[B,1,M,N] keep", finish=finish, order=ints(*range(7))[::-1])
    assert_same(model, rewritten(model), {**feed(), "keep": keep()})


def test_attention_on_a_cache_that_a_loop_carries():
    model = parse(
        """g (int64 turns, bool go, float[2,1,8] q, float[2,1,8] first) => (float[] y) {
            y = Loop(turns, go, first) <body = b (int64 i, bool c, float[2,?,8] k)
            => (bool d, float[2,?,8] grown)
            { d = Identity(c)  kt = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, kt)  p = Softmax(s)
            o = MatMul(p, k)
              new = Add(o, q)  grown = Concat<axis=1>(k, new) }> }"""
    )
    given = {**randoms(q=(2, 1, 8), first=(2, 1, 8)), "turns": np.array(5), "go": np.array(True)}
    assert_same(model, rewritten(model), given)


def test_layers_share_one_narrow_mask():
    one = """kt{0} = Transpose<perm=[0,1,3,2]>(k)  s{0} = MatMul({1}, kt{0})
    z{0} = Constant<value_float=0.0>()
        b{0} = Where(wide, z{0}, never)  x{0} = Add(s{0}, b{0})  p{0} = Softmax(x{0})
        {2} = MatMul(p{0}, k)"""
    model = parse(
        f"""g (float[B,4,N,8] q, float[B,4,N,8] k, bool[B,1,1,N] keep, int64[4] size) => (float[] y)
        {{ wide = Expand(keep, size) {one.format(1, "q", "h")} {one.format(2, "h", "y")} }}""",
        **CONSTANTS,
    )
    tuned = rewritten(model, 2)
    assert op_types(tuned) == ["Constant", "Where", "FlashDecode", "FlashDecode"]
    given = {"keep": keep()[:, :, 2:], "size": ints(2, 1, 7, 7)}
    assert_same(model, tuned, randoms(q=(2, 4, 7, 8), k=(2, 4, 7, 8)) | given)


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("s = Gemm<transB=1, alpha=0.3>(q, k)  p = Softmax(s)  y = Gemm(p, v)", ((3, 8), (7, 8), (7, 6))),
        ("s = MatMul(k, q)  p = Softmax(s)  y = MatMul(p, v)", ((8,), (7, 8), (7, 6))),
        ("s = MatMul(k, q)  p = Softmax<axis=1>(s)  y = MatMul(v, p)", ((2, 8, 3), (2, 7, 8), (2, 6, 7))),
        ("s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)", ((1, 4, 3, 8), (2, 4, 8, 7), (4, 7, 6))),
        ("s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)", ((2, 3, 8), (2, 8, 1), (5, 2, 1, 6))),
        (
            "s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)",
            ((2, 3, 4, 5, 8), (2, 3, 1, 8, 7), (2, 3, 1, 7, 6)),
        ),
        (
            "s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)",
            ((2, 4, 3, 5, 8), (2, 1, 3, 8, 7), (2, 1, 3, 7, 6)),
        ),
        (
            """s = Einsum<equation="bqhd,bkhd->bqhk">(q, k)  p = Softmax(s)
            y = Einsum<equation="...qhk,...khd->...hdq">(p, v)""",
            ((2, 3, 4, 8), (2, 7, 4, 8), (2, 7, 4, 6)),
        ),
        (
            "s = com.microsoft.FusedMatMul<transB=1, alpha=0.3>(q, k)  p = Softmax(s)  y = MatMul(p, v)",
            ((2, 4, 3, 8), (2, 4, 7, 8), (2, 4, 7, 6)),
        ),
    ],
)
def test_other_products_and_ranks(body, shapes):
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in zip("qkv", shapes, strict=True))
    model = parse(f"g ({declared}) => (float[] y) {{ {body} }}")
    assert_same(model, rewritten(model), randoms(**dict(zip("qkv", shapes, strict=True))))


def test_sizes_without_names_may_still_broadcast():
    model = layer(
        "x = Add(s, mask)", "float[?,?,?,?] mask", qkv="float[?,?,?,8] q, float[?,?,?,8] k, float[?,?,?,6] v"
    )
    tuned = rewritten(model)
    assert op_types(tuned) == ["FlashDecode"]
    assert_same(model, tuned, feed(mask=(2, 1, 1, 7)))
    assert_same(model, tuned, feed(k=(1, 1, 7, 8), v=(1, 1, 7, 6), mask=(1, 4, 3, 7)))


def test_a_mask_that_widens_the_scores():
    model = layer("x = Add(s, mask)", "float[B,1,5,N] mask", qkv=QKV.replace("M", "1"))
    assert_same(model, rewritten(model), feed(q=(2, 4, 1, 8), mask=(2, 1, 5, 7)))


@pytest.mark.parametrize(
    ("lse", "finish"),
    [
        ("lse = ReduceLogSumExp<keepdims=0>(x, last)", FINISH),
        ("lse = ReduceLogSumExp(x, last)", "d = Sub(x, lse)  p = Exp(d)  y = MatMul(p, v)"),
        (
            """m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  t = ReduceSum(e, last)  l = Log(t)
            lse = Add(m, l)""",
            "p = Div(e, t)  y = MatMul(p, v)",
        ),
        (
            """m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  t = ReduceSum<keepdims=0>(e, last)
            l = Log(t)
            flat = Squeeze(m, last)  lse = Add(l, flat)""",
            FINISH,
        ),
    ],
)
@pytest.mark.parametrize("splits", ["auto", 3])
def test_the_log_sum_exp_is_the_second_output(lse, finish, splits):
    model = layer(f"x = Add(s, mask)  {lse}", "float[B,1,M,N] mask", "float[] lse", finish)
    tuned = rewritten(model, options=f"splits={splits}")
    assert set(op_types(tuned)) <= {"FlashDecode", "Squeeze"}
    assert_same(model, tuned, feed(mask=(2, 1, 3, 7)))


def test_half_precision_operands_are_read_from_before_their_casts():
    model = parse(
        """g (float16[B,4,M,8] q, float16[B,4,N,8] k, float16[B,4,N,6] v) => (float16[] y) {
            q32 = Cast<to=1>(q)  k32 = Cast<to=1>(k)  kt = Transpose<perm=[0,1,3,2]>(k32)  s = MatMul(q32, kt)
            p = Softmax(s)  p16 = Cast<to=10>(p)  y = MatMul(p16, v) }"""
    )
    tuned = rewritten(model)
    assert op_types(tuned) == ["FlashDecode"]
    assert attributes(calls(tuned)[0])["upcast_scores"] == 1
    assert_same(model, tuned, {name: x.astype(np.float16) for name, x in feed().items()}, 3e-3)


def test_attention_in_both_branches_of_an_if():
    branch = """() => (float[] y{0}) {{ s{0} = MatMul(q, kt)  p{0} = Softmax<axis=3>(s{0})
    y{0} = MatMul(p{0}, {1}) }}"""
    model = parse(
        f"""g ({QKV}, float[B,4,N,6] w, bool c) => (float[] y) {{ kt = Transpose<perm=[0,1,3,2]>(k)
        y = If(c) <then_branch = t {branch.format(1, "v")}, else_branch = e {branch.format(2, "w")}> }}""",
        opset=11, ir_version=6,
    )  # fmt: skip
    tuned = rewritten(model, 2)
    assert (op_types(tuned), tuned.ir.ir_version) == (["If"], 8)
    for condition in (True, False):
        assert_same(model, tuned, {**feed(w=(2, 4, 7, 6)), "c": np.array(condition)})


def test_attention_in_a_local_function_counts_once_a_call():
    model = parse(
        f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g ({QKV}) => (float[] y) {{ h = local.Attend(q, k, k)  y = local.Attend(h, k, v) }}
        <domain: "local", opset_import: ["": 18]> Attend (q, k, v) => (y)
        {{ {SCORES} x = Identity(s) {FINISH} }}"""
    )
    assert_same(model, rewritten(model, 2), feed())


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: layer("x = Identity(s)", outputs="float[] p"), "probabilities are an output (p)"),
        (lambda: layer("x = Neg(s)  z = Relu(s)", outputs="float[] z"), "scores are also read by Relu"),
        (lambda: layer("x = Relu(s)"), "come through Relu"),
        (lambda: layer("a = Add(s, one)  x = Tanh(a)"), "not a scale, a soft cap"),
        (lambda: layer("x = Clip(s, zero, two)"), "not a scale, a soft cap"),
        (lambda: layer("a = Add(s, m)  b = Max(a, lowest)  x = Neg(b)", "float[N] m"), "not a scale"),
        (lambda: layer("a = Add(s, m)  b = Max(a, lowest)  x = Sub(one, b)", "float[N] m"), "not a scale"),
        (lambda: layer("x = Mul(s, w)", "float[N] w"), "key by key"),
        (lambda: layer("m = ReduceMax(s, axis2)  x = Sub(s, m)"), "not taken over the keys"),
        (
            lambda: layer("w = Where(a, s, one)  x = Where(b, w, two)", "bool[N] a, bool[N] b"),
            "different finite",
        ),
        (lambda: layer("", finish="p = Softmax<axis=2>(s)  y = MatMul(p, v)"), "sums over another axis"),
        (lambda: layer("", finish="p = Softmax(s)  y = MatMul(p, v)", opset=11), "Before opset 13"),
        (lambda: layer("", finish="p = Softmax<axis=3>(s)  y = MatMul(p, v)", opset=8), "opset 8"),
        (
            lambda: layer("", finish="p = Softmax(s)  r = Mul(p, p)  y = MatMul(r, v)"),
            "changes the probabilities",
        ),
        (
            lambda: layer("", "bool on", finish="p = Softmax(s)  r = Dropout(p, half, on)  y = MatMul(r, v)"),
            "Dropout",
        ),
        (lambda: layer("x = Add(s, mask)", "float[] mask"), "rank of mask is unknown"),
    ],
)
def test_what_is_left_alone_has_a_reason(model, words):
    assert words in reason_for(model())


def test_a_classifier_is_no_candidate():
    model = parse(
        "g (float[B,4] x) => (float[] y) { s = MatMul(x, w)  y = Softmax(s) }", w=np.ones((4, 3), np.float32)
    )
    step = model.apply("flash-decoding").steps[0]
    assert (step.rewritten, step.declined) == ((), ())


def test_skip_and_the_same_bytes():
    model = layer("x = Identity(s)")
    (name,) = (item.node for item in rewritten(model).steps[0].rewritten)
    assert model.apply(wb.FlashDecoding(skip=[name])).steps[0].declined[0].reason == "It is listed in skip."
    assert rewritten(model).to_proto() == rewritten(model).to_proto()


@pytest.mark.parametrize("splits", ["auto", 3])
def test_a_sixteen_bit_row_of_the_lowest_number_is_not_nan(splits):
    model = layer(
        "x = Add(s, mask)", "float16[B,1,M,N] mask", qkv=QKV.replace("float", "float16"),
        finish="p = Softmax(x)  o = MatMul(p, v)  y = Cast<to=1>(o)",
    )  # fmt: skip
    given = {name: x.astype(np.float16) for name, x in feed().items()}
    given["mask"] = np.where(keep(), 0, np.finfo(np.float16).min).astype(np.float16)
    assert_same(model, rewritten(model, options=f"splits={splits}"), given, 5e-3)
