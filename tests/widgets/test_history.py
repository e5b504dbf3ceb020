import json

import pytest

import workbench as wb
from tests.widgets.fakes import click, comparison, words
from workbench.jobs.history import History, contrast


def test_runs_come_back_whole_and_newest_first(layer, tmp_path):
    tuned = layer.apply("gather-rewrite")
    added = [History(tmp_path).add(tuned, comparison(tuned, after_ms=ms)) for ms in (1.0, 2.0, 3.0)]
    assert History(tmp_path).runs() == added[::-1]
    History(tmp_path).remove(added[2])
    assert History(tmp_path).runs(limit=1) == [added[1]]


def test_damaged_and_newer_files_are_passed_over_and_kept(layer, tmp_path):
    run = History(tmp_path).add(layer, comparison(layer))
    stored = (tmp_path / f"{run.id}.json").read_text()
    others = {"cut": stored[:50], "list": "[]", "newer": json.dumps({**json.loads(stored), "version": 2})}
    for name, content in others.items():
        (tmp_path / f"{name}.json").write_text(content)
    assert History(tmp_path).runs() == [run]
    assert len(list(tmp_path.glob("*.json"))) == 4


@pytest.mark.parametrize(
    ("newer", "said"),
    [
        ({"after_ms": 0.5}, "The newer run is 2.00× faster."),
        ({"after_ms": 3.0}, "The newer run is 3.00× slower."),
        ({"after_ms": 1.01}, "are the same"),
        ({"after_ms": 0.5, "device": "Another", "dims": {"n": 2}}, "but the sizes and the devices differ"),
    ],
)
def test_two_runs_are_contrasted_with_care(layer, tmp_path, newer, said):
    runs = [History(tmp_path).add(layer, comparison(layer, **given)) for given in ({}, newer)]
    assert said in contrast(*runs)


def test_a_new_widget_compares_and_restores_the_runs_of_an_old_one(layer, instant):
    old = wb.Workbench(layer.save("layer.onnx"), dims={"length": 7})
    old.configure(curve=False)
    for count, instant.after_ms in ((3, 1.0), (4, 0.25)):
        old.control("flash-decoding", "splits").value = count
        old.run().result(60)

    ui = wb.Workbench("sample:detector")
    ui.wait(60)
    newer, older = ui.history.runs
    for run in (newer, older):
        click(ui.history, ui.history.table, "pick", run.id)
    assert "4.00× faster" in words(ui.history.pair)
    click(ui.history, ui.history.table, "restore", older.id)
    ui.wait(60)
    assert (ui.model.name, ui.control("flash-decoding", "splits").value) == ("layer", 3)
    assert ui.setup.dimensions["length"].value == "7"


def test_a_history_that_cannot_be_written_costs_no_result(layer, instant, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "file" / "history"))
    ui = wb.Workbench(layer)
    ui.configure(curve=False)
    ui.wait(60)
    assert ui.run().result(60).accuracy.verdict == "pass"
    assert "The run is not in the history." in words(ui.status.line)
