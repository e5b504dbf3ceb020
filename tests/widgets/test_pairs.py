"""An encoder and its decoder in the widget."""

import zipfile

import pytest

import workbench as wb
from tests.folders.folders import words
from tests.folders.pairs import SOURCE, pair_folder
from tests.helpers import parse
from workbench.reports.export_folder import ExportDraft

ENCODER = "encoder_model.onnx"


@pytest.fixture
def folder(tmp_path):
    return pair_folder(tmp_path / "pair")


@pytest.fixture
def pair(ui, folder):
    ui.picker.address.value = str(folder)
    ui.picker._typed()
    ui.wait(60)
    ui.configure(provider="cpu", dims={"past_sequence_length": 9})
    ui.recipe = ["llm-decode:max_length=24"]
    ui.wait(60)
    return ui


def test_a_run_verifies_both_graphs_and_the_export_is_a_folder(pair, folder, tmp_path):
    assert pair.exporter.path.value == "pair-tuned"
    assert ENCODER in pair.changes.table.value
    assert pair.run().result().other_graphs[ENCODER].accuracy.verdict == "pass"
    export = pair.export("out")
    assert export.verified
    assert (export.path / "summary.txt").read_text().count("Accuracy: pass") == 2
    saved = wb.load(export.path)
    assert (saved.interface.cache.static_length, bool(saved.companion("tokenizer.json"))) == (24, True)
    assert pair.export("out").path == export.path
    assert pair.export(tmp_path).path == tmp_path / "pair-tuned"
    for place, why in (("out.onnx", "several graphs"), (folder, "holds the original")):
        with pytest.raises(wb.WorkbenchError, match=why):
            pair.export(place)
    assert not (tmp_path / "pair-export").exists()

    pair.recipe = [*pair.recipe.passes[:-1], f"compile:skip={ENCODER}"]
    assert not pair.export("other").verified


def test_the_download_holds_the_folder(folder, tmp_path):
    archive = ExportDraft(wb.load(folder), {}).archive("v1.5", tmp_path)
    with zipfile.ZipFile(archive) as zipped:
        assert {f"v1.5/{ENCODER}", "v1.5-export/reproduce.py"} <= set(zipped.namelist())


def test_the_prompt_goes_to_the_encoder(pair, folder, monkeypatch):
    monkeypatch.setattr("workbench.widgets.panels.generation.time_contexts", lambda *_: None)
    monkeypatch.setattr("workbench.widgets.panels.generation.NEW_TOKENS", 10)
    pair.generation.prompt.value = words(SOURCE)
    want = wb.generate(folder, words(SOURCE), 10, provider="cpu").text
    assert pair.generation.generate().result().texts == (f" {want}",) * 2


def test_an_encoder_of_sound_asks_for_a_file(ui, folder):
    parse("g (float[b, 4, 8] input_features) => (float[b, 4, 8] y) { y = Neg(input_features) }").save(
        folder / ENCODER
    )
    ui.load(folder)
    ui.wait(60)
    assert "wb-hidden" in ui.generation.prompt._dom_classes
    with pytest.raises(wb.WorkbenchError, match="Name an audio file"):
        ui.generation.generate().result()


def test_the_examples_can_be_a_folder_of_clips(ui, tmp_path):
    (tmp_path / "clips").mkdir()
    ui.setup.examples.value = "clips"
    assert ui._state.setup.examples == str(tmp_path / "clips")
