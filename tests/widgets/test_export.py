import shlex
import zipfile
from pathlib import Path

import pytest

import workbench as wb
from tests.widgets.fakes import click, words
from workbench.cli import main


def test_it_reflects_the_controls_at_that_moment(ui):
    for count in (2, 5):
        ui.control("flash-decoding", "splits").value = count
        export = ui.export("tuned.onnx")
        assert wb.Recipe.load(export) == wb.Recipe.load(export.folder / "recipe.toml") == ui.recipe
        assert wb.Recipe.load(export).passes[0].splits == count


def test_only_the_very_result_that_passed_is_verified(ui, instant):
    assert not ui.export("tuned.onnx").verified
    ui.run().result(60)
    export = ui.export("tuned.onnx")
    assert export.verified
    assert {"latency.png", "errors.png", "comparison.json"} <= {file.name for file in export.folder.iterdir()}

    ui.control("flash-decoding", "splits").value = 2
    export = ui.export("tuned.onnx")
    assert not export.verified
    assert "Not verified" in (export.folder / "summary.txt").read_text()
    assert not [*export.folder.glob("*.png"), *export.folder.glob("*.json")]


def test_a_failure_is_told_even_after_a_pass_at_another_size(ui, instant):
    instant.verdict = "fail"
    ui.configure(dims={"length": 3})
    ui.run().result(60)
    assert ui.export("tuned.onnx").notes[0].startswith("Failed verification")
    instant.verdict = "pass"
    ui.configure(dims={"length": 4})
    ui.run().result(60)
    assert "failed another run, at length=3" in repr(ui.export("tuned.onnx"))


def test_a_caveat_goes_wherever_the_verdict_does(ui, instant):
    instant.caveat = "coarse"
    ui.run().result(60)
    assert "Passes with a caveat coarse" in words(ui.status.line)
    assert ui.export("tuned.onnx").notes[0].startswith("Verified (coarse): ")


def test_a_file_that_was_loaded_again_is_not_taken_for_verified(ui, layer, instant):
    ui.load(layer.save("layer.onnx"))
    ui.run().result(60)
    ui.load("layer.onnx")
    assert not ui.export("tuned.onnx").verified


def test_it_says_which_speed_the_user_gets(ui):
    assert "workbench.session" in repr(ui.export("split.onnx"))
    ui.control("flash-decoding").value = False
    assert "needs nothing else" in repr(ui.export("plain.onnx"))


@pytest.mark.parametrize(
    "recipe", [[], ["flash-decoding:splits=3", wb.GatherRewrite(skip='it\'s $(odd), "x"')]]
)
def test_both_scripts_make_the_same_file_again(layer, recipe, monkeypatch):
    proto = layer.to_proto()
    proto.graph.node[5].name = 'it\'s $(odd), "x"'
    ui = wb.Workbench(wb.load(proto).save("my 'model' $HOME.onnx"), dims={"length": 9})
    ui.recipe = recipe
    export = ui.export("out; x.onnx")
    wanted = export.path.read_bytes()

    export.path.unlink()
    asked = {}
    monkeypatch.setattr(wb, "compare", lambda *_, **settings: asked.update(settings), raising=False)
    exec((export.folder / "reproduce.py").read_text(), {})
    assert (export.path.read_bytes(), asked) == (wanted, {"dims": {"length": 9}})

    export.path.unlink()
    command = (export.folder / "reproduce.sh").read_text().split("\n", 3)[3]
    program, *arguments = shlex.split(command.replace("\\\n", ""))
    assert main([*arguments, "--no-verify"]) == 0
    assert (program, export.path.read_bytes()) == ("workbench", wanted)


def test_the_button_asks_before_it_replaces_a_file(ui):
    Path("tuned.onnx").write_text("mine")
    ui.exporter.path.value = "tuned.onnx"
    ui.exporter.save.click()
    ui.wait(60)
    ui.exporter.save.click()
    ui.wait(60)
    assert Path("tuned.onnx").read_text() == "mine"
    click(ui.exporter, ui.exporter.outcome, "replace")
    ui.wait(60)
    assert wb.Recipe.load("tuned.onnx") == ui.recipe


@pytest.mark.parametrize(("name", "cause"), [("", "Name the file"), ("hf://a/b/c.onnx", "on this machine")])
def test_a_bad_name_is_a_sentence(ui, name, cause):
    ui.exporter.path.value = name
    ui.exporter.save.click()
    ui.wait(60)
    assert cause in words(ui.exporter.outcome)
    assert not list(Path().glob("*-export"))


def test_the_button_never_replaces_the_open_model(ui, layer):
    ui.load(path := layer.save("mine.onnx"))
    ui.wait(60)
    kept, ui.exporter.path.value = path.read_bytes(), "mine.onnx"
    ui.exporter.save.click()
    ui.exporter.act("replace", str(path.absolute()))
    ui.wait(60)
    assert "is the open model" in words(ui.exporter.outcome)
    assert path.read_bytes() == kept


def test_a_folder_gets_a_file_and_a_failed_run_is_named(ui, instant):
    instant.verdict = "fail"
    ui.run().result(60)
    ui.exporter.path.value = "'outdir/'"
    ui.exporter.save.click()
    ui.wait(60)
    assert Path("outdir/layer-tuned.onnx").is_file()
    assert "failed verification" in words(ui.exporter.outcome)


def test_the_download_holds_the_model_and_its_folder(ui, monkeypatch):
    sent = []
    monkeypatch.setattr("workbench.widgets.panels.export.PART_BYTES", 1000)
    monkeypatch.setattr(ui.exporter.page, "send", lambda message, buffers=(): sent.extend(buffers))
    ui.exporter.download.click()
    ui.wait(60)
    assert len(sent) > 1
    Path("got.zip").write_bytes(b"".join(sent))
    zipfile.ZipFile("got.zip").extractall("got")
    assert wb.Recipe.load("got/layer-tuned.onnx") == wb.Recipe.load("got/layer-tuned-export/recipe.toml")
