"""Sweeps of options and sizes together, and how they are shown."""

import csv
import json

import numpy as np
import pytest

import workbench as wb
from tests.trials.models import QUICK, layer
from workbench.cli import main
from workbench.runtime import environment

pytestmark = pytest.mark.usefixtures("in_process")
BITS = "quantize:bits=4/8,block_size=32"


def test_options_by_sizes():
    result = wb.sweep(layer(), BITS, dims={"rows": np.array([5, 2, 5])}, tolerance=0.02, **QUICK)
    found = [(trial.dims["rows"], trial.accuracy.verdict) for trial in result.trials]
    assert found == [(5, "fail"), (5, "pass"), (2, "fail"), (2, "pass")]
    assert {sizes: part.best for sizes, part in result.by_size().items()} == {
        (5,): result.trials[1],
        (2,): result.trials[3],
    }
    assert repr(result).count("fastest") == 2
    assert "rows=5/2" in result._repr_html_()
    assert wb.Sweep.from_dict(json.loads(json.dumps(result.to_dict()))) == result

    (axes,) = result.plot().axes
    cells = {text.get_position(): text.get_text() for text in axes.texts if text.get_text()[0].isdigit()}
    assert {place for place, words in cells.items() if words.endswith("fail")} == {(0, 0), (1, 0)}
    assert [label.get_text() for label in axes.get_yticklabels()] == ["bits=4", "bits=8"]


def test_the_command_prints_csv_with_plain_numbers(tmp_path, capsys):
    command = [
        "sweep",
        str(layer().save(tmp_path / "m.onnx")),
        "--pass",
        BITS,
        "--dim",
        "rows=1/3",
        "--seconds",
        "0.001",
    ]
    assert main([*command, "--json"]) == 0
    trials = json.loads(capsys.readouterr().out)["trials"]
    assert main([*command, "--csv"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [(row["trial"], row["rows"], row["stored"]) for row in rows] == [
        (f"bits={bits}", size, "true") for size in "13" for bits in (4, 8)
    ]
    assert [float(row["after_ms"]) for row in rows] == pytest.approx(
        [t["latency_ms"] for t in trials], rel=1e-5
    )
    assert main([*command, "--dim", "rows=1/x"]) == 2
    assert "not 'x'" in capsys.readouterr().err


@pytest.mark.parametrize("dims", [{"rows": []}, {"rows": [1, -1]}, {"rows": "1/2"}, {"row": [1, 2]}, [1]])
def test_bad_sizes_are_refused_before_anything_is_measured(dims, measured):
    with pytest.raises(wb.WorkbenchError, match=r"row|dict"):
        wb.sweep(layer(), "cleanup", dims=dims, **QUICK)
    assert not measured


def test_each_fixed_size_is_compared_with_the_original_at_that_size():
    result = wb.sweep(layer(), "fix-dims:rows=2/3", **QUICK)
    assert [(t.dims, t.accuracy.verdict) for t in result.trials] == [({"rows": n}, "pass") for n in (2, 3)]


def test_a_combination_that_cannot_be_made_costs_only_its_cell():
    result = wb.sweep(layer(), "fix-dims:rows=2/3", dims={"rows": [2, 3]}, **QUICK)
    assert [trial.accuracy.verdict for trial in result.trials] == ["pass", "error", "error", "pass"]
    for told in (result.trials[1].accuracy.reason, repr(result), result._repr_html_()):
        assert "rows is 3 in the second model" in told
    with pytest.raises(wb.WorkbenchError, match="rows is 2 in the second model"):
        wb.sweep(layer(), "fix-dims:rows=2/3", dims={"rows": 4}, **QUICK)


def test_devices_are_kept_apart_and_laid_over_each_other(monkeypatch):
    def on(device, passes, **arguments):
        monkeypatch.setattr(environment, "_processor", lambda: device)
        return wb.sweep(layer(), passes, **QUICK, **arguments)

    (earlier,) = on("Card A", "quantize:bits=8,block_size=32").trials
    assert not on("Card B", BITS).elsewhere
    both = on("Card B", BITS, overlay=True)
    (other,) = both.elsewhere
    assert {trial.environment.device for trial in both.trials} == {"Card B"}
    assert [(t.environment.device, t.latency, t.stored) for t in other.trials] == [
        ("Card A", earlier.latency, True)
    ]
    assert [row["device"] for row in csv.DictReader(both.to_csv().splitlines())] == [
        "Card B",
        "Card B",
        "Card A",
    ]
    assert "Card A" in repr(both)
    lines = {line.get_label(): line.get_xdata() for line in both.plot().axes[0].lines}
    (of_a,) = (speedups for label, speedups in lines.items() if "Card A" in label)
    np.testing.assert_equal(of_a, [np.nan, earlier.latency.speedup])
