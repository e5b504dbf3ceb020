"""Small graphs on which a plausible rewrite is wrong. The searches beside this file find their like."""

import numpy as np
import pytest

from tests.fuse.layers import rotary
from tests.helpers import parse, run
from tests.soundness.judging import difference, fault_in_file


def kept(model, *passes, **shapes):
    """The last step, once the results have been found the same."""
    random, tuned = np.random.default_rng(0), model.apply(*passes)
    feed = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    assert not fault_in_file(model.to_proto(), tuned.to_proto())
    assert not difference(run(tuned, **feed), run(model, **feed))
    return tuned.steps[-1]


@pytest.mark.parametrize(
    ("text", "layer_in_body"),
    [
        ("flash-decoding", "s = MatMul(z, turned)  p = Softmax(s)  a = MatMul(p, z)"),
        ("fuse", "s = MatMul(z, turned)  a = Add(s, z)"),
    ],
)
def test_a_loop_whose_input_hides_the_outer_tensor_that_a_rewrite_reads(text, layer_in_body):
    model = parse(
        f"""g (float[4,4] x, float[4,4] z) => (float[4,4] y) {{
            turned = Transpose(x)
            y = Loop(turns, yes, z) <body = b (int64 i, bool c, float[4,4] x) => (bool d, float[4,4] o) {{
                d = Identity(c)  {layer_in_body}  o = Mul(a, x) }}> }}""",
        turns=2,
        yes=True,
    )
    assert kept(model, text, x=(4, 4), z=(4, 4)).rewritten


def test_float8_constants_are_not_taken_for_bytes():
    model = parse(
        """g (float[4] x) => (float[4] y) {
            q = QuantizeLinear<output_dtype=17>(w, s)  d = DequantizeLinear(q, s)  y = Add(x, d) }""",
        opset=21,
        w=np.float32([-1, 0.5, 2, 3]),
        s=np.float32(0.5),
    )
    kept(model, "cleanup", x=4)


@pytest.mark.parametrize(("q", "v"), [("e", "k"), ("k", "e")])
def test_an_operand_that_only_an_expand_brings_to_its_size(q, v):
    model = parse(
        f"""g (float[2,n,4] x, float[2,3,4] k) => (float[2,3,4] y) {{
            e = Expand(x, sizes)  kt = Transpose<perm=[0,2,1]>(k)
            s = MatMul({q}, kt)  p = Softmax(s)  y = MatMul(p, {v}) }}""",
        sizes=[2, 3, 4],
    )
    assert kept(model, "flash-decoding:splits=2", x=(2, 1, 4), k=(2, 3, 4)).rewritten


@pytest.mark.parametrize(("rows", "fill", "reason"), [(0, -30, "always empty"), (3, np.inf, "+inf")])
def test_attentions_that_make_no_sense_are_left(rows, fill, reason):
    model = parse(
        f"""g (float[2,{rows},4] q, float[2,4,4] k) => (float[2,{rows},4] y) {{
            s = MatMul(q, k)  m = Where(keep, s, fill)  p = Softmax(m)  y = MatMul(p, k) }}""",
        keep=[True, False, True, True],
        fill=np.float32(fill),
    )
    assert reason in model.apply("flash-decoding").steps[0].declined[0].reason


def test_a_size_that_only_a_later_node_settles():
    model = parse(
        """g (float[2,n] x) => (float[2,2] y, int64[?] r) {
            s = Shape(x)  n = Gather(s, one)  r = Range(zero, n, one)  y = MatMul(x, w) }""",
        zero=0,
        one=1,
        w=np.ones((3, 2), np.float32),
    )
    assert kept(model, "cleanup", x=(2, 3)).rewritten


@pytest.mark.parametrize(
    "options",
    [
        "output_shape=[7]",
        'auto_pad="SAME_LOWER", output_padding=[1]',
        'auto_pad="SAME_UPPER"',
        "pads=[1,2], dilations=[2], output_padding=[1], group=2",
    ],
)
def test_the_size_after_a_transposed_convolution(options):
    model = parse(
        f"""g (float[1,2,3] x) => (int64[?] y) {{
            t = ConvTranspose<strides=[2], {options}>(x, w)  y = Shape(t) }}""",
        w=np.ones((2, 2, 3), np.float32),
    )
    kept(model, "cleanup", x=(1, 2, 3))


def test_a_last_window_that_would_start_in_the_padding():
    model = parse(
        """g (float[1,1,n] x) => (float[1,1,?] y) {
            y = AveragePool<ceil_mode=1, kernel_shape=[2], pads=[1,1], strides=[3]>(x) }"""
    )
    kept(model, "fix-dims:n=16", x=(1, 1, 16))


def test_an_empty_part_still_counts_along_the_axis_of_a_concat():
    model = parse(
        "g (float[2,0] x, float[3,n] z) => (int64[?] y) { c = Concat<axis=0>(x, z)  y = Shape<end=1>(c) }"
    )
    assert kept(model, "cleanup", x=(2, 0), z=(3, 0)).rewritten


def test_before_opset_9_no_output_becomes_a_constant_of_integers():
    kept(parse("g (float[2] x) => (int64[1] y) { y = Shape(x) }", opset=8), "cleanup", x=2)


def test_a_rotary_embedding_of_no_tokens():
    assert kept(rotary(), "fuse", x=(2, 3, 0, 8), f=(2, 1, 0, 4)).rewritten
