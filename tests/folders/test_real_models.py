"""From a model's name on the hub to text, in our loop and in the runtimes that users have."""

import subprocess

import pytest

import workbench as wb
from workbench.jobs.folder.runtimes import RUNTIMES
from workbench.jobs.folder.trying import try_in

pytestmark = [pytest.mark.slow, pytest.mark.hub, pytest.mark.exports]


@pytest.fixture(autouse=True)
def _own_exports(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "cache"))


@pytest.mark.runtimes
def test_smollm2_runs_in_genai_and_in_optimum(tmp_path):
    texts = []
    for at, runtime in enumerate(("genai", "optimum")):
        source = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
        result = wb.optimize(source, tmp_path / runtime, "llm-decode", target=runtime, provider="cpu")
        assert result.runtimes[at].verdict == "pass", result
        assert "tokenizer" not in result.runtimes[at].reason
        texts.append(result.runtimes[at].text)
    assert texts[0] == texts[1]
    answer = wb.generate(tmp_path / "genai", "What is the capital of France?", chat=True, provider="cpu")
    assert answer.text == "The capital of France is Paris."


def same_text_after_llm_decode(name, **prompt):
    model = wb.load(name)
    tuned = model.apply("llm-decode")
    assert tuned.interface.cache.static_length
    before, after = (wb.generate(one, **prompt).text for one in (model, tuned))
    assert before == after
    return after


@pytest.mark.runtimes
def test_whisper_transcribes_and_runs_in_optimum(tmp_path):
    subprocess.run(
        ["espeak-ng", "-s", "140", "-w", tmp_path / "said.wav", "We are going to the park."], check=True
    )
    assert "going to the park" in same_text_after_llm_decode(
        "hf://openai/whisper-tiny", audio=tmp_path / "said.wav"
    )
    result = wb.optimize("hf://openai/whisper-tiny", tmp_path / "out", [], target="optimum", verify=False)
    outcome = try_in(RUNTIMES["optimum"], wb.load(result.saved), wb.Progress())
    assert (outcome.verdict, bool(outcome.text)) == ("pass", True), outcome


@pytest.mark.runtimes
def test_t5_translates_and_runs_in_optimum(tmp_path):
    prompt = "translate English to German: The house is wonderful."
    assert same_text_after_llm_decode("hf://google-t5/t5-small", prompt=prompt) == "Das Haus ist wunderbar."
    result = wb.optimize(
        "hf://google-t5/t5-small", tmp_path / "out", "cleanup", target="optimum", provider="cpu"
    )
    assert (result.runtimes[1].verdict, bool(result.runtimes[1].text)) == ("pass", True), result
    assert "tokenizer" not in result.runtimes[1].reason
