"""The rules that hold in every panel: for results, for actions, for the state and for files."""

import json
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import click, words
from workbench.widgets.toolkit.paths import located

LOG = "Failed to compile Op [softmax/Exp]. (optype: [Exp])"


def is_stale(panel):
    return "wb-stale" in panel._dom_classes


def scaled(factor):
    return parse("g (float[n,300] x) => (float[n,300] y) { y = Mul(x, w) }", w=np.full(300, factor, "f"))


def test_a_result_names_its_file_and_is_stale_once_that_is_written_again(ui):
    Path("atc.log").write_text(LOG)
    ui.atc_log.pasted.value = '"atc.log"'
    assert ui.atc_log.explain().result(60).nodes == ["softmax"]
    assert f"Made from layer · {Path('atc.log').absolute()}" in words(ui.atc_log.origin)
    Path("atc.log").write_text(LOG * 2)
    ui.act("look")
    assert "Stale: the log changed" in words(ui.atc_log.origin)


@pytest.mark.parametrize(("given", "cause"), [("", "No log was given"), ("'my logs/gone'", "No such file")])
def test_a_failure_is_an_error_and_clears_the_old_result(ui, given, cause):
    ui.atc_log.pasted.value = LOG
    ui.atc_log.explain().result(60)
    ui.atc_log.pasted.value = given
    with pytest.raises(wb.WorkbenchError, match=cause):
        ui.atc_log.explain().result(60)
    assert 'role="alert"' in ui.atc_log.activity.value
    assert (ui.atc_log.result, ui.atc_log.answers.value, ui.graph.colour_by.value) == (None, "", "changes")


def test_a_colouring_lasts_as_long_as_its_result_and_a_log_needs_no_passes(ui):
    ui.recipe = ["fix-dims:nothing=1"]
    ui.atc_log.pasted.value = LOG
    ui.atc_log.explain().result(60)
    ui.recipe = ["gather-rewrite"]
    ui.wait(60)
    assert ui.graph.colour_by.value == "failed in ATC"
    ui.load("sample:detector")
    ui.wait(60)
    assert (is_stale(ui.atc_log), ui.graph.colour_by.value) == (True, "changes")


def test_a_stale_result_cannot_act_and_a_mend_keeps_the_other_cards(ui):
    ui.control("gather-rewrite").value = False
    ui.check.target.value = "cann"
    ui.check.check().result(60)
    with ui._state.lock:  # both clicks come before the new check ends
        for _ in range(2):
            ui.check.act("mend", "fix-dims:length=4")
    ui.wait(60)
    listed = [(entry.key, entry.on) for entry in ui._state.pass_list.entries if entry.listed]
    assert listed == [
        ("flash-decoding", True),
        ("gather-rewrite", False),
        ("zero-point", True),
        ("fix-dims", True),
    ]
    assert "CANN (Ascend)" in words(ui.check.origin)


def test_a_mend_changes_only_the_options_that_it_names(ui):
    ui.control("flash-decoding", "splits").value = 4
    ui.check.mend("flash-decoding:inline=true").result(60)
    assert ui.recipe.passes[0] == wb.FlashDecoding(splits=4, inline=True)


def test_a_run_that_fails_leaves_no_verdict_looking_current(ui, instant, monkeypatch):
    ui.run().result(60)

    def refuse(*_, **__):
        raise wb.RunError("The card is gone.")

    monkeypatch.setattr("workbench.widgets.state.runs.compare", refuse)
    assert ui.run().exception(60)
    assert "The card is gone." in words(ui.status.line)
    assert "Stale" in words(ui.status.line)


@pytest.mark.parametrize(
    ("typed", "cause"), [("4k", "whole number, not '4k'"), ("0", "1 or more"), ("-3", "-3")]
)
def test_an_invalid_size_stays_in_its_field_and_blocks_a_run(ui, instant, typed, cause):
    ui.run().result(60)
    field = ui.setup.dimensions["length"]
    field.value = typed
    ui.control("gather-rewrite").value = False
    ui.undo()
    for start in (ui.run, ui.profile.profile):
        with pytest.raises(wb.WorkbenchError, match=f"length must be.*{cause}"):
            start().result(60)
    ui.wait(60)
    assert (field.value, len(ui.history.runs)) == (typed, 1)
    assert "Stale" in words(ui.status.line)
    field.value = "4,096"
    assert ui.run().result(60).dims == {"length": 4096}
    assert 'role="alert"' not in ui.status.line.value


def test_an_invalid_option_blocks_an_export_until_its_pass_is_off(ui):
    slider = ui.control("flash-decoding", "splits")
    (line,) = (
        line
        for line in ui.passes._cards["flash-decoding"].box.children
        if slider in getattr(line, "children", ())
    )
    line.children[1].value = "0"
    with pytest.raises(wb.WorkbenchError, match="splits must be"):
        ui.export("tuned.onnx")
    ui.control("flash-decoding").value = False
    assert ui.export("tuned.onnx").path.exists()


def test_a_typo_stops_nothing_and_another_model_stops_only_what_used_the_last(ui, instant, monkeypatch):
    gate = threading.Event()

    def suite(*_, progress, **__):
        assert gate.wait(60)
        progress.raise_if_cancelled()
        raise wb.WorkbenchError("It went on to its end.")

    monkeypatch.setattr("workbench.widgets.panels.suite.suite", suite)
    ui.suite.file.value = "s.toml"
    instant.gate.clear()
    running, going = ui.run(), ui.suite.run()
    assert ui._state.load("typo.onnx").exception(60)
    instant.gate.set()
    assert running.result(60).accuracy.verdict == "pass"

    instant.gate.clear()
    running = ui.run()
    ui._state.load("sample:detector").result(60)
    gate.set()
    instant.gate.set()
    assert isinstance(running.exception(60), wb.Cancelled)
    assert "went on" in str(going.exception(60))


