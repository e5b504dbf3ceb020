"""The fused operators, against ONNX Runtime's own kernels for them."""

import numpy as np
import pytest

import workbench as wb
from tests.flash_decoding.checks import LOWEST, assert_same, calls, ints, randoms, reason_for, rewritten
from tests.helpers import op_types, parse, run
from workbench.graph.facts import Facts

HEADS = "float[B,4,S,8] q, float[B,2,S,8] k, float[B,2,S,6] v"
PAST = "float[B,2,P,8] pk, float[B,2,P,6] pv"
THREE = "float[] y, float[] k2, float[] v2"


def by_heads(new=3, past=None):
    cache = {} if past is None else {"pk": (2, 2, past, 8), "pv": (2, 2, past, 6)}
    return randoms(q=(2, 4, new, 8), k=(2, 2, new, 8), v=(2, 2, new, 6), **cache)


@pytest.mark.parametrize("opset", [23, 24, 25])
@pytest.mark.parametrize("settings", ["is_causal=0", "is_causal=1, scale=0.7, softcap=1.5"])
@pytest.mark.parametrize("element", ["bool", "float"])
def test_attention_with_its_own_cache(opset, settings, element):
    model = parse(
        f"""g ({HEADS}, {element}[B,1,S,T] mask, {PAST}) => ({THREE})
        {{ y, k2, v2 = Attention<{settings}>(q, k, v, mask, pk, pv) }}""",
        opset=opset,
    )
    tuned = rewritten(model)
    for new, past in ((3, 0), (3, 5), (1, 4)):
        mask = np.random.default_rng(past).random((2, 1, new, new + past)) < 0.6
        mask[:, :, 0] = False
        if element == "float":
            mask = np.where(mask, 0.5, np.array([LOWEST, -np.inf]).reshape(2, 1, 1, 1)).astype(np.float32)
        assert_same(model, tuned, {**by_heads(new, past), "mask": mask})


def test_attention_in_three_dimensions():
    model = parse(
        """g (float[B,M,32] q, float[B,N,16] k, float[B,N,12] v) => (float[] y)
        { y = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v) }""",
        opset=23,
    )
    tuned = rewritten(model)
    assert calls(tuned)[0].inputs[3].producer().inputs[0].producer().op_type == "Range"
    assert_same(model, tuned, randoms(q=(2, 3, 32), k=(2, 5, 16), v=(2, 5, 12)))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    ("opset", "window"), [(24, ""), (25, ", left_window_size=1"), (25, ", right_window_size=1")]
)
def test_attention_with_lengths_and_windows(causal, opset, window):
    for inputs, lengths in (("", {}), (",,,, lengths", {"lengths": ints(5, 2)})):
        model = parse(
            f"""g (float[B,4,M,8] q, float[B,2,N,8] k, float[B,2,N,6] v
            {", int64[B] lengths" * bool(lengths)}) => (float[] y)
            {{ y = Attention<is_causal={causal}{window}>(q, k, v{inputs}) }}""",
            opset=opset,
        )
        assert_same(model, rewritten(model), {**by_heads(6), **randoms(q=(2, 4, 3, 8)), **lengths})


def test_a_short_mask_hides_the_remaining_keys():
    model = parse(f"g ({HEADS}, bool[S,T] mask) => (float[] y) {{ y = Attention(q, k, v, mask) }}", opset=25)
    assert_same(model, rewritten(model), {**by_heads(5), "mask": np.ones((5, 2), bool)})


def test_heads_repeated_ahead_of_the_operator():
    repeat = "{0}5 = Unsqueeze({0}, axis)  {0}e = Expand({0}5, twice)  {0}r = Reshape({0}e, {0}shape)"
    model = parse(
        f"""g ({HEADS}) => (float[] y)
        {{ {repeat.format('k')} {repeat.format('v')} y = Attention(q, kr, vr) }}""",
        opset=23, axis=ints(2), twice=ints(1, 1, 2, 1, 1), kshape=ints(0, 4, -1, 8), vshape=ints(0, 4, -1, 6),
    )  # fmt: skip
    tuned = rewritten(model)
    assert op_types(tuned) == ["FlashDecode"]
    assert_same(model, tuned, by_heads())


def padding_mask(declared, new, total):
    """The second row is padded. A wholly padded one would compare float32's rounding at -10000."""
    if declared == "B":
        return np.array([total, 1], np.int32)
    mask = np.ones((2, total) if declared == "B,T" else (2, new, total), np.int32)
    mask[1, ..., 1::2] = 0
    return mask


