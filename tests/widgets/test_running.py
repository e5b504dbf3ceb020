import gc
import re
import subprocess
import sys
import threading
import weakref

import pytest

import workbench as wb
from tests.widgets.fakes import click, comparison, words
from workbench.measure.results import Sweep
from workbench.recipes import expand_sweep
from workbench.widgets.state import shared


def is_stale(ui):
    ui.wait(60)
    stale = "wb-stale" in ui.results._dom_classes
    assert ("Stale" in words(ui.status.line)) == stale
    return stale


def test_a_real_run_gives_the_comparison_and_its_plots(ui, monkeypatch):
    monkeypatch.setattr("workbench.jobs.split_curve.COUNTS", (1, 2))
    ui.configure(provider="CPU", dims={"length": 33}, curve=True)
    ui.control("flash-decoding", "splits").value = 3
    report = ui.run().result(300)
    ui.wait(120)
    assert (report.accuracy.verdict, report.provider, report.dims) == ("pass", "cpu", {"length": 33})
    assert report.passes[0] == str(wb.FlashDecoding(splits=3))
    for plot in ("latency", "errors", "splits"):
        assert f'data-plot="{plot}"' in ui.results.figures.value
    assert "on the CPU" in words(ui.status.line)


def test_a_recording_is_labelled_and_follows_the_controls():
    ui = wb.Workbench("sample:attention")
    ui.wait(60)
    assert "Recorded on NVIDIA" in words(ui.status.line)
    assert re.findall(r'data-plot="(.*?)"', ui.results.figures.value) == [
        "recorded-latency",
        "recorded-splits",
    ]
    ui.control("flash-decoding", "splits").value = 7  # which was never recorded
    ui.wait(60)
    assert "Recorded" not in words(ui.status.line)
    assert re.findall(r'data-plot="(.*?)"', ui.results.figures.value) == ["recorded-splits"]


def test_cancel_stops_a_real_run(ui):
    running = ui.run()
    ui.cancel()
    with pytest.raises(wb.Cancelled):
        running.result(60)
    assert "Cancelled." in words(ui.status.line)
    assert not ui.history.runs


def test_a_script_may_end_in_the_middle_of_a_run():
    code = "import workbench as wb; ui = wb.Workbench('sample:detector'); ui.model; ui.run()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_result_goes_stale_and_undo_makes_it_fresh(ui, instant):
    ui.run().result(60)
    assert not is_stale(ui)
    ui.control("flash-decoding", "splits").value = 2
    assert is_stale(ui)
    ui.undo()
    assert not is_stale(ui)
    ui.setup.dimensions["length"].value = 5
    assert is_stale(ui)
    assert ui.run().result(60).dims == {"length": 5}


def test_a_run_measures_the_controls_as_they_were_when_it_began(ui, instant):
    instant.gate.clear()
    running = ui.run()
    ui.control("gather-rewrite").value = False
    instant.gate.set()
    assert "gather-rewrite" in running.result(60).passes
    assert is_stale(ui)


def test_a_slow_older_run_never_overwrites_a_newer(ui, instant):
    held = instant.gate = threading.Event()
    older = ui.run()
    assert instant.entered.wait(60)
    instant.gate, instant.after_ms = threading.Event(), 0.5
    instant.gate.set()
    ui.run().result(60)
    instant.after_ms = 8.0
    held.set()
    with pytest.raises(wb.Cancelled):
        older.result(60)
    ui.wait(60)
    assert "4.00× faster" in words(ui.status.line)
    assert "Cancelled" not in words(ui.status.line)
    assert len(ui.history.runs) == 1


def test_loading_blocks_nobody_and_a_slow_older_load_is_dropped(ui, monkeypatch):
    held = threading.Event()

    def load(source, progress):
        assert source != "sample:attention" or held.wait(60)
        return wb.load(source)

    monkeypatch.setattr(shared, "load", load)
    ui.load("sample:attention")
    assert "Loading sample:attention" in words(ui.status.line)
    ui.load("sample:detector")
    assert ui.model.name == "detector"
    held.set()
    ui.wait(60)
    assert ui.model.name == "detector"


def test_a_failed_load_keeps_the_model_and_its_settings(ui, layer, tmp_path):
    ui.recipe = ["gather-rewrite:skip=odds"]
    (tmp_path / "<b>.onnx").write_text("not a model")
    ui.load(tmp_path / "<b>.onnx")
    ui.wait(60)
    assert "&lt;b&gt;.onnx is not an ONNX model" in ui.status.line.value
    assert ui.model.original is layer
    assert ui.model.steps[0].applied.skip == ("odds",)


def test_with_no_model_each_call_raises_the_cause():
    ui = wb.Workbench("missing.onnx")
    for call in (lambda: ui.model, lambda: ui.run().result(60), lambda: ui.export("out.onnx")):
        with pytest.raises(wb.WorkbenchError, match=r"missing\.onnx"):
            call()
    ui.wait(60)
    assert "missing.onnx" in words(ui.status.line)


def test_another_model_forgets_the_names_of_this_one(ui, instant):
    ui.recipe = ["gather-rewrite:skip=odds"]
    ui.configure(dims={"length": 5})
    ui.run().result(60)
    click(ui.picker, ui.picker.offers, "open", "sample:detector")
    assert ui.run().result(60).dims == {}
    assert ui.model.steps[0].text == "gather-rewrite"


def test_the_curve_is_timed_once_for_all_positions_of_the_slider(ui, instant, monkeypatch):
    sweeps = []

    def sweep(model, passes, **_):
        sweeps.append(passes)
        return Sweep(tuple(comparison(model.apply(*recipe)) for recipe in expand_sweep(passes)))

    monkeypatch.setattr("workbench.jobs.split_curve.sweep", sweep)
    ui.configure(curve=True)
    for count in (2, 4):
        ui.recipe = [f"flash-decoding:splits={count}", "gather-rewrite"]
        ui.run().result(60)
    (swept,) = sweeps
    assert expand_sweep(swept) == [
        (wb.FlashDecoding(splits=n), wb.GatherRewrite()) for n in (1, 2, 4, 8, 16, 32, 64, "auto")
    ]
    ui.control("flash-decoding", "splits").value = 7  # only the new point is timed
    ui.run().result(60)
    assert expand_sweep(sweeps[1]) == [(wb.FlashDecoding(splits=7), wb.GatherRewrite())]
    ui.control("gather-rewrite").value = False
    ui.run().result(60)
    assert len(sweeps) == 3


def test_a_closed_widget_lets_go_of_its_model(layer):
    model = wb.load(layer.to_proto())
    ui, alive = wb.Workbench(model), weakref.ref(model)
    ui.control("quantize", "bits")
    ui.wait(60)
    ui.close()
    del ui, model
    gc.collect()
    assert alive() is None


def test_the_picker_lists_models_and_opens_what_is_typed(ui, layer, tmp_path):
    layer.save(tmp_path / "models" / "<i>.onnx")
    ui.picker.browse(tmp_path)
    click(ui.picker.browser, ui.picker.browser.files, "enter", str(tmp_path / "models"))
    assert "&lt;i&gt;.onnx" in ui.picker.browser.files.value
    ui.picker.address.value = '"<i>.onnx"'
    ui.picker.address._handle_custom_msg({"event": "submit"}, [])
    assert ui.model.origin.path == tmp_path / "models" / "<i>.onnx"
