"""Real searches through the command, and the widget on a simulated one."""

import json
import re

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.tune import simulation
from tests.tune.test_search import by_precision, loss
from tests.widgets.fakes import click, words
from workbench.cli import main


def command(capsys, *arguments):
    status = main(["tune", *map(str, arguments), "--provider", "cpu"])
    return status, capsys.readouterr().out


def test_the_command_repairs_a_layer_that_does_not_load_and_saves_what_it_verified(tmp_path, capsys):
    """No timing decides here, so a loaded machine cannot change the outcome."""
    random = np.random.default_rng(0)
    model = parse(
        """g (float[rows,32] x) => (float[rows,4] y) {
            y = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=32>(x, weights, scales, points)
        }""",
        weights=random.integers(0, 256, (4, 1, 16), np.uint8),
        scales=random.random(4, np.float32),
        points=np.array([3, 5, 7, 9], np.int32),
    )
    source, saved = model.save(tmp_path / "in.onnx"), tmp_path / "out.onnx"
    shapes = ["--shape", "rows=1", "--shape", "rows=3", "--pass", "zero-point:dtype=uint8/int8"]
    status, out = command(capsys, source, "-o", saved, *shapes, "--time-budget", 300, "--json")
    result = json.loads(out)
    best = result["best"]
    assert (status, result["output"], result["shapes"]) == (0, str(saved), [{"rows": 1}, {"rows": 3}])
    assert best["passes"][0].startswith("zero-point")
    assert best["accuracy"]["verdict"] == "pass"
    assert best["latency_ms"] > 0
    assert any("no rival. The model does not run on this provider" in note for note in result["notes"])
    assert all({"passes", "latency_ms", "accuracy"} <= trial.keys() for trial in result["trials"])
    assert list(map(str, wb.Recipe.load(saved).passes)) == best["passes"]
    assert wb.session(saved, "cpu").run(None, {"x": np.ones((2, 32), np.float32)})[0].shape == (2, 4)


def test_with_nothing_to_gain_the_model_is_saved_as_it_is(tmp_path, capsys):
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    saved, plot = tmp_path / "out.onnx", tmp_path / "front.png"
    status, out = command(capsys, model.save(tmp_path / "in.onnx"), "-o", saved, "--plot", plot)
    assert (status, plot.exists()) == (0, True)
    assert "the recipe is empty" in out
    assert wb.load(saved).fingerprint == model.fingerprint


def test_a_save_that_fails_still_tells_the_recipe(monkeypatch, tmp_path):
    def simulated(track, watcher):
        (tmp_path / "out.onnx").mkdir()
        return simulation.search(simulation.attention(), simulation.Machine(by_precision))

    monkeypatch.setattr("workbench.jobs.tune.run_search", simulated)
    with pytest.raises(wb.WorkbenchError, match=r"Cannot write .* The best recipe is flash-decoding"):
        wb.tune(simulation.attention(), tmp_path / "out.onnx")


def test_what_could_not_be_verified_in_time_is_not_saved(tmp_path, capsys):
    status, out = command(capsys, "sample:attention", "-o", tmp_path / "out.onnx", "--time-budget", 0.01)
    assert (status, list(tmp_path.glob("out*"))) == (1, [])
    assert "The time ran out" in out


def test_the_tab_fills_in_and_a_point_sets_the_controls(monkeypatch, tmp_path):
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path))
    ui, so_far = wb.Workbench(simulation.block()), []
    panel = ui.tuning

    def simulated(model, *, tolerance, watcher, **_):
        def watch(result):
            if result.best.latency_ms and not so_far:
                watcher(result)
                so_far.append(words(panel.answers))

        machine = simulation.Machine(by_precision, loss)
        return simulation.search(simulation.block(), machine, tolerance=tolerance, watcher=watch)

    monkeypatch.setattr("workbench.widgets.panels.tuning.tune", simulated)
    panel.tolerance.value = "a little"
    with pytest.raises(wb.WorkbenchError, match="must be a number"):
        panel.tune().result()
    panel.tolerance.value, before = "0.025", ui.recipe
    result = panel.tune().result()
    assert "The best so far" in so_far[0]
    assert ui.recipe == before
    places = re.findall(r"left:([\d.]+)%;top:([\d.]+)%", panel.answers.value)
    assert len(places) > len(result.trials)
    assert all(0 < float(percent) < 100 for place in places for percent in place)

    click(panel, panel.answers, "use", list(result.best.passes))
    ui.wait(60)
    assert ui.recipe == result.recipe
    assert ui.control("quantize", "bits").value == 4
    assert "In use" in words(panel.answers)
    assert "wb-stale" not in panel._dom_classes
    ui.configure(dims={"length": 9})
    assert "wb-stale" in panel._dom_classes
    ui.wait(60)


@pytest.mark.gpu
def test_on_a_gpu_the_result_holds_when_measured_afresh():
    result = wb.tune("sample:attention", provider="cuda")
    again = wb.compare("sample:attention", result.model, provider="cuda")
    assert (again.accuracy.verdict, again.latency.verdict, again.latency.fused) == ("pass", "faster", True)
    assert [text.partition(":")[0] for text in result.best.passes][:1] == ["flash-decoding"]