@pytest.mark.parametrize("mask", ["B", "B,T", "B,S,T"])
@pytest.mark.parametrize("settings", ["unidirectional=1", "scale=0.6, mask_filter_value=-3.0"])
@pytest.mark.parametrize("operator", ["MultiHeadAttention", "Attention"])
def test_multi_head_attention(operator, settings, mask):
    inputs, outputs, order = {
        "MultiHeadAttention": (
            "float[B,S,16] k, float[B,S,16] v, float[B,2,P,8] pk, float[B,2,P,8] pv",
            "y, k2, v2",
            "q, k, v, packed, mask, bias, pk, pv",
        ),
        "Attention": ("float[2,B,2,P,8] past", "y, present", "q, weights, packed, mask, past"),
    }[operator]
    model = parse(
        f"""g (float[B,S,16] q, {inputs}, int32[{mask}] mask, float[1,2,S,T] bias)
        => (float[] {outputs.replace(",", ", float[]")})
        {{ {outputs} = com.microsoft.{operator}<num_heads=2, {settings}>({order}) }}""",
        **{name: x / 4 for name, x in randoms(packed=48, weights=(16, 48)).items()},
    )
    tuned = rewritten(model)
    for new, past in ((3, 0), (3, 4), (1, 4)):
        cache = (2, 2, past, 8)
        given = randoms(**dict.fromkeys("qkv", (2, new, 16)), pk=cache, pv=cache, past=(2, *cache))
        given |= {**randoms(bias=(1, 2, new, new + past)), "mask": padding_mask(mask, new, new + past)}
        assert_same(model, tuned, {value.name: given[value.name] for value in model.ir.graph.inputs})


def test_cached_cross_attention_adds_only_the_querys_bias():
    model = parse(
        """g (float[B,S,16] q, float[B,2,N,8] k, float[B,2,N,8] v, float[48] bias) => (float[] y)
        { y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, bias) }"""
    )
    assert_same(model, rewritten(model), randoms(q=(2, 3, 16), k=(2, 2, 7, 8), v=(2, 2, 7, 8), bias=48))


def test_packed_projections_equal_separate_ones():
    def attention(inputs, names):
        return parse(
            f"g ({inputs}) => (float[] y) {{ y = com.microsoft.MultiHeadAttention<num_heads=2>({names}) }}"
        )

    pack = randoms(pack=(2, 5, 2, 3, 8))["pack"]
    q, k, v = (pack[:, :, :, index].reshape(2, 5, 16) for index in range(3))
    want = run(attention("float[B,S,16] q, float[B,S,16] k, float[B,S,16] v", "q, k, v"), q=q, k=k, v=v)
    whole = rewritten(attention("float[B,S,2,3,8] pack", "pack"))
    apart = rewritten(attention("float[B,S,16] q, float[B,N,2,2,8] pack", "q, pack"))
    np.testing.assert_allclose(run(whole, pack=pack), want, atol=1e-5)
    np.testing.assert_allclose(run(apart, q=q, pack=pack[:, :, :, 1:].copy()), want, atol=1e-5)


def group_query(settings="", extra="", packed=False, layers=1):
    width, projections = (256, "q,,") if packed else (128, "q, k, v")
    nodes = " ".join(
        f"""y{i + 1}, k{i}, v{i} = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{settings}>
        ({projections.replace("q", f"y{i}")}, pk, pv, last, total{extra})"""
        for i in range(layers)
    )
    return parse(
        f"""g (float[B,S,{width}] y0, float[B,S,64] k, float[B,S,64] v, float[B,2,P,32] pk,
            float[B,2,P,32] pv, int32[B] last, int32 total, int64[B,S] ids, float[1,4,S,T] bias)
        => (float[] y{layers}, float[] k0, float[] v0) {{ {nodes} }}""",
        **randoms(cos=(20, 16), sin=(20, 16), cos8=(20, 8), sin8=(20, 8), sink=4),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"settings": ", scale=0.1, softcap=1.5"},
        {"settings": ", local_window_size=2"},
        {"settings": ", causal=0"},
        {"settings": ", do_rotary=1, scale=0.1", "extra": ", cos, sin", "packed": True},
        {"settings": ", do_rotary=1, rotary_interleaved=1", "extra": ", cos8, sin8"},
        {"settings": ", do_rotary=1, scale=0.1", "extra": ", cos, sin, ids, bias"},
    ],
)
@pytest.mark.parametrize(
    ("new", "held", "lengths"),
    [(4, 0, [4, 2]), (1, 5, [6, 3]), (3, 4, [7]), (4, 9, [4, 2]), (1, 9, [6, 3]), (1, 0, [1])],
    ids=["prompt", "step", "second prompt", "prompt in a buffer", "step in a buffer", "one token"],
)
def test_group_query_attention(options, new, held, lengths):
    model, batch, total = group_query(**options), len(lengths), max(lengths)
    cache, rows = (batch, 2, held, 32), (batch, new)
    width = 256 if options.get("packed") else 128
    given = randoms(
        y0=(*rows, width), k=(*rows, 64), v=(*rows, 64), pk=cache, pv=cache, bias=(1, 4, new, total)
    )
    given |= {"last": np.array(lengths, np.int32) - 1, "total": np.array(total, np.int32)}
    given["ids"] = np.random.default_rng(0).integers(0, 10, rows)
    assert_same(model, rewritten(model), given)