def test_a_pass_that_does_not_fit_the_next_model_is_switched_off(ui):
    ui.recipe = ["fix-dims:length=4", "gather-rewrite"]
    ui.load("sample:detector")
    assert [step.name for step in ui.model.steps] == ["gather-rewrite"]
    ui.wait(60)
    assert "fix-dims is switched off for this model. Unknown dimension" in words(ui.status.line)
    ui.control("fix-dims").value = True
    with pytest.raises(wb.WorkbenchError, match="Unknown dimension"):
        ui.export("tuned.onnx")


def test_restore_brings_back_the_cards_the_settings_the_roles_and_the_plots(ui, layer, instant):
    ui.load(layer.save("layer.onnx"))
    ui.wait(60)
    ui.roles.correct("length", "batch")
    ui.control("gather-rewrite").value = False
    ui.configure(dims={"length": 5})
    ui.run().result(60)

    later = wb.Workbench("sample:detector")
    later.wait(60)
    assert "length=5" in words(later.history.table)
    later.history.restore(later.history.runs[0].id).result(60)
    later.wait(60)
    assert (later._state.pass_list, later._state.setup) == (ui._state.pass_list, ui._state.setup)
    assert later.model.interface.corrections.dimensions == {"length": "batch"}
    assert 'data-plot="latency"' in later.results.figures.value
    assert not is_stale(later.results)
    export = later.export("tuned.onnx")
    assert not export.verified  # this widget has not run it
    assert "--role length=batch" in (export.folder / "reproduce.sh").read_text()


def test_restore_changes_nothing_where_the_file_is_gone_or_holds_other_weights(ui, layer, instant):
    ui.load(scaled(1).save("net.onnx"))
    ui.recipe = ["cleanup"]
    ui.configure(dims={"n": 5})
    ui.run().result(60)
    ui.load(layer)
    ui.recipe = []
    ui.wait(60)
    for change, cause in ((Path.unlink, "No such file"), (scaled(2).save, "has changed since this run")):
        change(Path("net.onnx"))
        click(ui.history, ui.history.table, "restore")
        ui.wait(60)
        assert cause in words(ui.history.outcome)
        assert (ui.model, ui._state.setup.dims) == (layer, {})
    click(ui.history, ui.history.outcome, "restore")
    ui.wait(60)
    assert (ui.model.name, len(ui.model.steps), ui._runs.results) == ("net", 1, ())


def test_a_run_that_an_earlier_release_stored_is_restored(ui, instant, tmp_path):
    ui.recipe = ["gather-rewrite"]
    ui.run().result(60)
    (file,) = (tmp_path / "history").glob("*.json")
    file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "details"}))
    ui.recipe = []
    ui.history.refresh()
    ui.wait(60)
    ui.history.restore(file.stem).result(60)
    assert ui.recipe == wb.Recipe(["gather-rewrite"])


def test_a_forgotten_run_comes_back(ui, instant):
    ui.run().result(60)
    ui.wait(60)
    runs = ui.history.runs
    click(ui.history, ui.history.table, "forget")
    ui.wait(60)
    assert not ui.history.runs
    click(ui.history, ui.history.outcome, "bring_back")
    ui.wait(60)
    assert ui.history.runs == runs


def test_only_the_same_call_of_the_same_cell_gets_its_widget_back(layer, monkeypatch):
    def run_cell(execution, code="wb.Workbench(path)"):
        request = {"header": {"msg_id": execution}, "metadata": {"cellId": "a"}, "content": {"code": code}}
        shell = SimpleNamespace(kernel=SimpleNamespace(get_parent=lambda: request))
        monkeypatch.setattr("workbench.widgets.state.cells.get_ipython", lambda: shell)
        made = wb.Workbench("layer.onnx")
        made.wait(60)
        return made

    layer.save("layer.onnx")
    first = run_cell("1")
    assert run_cell("2") is first
    assert run_cell("2") is not first  # the cell's second widget
    assert run_cell("3", "edited") is not first
    layer.apply("gather-rewrite").save("layer.onnx")
    assert run_cell("4") is not first


@pytest.mark.parametrize(
    ("typed", "place"),
    [
        (' "my data.csv" ', "{start}/my data.csv"),
        ("'out/'", "{start}/out/"),
        ("it's.txt", "{start}/it's.txt"),
        ("/data/x.npz", "/data/x.npz"),
        ('"https://huggingface.co/a/b/blob/main/m.onnx"', "https://huggingface.co/a/b/blob/main/m.onnx"),
        ('""', ""),
    ],
)
def test_a_path_starts_where_the_lab_was_started(typed, place, tmp_path, monkeypatch):
    Path("workbench-notebooks").mkdir()
    monkeypatch.chdir("workbench-notebooks")
    assert located(typed) == place.format(start=tmp_path)


def test_the_first_screen_has_the_speed_of_a_cuda_graph_and_says_how_to_get_it():
    ui = wb.Workbench("sample:decoder")
    ui.wait(60)
    latency = ui.status._recording.latency
    assert f"{latency.before_graph_ms / latency.after_graph_ms:.2f}× faster as a CUDA graph" in words(
        ui.status.line
    )
    assert "wb.GraphSession(path)" in words(ui.status.line)
    assert "lessons" in words(ui.status.line)
