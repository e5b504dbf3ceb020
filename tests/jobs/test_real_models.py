import json

import numpy as np
import pytest

import workbench as wb
from workbench.cli import main

pytestmark = pytest.mark.hub


def test_minilm_from_the_hub(tmp_path, capsys):
    passes = ["--pass", "flash-decoding:splits=4", "--pass", "gather-rewrite"]
    model = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
    assert main(["optimize", model, "-o", str(tmp_path / "out.onnx"), *passes, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (len(result["steps"][0]["rewritten"]), result["accuracy"]["verdict"]) == (6, "pass")


@pytest.mark.exports
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layers"), [("distilbert/distilgpt2", 6), ("HuggingFaceTB/SmolLM2-135M-Instruct", 30)]
)
def test_a_decoder_says_the_same_after_flash_decoding_and_after_the_preset(tmp_path, name, layers):
    from transformers import AutoTokenizer

    wb.export(name, tmp_path)
    model = wb.load(tmp_path / "model.onnx")
    split = model.apply("flash-decoding:splits=4")
    assert len(split.steps[0].rewritten) == layers
    tokenizer = AutoTokenizer.from_pretrained(tmp_path, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(["A short history of the printing press begins in", "Rivers"], padding=True)
    want = wb.generate(model, max_new_tokens=64, **batch).tokens
    assert len(set(want[0])) > 10
    np.testing.assert_array_equal(wb.generate(split, batch["input_ids"][0], 32).tokens, want[:1, :32])
    static = model.apply(wb.Recipe.load("llm-decode:max_length=128"))
    np.testing.assert_array_equal(wb.generate(static, max_new_tokens=64, **batch).tokens, want)
