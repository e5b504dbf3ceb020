"""The field that sends runs to a cluster."""

import json
from unittest.mock import Mock

from tests.widgets.fakes import click

ADDRESS = "tcp://127.0.0.1:1"  # no run here is real, so nothing connects to it


def test_the_address_reaches_the_run_but_never_comes_from_a_file(ui, instant, monkeypatch, tmp_path):
    monkeypatch.setattr("workbench.widgets.state.runs.compare", compare := Mock(side_effect=instant))
    ui.setup.provider.value = "cann"
    ui.setup.scheduler.value = f" {ADDRESS} "
    assert ui.setup.provider.label == "CANN"  # whether or not it is installed here
    ui.run().result(60)
    assert (compare.call_args.kwargs["scheduler"], compare.call_args.kwargs["provider"]) == (ADDRESS, "cann")

    (file,) = (tmp_path / "history").glob("*.json")
    stored = json.loads(file.read_text())
    assert "scheduler" not in stored["settings"]
    file.write_text(json.dumps(stored | {"settings": {"scheduler": ADDRESS, "tolerance": 0.5}}))
    ui.setup.scheduler.value = ""
    ui.run().result(60)
    ui.wait(60)
    click(ui.history, ui.history.table, "restore", file.stem)
    ui.wait(60)
    assert (ui.setup.scheduler.value, ui.setup.tolerance.value) == ("", "0.5")
