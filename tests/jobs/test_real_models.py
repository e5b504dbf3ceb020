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
def test_smollm2_says_the_same_32_tokens(tmp_path):
    from transformers import AutoTokenizer

    wb.export("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path)
    model = wb.load(tmp_path / "model.onnx")
    tuned = model.apply("flash-decoding:splits=4")
    assert len(tuned.steps[0].rewritten) == 30
    prompt = AutoTokenizer.from_pretrained(tmp_path)("A short history of the printing press:")["input_ids"]
    before, after = (wb.generate(one, prompt, max_new_tokens=32).tokens for one in (model, tuned))
    assert len(set(before[0])) > 10
    np.testing.assert_array_equal(after, before)
