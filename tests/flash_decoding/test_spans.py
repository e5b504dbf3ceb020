"""Masks that are proved to be bands, and so are not built."""

import numpy as np
import pytest

import workbench as wb
from tests.flash_decoding.checks import LOWEST, assert_same, attributes, calls, ints, randoms, rewritten
from tests.flash_decoding.tiny_exports import EXPORTS
from tests.helpers import parse, run
from workbench.graph.facts import Facts

CAUSAL = "band = LessOrEqual(j, i)"
BANDS = {
    "causal": CAUSAL,
    "from the other side": "band = Greater(i, j)",
    "negated": "late = Greater(j, i)  band = Not(late)",
    "window": "low = Sub(i, three)  a = Greater(j, low)  b = GreaterOrEqual(i, j)  band = And(a, b)",
    "both ways": "low = Sub(i, three)  high = Add(i, three)  a = Less(j, low)  b = Less(high, j)"
    "  outside = Or(a, b)  band = Not(outside)",
    "no end": "band = GreaterOrEqual(j, i)",
    "two ends": "far = Mul(i, huge)  a = Less(j, far)  b = LessOrEqual(j, i)  band = And(a, b)",
    "lower triangle": "ones = Expand(yes, square)  band = Trilu<upper=0>(ones, past)",
    "upper triangle": "ones = Expand(one, square)  late = Trilu(ones, three)  band = Equal(late, zero)",
}
OTHERS = {
    "every other key": "gap = Sub(i, j)  odd = Mod(gap, three)  band = Equal(odd, zero)",
    "a sink beside a window": "a = Less(j, one)  b = Greater(j, i)  band = Or(a, b)",
    "keys in steps": "far = Mul(j, three)  band = LessOrEqual(far, i)",
    "keys from one": "end = Add(n, one)  later = Range(one, end, one)  band = LessOrEqual(later, i)",
}


def layer(band, hidden=LOWEST, masking="bias = Where(keep, nought, hidden)  s = Add(scores, bias)"):
    text = f"""g (float[B, 2, M, 4] q, float[B, 2, N, 4] k, float[B, 2, N, 4] v, bool[B, 1, 1, N] real)
        => (float[B, 2, M, 4] y) {{
        rows = Shape<start=2, end=3>(q)  keys = Shape<start=2, end=3>(k)  square = Concat<axis=0>(rows, keys)
        m = Squeeze(rows)  n = Squeeze(keys)  past = Sub(n, m)
        j = Range(zero, n, one)  new = Range(past, n, one)  i = Unsqueeze(new, last)
        {band}
        keep = And(band, real)
        turned = Transpose<perm=[0, 1, 3, 2]>(k)  scores = MatMul(q, turned)
        {masking}
        p = Softmax<axis=-1>(s)  y = MatMul(p, v) }}"""
    numbers = {"zero": 0, "one": 1, "three": 3, "huge": 2**33, "last": ints(1), "yes": True}
    return parse(text, nought=np.float32(0), hidden=np.float32(hidden), **numbers)


def assert_same_with_padding(model, tuned, tolerance=2e-5):
    """One sequence has no padding, one has it on the left and one on the right."""
    for rows, keys in ((9, 9), (4, 11), (1, 7)):
        feed = randoms(q=(3, 2, rows, 4), k=(3, 2, keys, 4), v=(3, 2, keys, 4))
        real = np.stack([np.arange(keys) >= 0, np.arange(keys) >= keys - 3, np.arange(keys) < 3])
        assert_same(model, tuned, feed | {"real": real[:, None, None]}, tolerance)


def squares(model):
    """The values with an axis for the rows and one for the keys."""
    facts = Facts(model.ir)
    rows, keys = (facts.shape(value)[2] for value in calls(model)[0].inputs[:2])
    shapes = {value.name: facts.shape(value) or () for node in model.ir.graph for value in node.outputs}
    return [name for name, shape in shapes.items() if shape[-2:] == (rows, keys)]


