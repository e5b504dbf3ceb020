"""Generating with GroupQueryAttention, which only counts its mask, and can append to its cache in place."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import run
from tests.jobs.decoders import HEAD, POSITIONS, counting_decoder
from workbench.measure import decoding

PADDED = np.array([[0, 0, 0, 5, 9], [1, 2, 3, 4, 5], [0, 0, 0, 0, 7]])


def shortfall(model, prompt, tokens):
    """How far a chosen token's logit is below the best at most, in one run with no cache."""
    ids, empty = np.array([[*prompt, *tokens[:-1]]]), np.zeros((1, 1, 0, HEAD), np.float32)
    cache = {"past_0_key": empty, "past_0_value": empty}
    logits = run(model, input_ids=ids, attention_mask=np.ones_like(ids), **cache)[0]
    scores = logits[0, len(prompt) - 1 :]
    return (scores.max(1) - scores[range(len(tokens)), tokens]).max()


@pytest.mark.parametrize("passes", [(), ("flash-decoding", "static-cache"), ("llm-decode",)])
def test_its_padding_goes_to_the_right(passes):
    model = counting_decoder()
    result = wb.generate(model.apply(*passes), PADDED, 8, attention_mask=PADDED > 0, provider="cpu")
    assert [shortfall(model, r[r > 0], new) for r, new in zip(PADDED, result.tokens, strict=True)] == [0] * 3


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_prompt_after_another_up_to_the_last_position(provider):
    model, is_half = counting_decoder(), provider == "cuda"
    tuned = model.apply("fp16:keep_io_types=false", "llm-decode") if is_half else model
    whole = np.random.default_rng(1).integers(1, 30, (3, POSITIONS))
    prompts = [PADDED, whole[:, :5], whole[:, 5:10], PADDED, whole[:, :1], PADDED[:, -2:]]
    for ids, count in [*((ids, 64) for ids in prompts), (whole[:, :250], POSITIONS - 249), (PADDED, 3)]:
        result = wb.generate(tuned, ids, count, attention_mask=ids > 0, provider=provider)
        assert result.cuda_graph == is_half
        for row, new in zip(ids, result.tokens, strict=True):
            assert shortfall(model, row[row > 0], new) <= 0.05 * is_half  # of logits that spread by about 4


@pytest.mark.parametrize(("length", "capacity"), [(1, 256), (256, 256), (257, POSITIONS)])
def test_buffers_end_with_the_table_of_positions(length, capacity):
    interface = counting_decoder().interface
    assert decoding.takes_buffers(interface, "cpu")
    assert not decoding.takes_buffers(interface, "cuda")  # which would run it on the CPU, in float32
    plan = decoding.with_buffers(decoding.plan(interface, 2, 1, length), interface, length)
    assert [cache.shape for cache in plan.caches] == [(2, 1, capacity, HEAD)] * 2


@pytest.mark.parametrize(
    "changes",
    [
        {"extra": "extra = Cast<to=1>(wide)"},
        {"extra": "extra = ReduceMean<keepdims=0>(present_0_key)"},
        {"extra": "extra = ReduceMean<keepdims=0>(past_0_value)"},
        {"more_inputs": ', "", half'},
    ],
)
def test_a_model_that_could_see_the_length_of_a_buffer_gets_none(changes):
    assert not decoding.takes_buffers(counting_decoder(**changes).interface, "cpu")


@pytest.mark.parametrize(("filled", "verdict"), [("unused", "pass"), ("used", "fail")])
def test_what_follows_a_short_row_in_the_cache_is_not_judged(filled, verdict):
    proto = (model := counting_decoder()).to_proto()
    next(node for node in proto.graph.node if "present_0_key" in node.output).output[1] = "written"
    nodes = f"""used = Cast<to=9>(written)  unused = Not(used)
        present_0_key = Where({filled}, half, written)"""
    proto.graph.node.extend(onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node)
    assert wb.compare(model, wb.load(proto), provider="cpu", seconds=0).accuracy.verdict == verdict
