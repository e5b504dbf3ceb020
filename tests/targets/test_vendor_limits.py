"""The limits that were read in the vendors' own source, above all those that they break in silence."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.lower.test_lower import four_bits, rotary


def attention(operator, attributes, inputs):
    declared = "float[1,2,8] q, float[1,2,2,4] past, int32[1] n, float[1,2,2,2] bias, int64[1,2] at"
    call = f"com.microsoft.{operator}<num_heads=2{attributes}>(q, q, q{inputs})"
    return parse(f"g ({declared}) => (float[1,2,8] y) {{ [n] y = {call} }}")


def multi_head(attributes="", inputs=""):
    return attention("MultiHeadAttention", attributes, inputs)


def grouped(inputs=""):
    return attention("GroupQueryAttention", ", kv_num_heads=2", f", past, past, n, n{inputs}")


def loop(step):
    return parse(f"""g (int64 count, bool go, float[1,2] x) => (float[1,n] y) {{
        [n] y = Loop(count, go, x)
        <body = b (int64 i, bool on, float[1,m] old) => (bool still, float[1,k] new) {{
            still = Identity(on)  made = {step}  new = Identity(made) }}> }}""")


def standard_attention(mask):
    head = f"g (float[1,2,3,4] q, float[{mask}] mask) => (float[1,2,3,4] y)"
    return parse(head + "{ [n] y = Attention(q, q, q, mask) }", opset=23)


def reshape(shape):
    return parse("g (float[2,0] x) => (float[a,b] y) { [n] y = Reshape<allowzero=1>(x, s) }", s=shape)


@pytest.mark.parametrize(
    ("target", "model", "effect", "words"),
    [
        ("migraphx", lambda: four_bits(", z"), "refused", "zero_points in 1 dimension,"),
        ("migraphx", lambda: four_bits(', z, "", b', points=6), "wrong result", "bias"),
        ("migraphx", lambda: four_bits(', "", "", b'), "refused", "bias"),
        (
            "migraphx",
            lambda: four_bits("", attributes="bits=4, weight_prepacked=1, "),
            "wrong result",
            "prepacked",
        ),
        ("migraphx", lambda: multi_head(", unidirectional=1"), "wrong result", "unidirectional"),
        ("migraphx", lambda: multi_head(inputs=', "", "", bias'), "wrong result", "attention_bias"),
        ("migraphx", lambda: multi_head(inputs=', "", "", "", past, past'), "wrong result", "a past"),
        ("migraphx", lambda: grouped(', "", "", at'), "wrong result", "position_ids"),
        ("migraphx", lambda: grouped(', "", "", "", bias'), "wrong result", "attention_bias"),
        ("migraphx", lambda: grouped(', ""' * 5), "refused", "up to 11 inputs"),
        ("migraphx", lambda: rotary("num_heads=2"), "refused", "rotary_embedding_dim"),
        ("migraphx", lambda: reshape([0, 2]), "wrong result", "allowzero"),
        ("tensorrt", lambda: loop("Concat<axis=1>(old, x)"), "refused", "keep their shapes"),
        ("tensorrt", lambda: standard_attention("3,3"), "refused", "attn_mask in 4"),
    ],
)
def test_a_broken_limit_is_found_with_its_source(target, model, effect, words):
    (found,) = wb.check(model(), target, mend=False).unsupported
    assert (found.node, found.effect) == ("n", effect)
    assert words in found.reason
    assert found.source.endswith((".cpp", ".md"))


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("migraphx", lambda: four_bits(", z", points=6)),
        ("migraphx", multi_head),
        ("migraphx", grouped),
        ("migraphx", lambda: rotary("num_heads=2, rotary_embedding_dim=8")),
        ("migraphx", lambda: reshape([-1, 2])),
        ("tensorrt", lambda: loop("Add(old, x)")),
        ("tensorrt", lambda: standard_attention("1,1,3,3")),
    ],
)
def test_the_same_node_inside_the_limit(target, model):
    assert wb.check(model(), target, mend=False).unsupported == ()


@pytest.mark.parametrize(
    "passes",
    [["quantize:symmetric=false"], ["quantize:symmetric=false", "zero-point:dtype=float32", "zero-point"]],
)
def test_migraphx_reads_the_zero_points_that_we_write(passes):
    weights = np.random.default_rng(0).random((128, 64), "f")
    model = parse("g (float[1,128] x) => (float[1,64] y) { y = MatMul(x, w) }", w=weights).apply(*passes)
    (layer,) = model.ir.graph
    assert layer.inputs[3].const_value.shape.rank() == 1
    assert wb.check(model, "migraphx", mend=False).passed


def test_prepacked_weights_are_for_cuda_only():
    model = four_bits("", attributes="bits=4, weight_prepacked=1, ")
    assert [found.effect for found in wb.check(model, "cpu").unsupported] == ["wrong result"]
    assert wb.check(model, "cuda").passed
    accuracy = wb.compare(model, model, provider="cpu", seconds=0).accuracy
    assert (accuracy.verdict, "prepacked" in accuracy.reason) == ("error", True)


@pytest.mark.parametrize("target", ["migraphx", "cann"])
def test_a_local_function_is_refused_until_it_is_written_out(target):
    tuned = wb.load("sample:attention").apply("flash-decoding:splits=4")
    (found,) = wb.check(tuned, target).unsupported
    assert (found.kind, found.op_type) == ("function", "FlashDecode")
    assert wb.check(tuned.apply(*found.mend), target).passed