@pytest.mark.parametrize("band", BANDS)
def test_a_band_is_not_built(band):
    model = layer(BANDS[band])
    tuned = rewritten(model)
    assert attributes(calls(tuned)[0])["span"] == 4
    assert not squares(tuned)
    assert_same_with_padding(model, tuned)


@pytest.mark.parametrize("band", OTHERS)
def test_any_other_mask_is_read_as_it_is(band):
    model = layer(OTHERS[band])
    tuned = rewritten(model)
    assert "span" not in attributes(calls(tuned)[0])
    assert_same_with_padding(model, tuned)


@pytest.mark.parametrize("options", ["splits=auto", "splits=3"])
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e4, -2.0])
@pytest.mark.parametrize(
    "masking",
    ["bias = Where(keep, nought, hidden)  s = Add(scores, bias)", "s = Where(keep, scores, hidden)"],
)
def test_a_row_of_padding_gives_what_it_gave(masking, hidden, options):
    model = layer(CAUSAL, hidden, masking)
    tuned = rewritten(model, options=options)
    assert not squares(tuned)
    assert_same_with_padding(model, tuned, 2e-3 if hidden == -1e4 else 2e-5)  # its steps in float32 are 1e-3


def test_a_bias_that_is_widened_is_not_built_either():
    minus_eight = np.float16(-8).view(np.uint16)
    masking = f"""low = Constant<value = float16 {{{minus_eight}}}>()
        none = Constant<value = float16 {{0}}>()
        narrow = Where(keep, none, low)  bias = Cast<to = 1>(narrow)  s = Add(scores, bias)"""
    model = layer(CAUSAL, masking=masking)
    tuned = rewritten(model)
    assert not squares(tuned)
    assert_same_with_padding(model, tuned)


def test_two_masks_with_different_numbers_keep_them():
    masking = "bias = Where(band, nought, hidden)  t = Add(scores, bias)  s = Where(real, t, nought)"
    model = layer(CAUSAL, -5.0, masking)
    assert_same_with_padding(model, rewritten(model))


def test_a_call_with_a_span_can_be_retuned_and_inlined():
    model = layer(BANDS["window"], -7.0)
    for options in ("splits=2", "inline=true"):
        assert_same_with_padding(model, rewritten(rewritten(model), options=options))


def test_an_encoders_mask_keeps_one_row():
    model = layer(
        "row = Range(zero, m, one)  column = Unsqueeze(row, last)  band = GreaterOrEqual(column, zero)"
    )
    tuned = rewritten(model)
    assert (len(calls(tuned)[0].inputs), squares(tuned)) == (4, [])
    assert_same_with_padding(model, tuned)


@pytest.mark.exports
@pytest.mark.parametrize(
    "passes", [["flash-decoding"], ["static-cache"], ["flash-decoding", "fp16"]], ids=" ".join
)
def test_an_exported_decoder_has_no_square_mask(passes, tmp_path_factory):
    export = next(e for e in EXPORTS if (e.architecture, e.exporter) == ("mistral", "torchscript"))
    model = wb.load(export.path(tmp_path_factory.getbasetemp()))
    for name in passes:
        model = model.apply(name)
    assert not squares(model)


@pytest.mark.gpu
def test_a_long_prompt_takes_less_memory_than_its_mask_would():
    length, options = 32768, {"gpu_mem_limit": str(256 << 20), "use_tf32": "0"}
    model = layer(CAUSAL)
    feed = randoms(**dict.fromkeys("qkv", (1, 2, length, 4))) | {"real": np.ones((1, 1, 1, length), bool)}
    (output,) = wb.session(rewritten(model, options="splits=auto"), "cuda", options).run(None, feed)
    (expected,) = run(model, **feed | {"q": feed["q"][:, :, -50:]})
    np.testing.assert_allclose(output[:, :, -50:], expected, atol=1e-4)
