"""Measuring and generating across the two contracts."""

import pytest

import workbench as wb

PROMPTS, MASK = [[0, 0, 5, 900, 17], [3, 1, 4, 1, 5]], [[0, 0, 1, 1, 1], [1] * 5]


@pytest.fixture(scope="module")
def decoder():
    return wb.load("sample:decoder")


@pytest.fixture(scope="module")
def static(decoder):
    return decoder.apply(wb.Recipe.load("llm-decode:max_length=24"))


@pytest.fixture(scope="module")
def tokens(decoder):
    return wb.generate(decoder, PROMPTS, 20, attention_mask=MASK, provider="cpu").tokens.tolist()


def test_compare_translates_either_way(decoder, static):
    report = wb.compare(decoder, static, provider="cpu", seconds=0.05)
    assert (report.accuracy.verdict, report.dims["past_sequence_length"]) == ("pass", 23)
    assert len(report.accuracy.input_sets) == 3
    assert report.latency.after_ms > 0
    assert wb.compare(static, decoder, provider="cpu", seconds=0).accuracy.verdict == "pass"
    with pytest.raises(wb.WorkbenchError, match="do not fit the static cache, which holds 24"):
        wb.compare(decoder, static, provider="cpu", dims={"past_sequence_length": 24})


def test_the_same_tokens_up_to_the_last_position(static, tokens):
    assert wb.generate(static, PROMPTS, 20, attention_mask=MASK, provider="cpu").tokens.tolist() == tokens
    with pytest.raises(wb.WorkbenchError, match="max_length of 24"):
        wb.generate(static, PROMPTS, 21, attention_mask=MASK, provider="cpu")


@pytest.mark.gpu
def test_one_graph_serves_every_length(static, tokens):
    result = wb.generate(
        static, PROMPTS, 20, attention_mask=MASK, provider="cuda", provider_options={"use_tf32": 0}
    )
    assert (result.cuda_graph, result.tokens.tolist()) == (True, tokens)


@pytest.mark.gpu
def test_compare_times_with_a_graph_and_says_why_the_original_has_none(decoder, static):
    report = wb.compare(decoder, static, provider="cuda", seconds=0.2)
    assert report.accuracy.verdict == "pass"
    assert report.latency.after_graph_ms < report.latency.after_ms, str(report)
    assert "No CUDA graph before: it copies between host and device in each run." in report.notes
