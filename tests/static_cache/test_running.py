"""Measuring and generating across the two contracts."""

import pytest

import workbench as wb
from tests.helpers import parse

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
def test_compare_times_with_a_graph(decoder, static):
    report = wb.compare(decoder, static, provider="cuda", seconds=0.2)
    assert report.accuracy.verdict == "pass"
    assert report.latency.after_graph_ms < report.latency.after_ms, str(report)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("d = Det(h30)  y = Mul(h30, d)", "copies between host and device"),
        ("y = GatherND(h30, i)", "GatherND"),
    ],
)
def test_compare_says_why_there_is_no_graph(last, cause):
    chain = " ".join(f"h{n + 1} = Sin(h{n})" for n in range(30))
    model = parse(f"g (float[2, 2] h0) => (float[2, 2] y) {{ {chain} {last} }}", i=[[1], [0]])
    report = wb.compare(model, model, provider="cuda", seconds=0.1)
    assert report.latency.after_graph_ms is None
    assert any(note.startswith("No CUDA graph after") and cause in note for note in report.notes), (
        report.notes
    )


@pytest.mark.gpu
@pytest.mark.exports
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_an_export_gives_the_same_tokens_from_one_graph(tmp_path, name):
    import torch
    import transformers

    sizes = {"vocab_size": 1000, "hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    extra = {"num_key_value_heads": 2, "intermediate_size": 256} if name == "llama" else {}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, initializer_range=0.2, **sizes, **extra)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "checkpoint")
    wb.export(tmp_path / "checkpoint", tmp_path)
    model = wb.load(tmp_path / "model.onnx")
    static = model.apply(wb.Recipe.load("llm-decode:max_length=100"))
    want = wb.generate(model, PROMPTS, 64, attention_mask=MASK, provider="cpu")
    got = wb.generate(
        static, PROMPTS, 64, attention_mask=MASK, provider="cuda", provider_options={"use_tf32": 0}
    )
    assert (got.cuda_graph, got.tokens.tolist()) == (True, want.tokens.tolist())