def test_layers_share_their_positions():
    one, three = (op_types(rewritten(group_query(layers=count), count)) for count in (1, 3))
    assert [one.count(op) for op in ("Range", "Shape", "Less")] == [
        three.count(op) for op in ("Range", "Shape", "Less")
    ]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: group_query(", smooth_softmax=1"), "smooth_softmax"),
        (lambda: group_query(extra=",,,,, sink"), "does not support its input sink"),
        (lambda: group_query(", sliding_window_cache=1"), "sliding_window_cache=1"),
        (
            lambda: parse(
                f"g ({HEADS}) => (float[] y, float[] s) {{ y,,, s = Attention(q, k, v) }}", opset=23
            ),
            "scores are read",
        ),
        (
            lambda: parse("g (float[1] x) => (float[] y) { y = com.microsoft.PagedAttention(x) }"),
            "of its own",
        ),
    ],
)
def test_what_is_left_alone_has_a_reason(model, words):
    assert words in reason_for(model())


def decoder_step(operator):
    """A step as exporters write it, with the lengths computed from the mask."""
    node = {
        "GroupQueryAttention": """com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, do_rotary=1,
            local_window_size=4>(x, x, x, pk, pk, last, total, cos, cos)""",
        "MultiHeadAttention": """com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>
            (x, x, x,, mask32,, pk, pk)""",
        "Attention": "Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x, keep, pk, pk)",
    }[operator]
    return parse(
        f"""g (float[B,S,64] x, float[B,2,P,32] pk, int64[B,T] mask, bool[S,T] keep) => ({THREE}) {{
            count = ReduceSum<keepdims=0>(mask, axis)  less = Sub(count, one)  last = Cast<to=6>(less)
            shape = Shape(mask)  size = Gather(shape, one)  total = Cast<to=6>(size)
            mask32 = Cast<to=6>(mask)
            y, k2, v2 = {node} }}""",
        opset=24, axis=ints(1), one=np.int64(1), **randoms(cos=(20, 16)),
    )  # fmt: skip


OPERATORS = ["GroupQueryAttention", "MultiHeadAttention", "Attention"]


@pytest.mark.parametrize("options", ["splits=3", "splits=3,inline=true"])
@pytest.mark.parametrize("operator", OPERATORS)
def test_sizes_reach_the_device_without_a_copy(operator, options):
    """The CUDA provider keeps arithmetic on shapes on the host, and these inputs are read there."""
    read_on_host_from = {"Range": 0, "Expand": 1, "Pad": 1, "Reshape": 1, "Slice": 1}
    tuned = rewritten(decoder_step(operator), options=options)
    facts, on_host = Facts(tuned.ir), set()
    for node in tuned.ir.graph:
        computed = [(i, x in on_host) for i, x in enumerate(node.inputs) if not facts.is_constant(x)]
        wanted = [(i, i >= read_on_host_from.get(node.op_type, 99)) for i, _ in computed]
        if node.op_type == "Shape" or (node.op_type != "Range" and all(host for _, host in computed)):
            on_host.update(node.outputs)
        else:
            assert computed == wanted, node.name
    assert on_host
    assert not on_host & set(tuned.ir.graph.outputs)


@pytest.mark.gpu
@pytest.mark.parametrize("operator", OPERATORS)
def test_cuda_inserts_no_copy(operator):
    """It refuses to capture a graph that has one."""
    session = wb.session(rewritten(decoder_step(operator)), "cuda", {"enable_cuda_graph": "1"})
    assert session.get_provider_options()["CUDAExecutionProvider"]["enable_cuda_graph"] == "1"
