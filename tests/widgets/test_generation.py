import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import workbench as wb
from workbench.graph.writing import weight_bytes


@pytest.mark.slow
def test_both_texts_and_the_curve_over_its_floor(tmp_path):
    words = {f"<b>{number}": number for number in range(1024)}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="<b>0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    ui = wb.Workbench(wb.load("sample:decoder").save(tmp_path / "onnx" / "model.onnx"), provider="cpu")
    ui.recipe = wb.Recipe.load("llm-decode:max_length=200")
    ui.generation.prompt.value = "<b>5 <b>900"
    result = ui.generation.generate().result()

    want = wb.generate("sample:decoder", [5, 900], provider="cpu").tokens[0]
    assert result.texts == (" ".join(f"<b>{token}" for token in want),) * 2
    assert "The same 32 tokens." in ui.generation.answers.value
    assert "<b>5" not in ui.generation.answers.value
    short, long = result.curve.points
    assert (short.length, long.length) == (128, 200)
    layers, per_token = weight_bytes(ui.model.ir) - 1024 * 512 * 4, 2 * 2 * 2 * 64 * 4
    assert long.floor_ms / 1e3 * result.curve.bytes_per_second == pytest.approx(
        layers + 199 * per_token, rel=1e-3
    )

    assert "wb-stale" not in ui.generation._dom_classes
    ui.control("fuse").value = False
    ui.wait(60)
    assert "wb-stale" in ui.generation._dom_classes


def test_text_for_a_model_with_no_tokenizer_is_refused_in_a_sentence():
    ui = wb.Workbench("sample:decoder")
    ui.generation.prompt.value = "hello"
    with pytest.raises(wb.WorkbenchError, match="write the prompt as token ids"):
        ui.generation.generate().result()
    ui.wait(60)
