from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.tasks.models import scaled


@pytest.mark.usefixtures("in_process")
def test_both_tabs():
    ui = wb.Workbench(scaled([1, 1, 1.0001]).save("net.onnx"), provider="cpu")
    ui.recipe = ["fp16"]
    with pytest.raises(wb.WorkbenchError, match="Name the file"):
        ui.task.evaluate().result()
    np.savez("rows.npz", x=[[1.0, 0, 1], [0, 1, 0], [0, 1, 0]])
    ui.task.data.value, ui.task.limit.value = "rows.npz", "2"
    assert ui.task.evaluate().result().score("top-1 agreement").after == 50  # fp16 rounds the 1.0001 away

    Path("s.toml").write_text(
        "name = '<i>'\nseconds = 0.01\ntests = [{name = '<i>', model = 'gone'}, 'net.onnx']"
    )
    ui.suite.file.value = "s.toml"
    assert [row.verdict for row in ui.suite.run().result().rows] == ["error", "pass"]
    ui.wait(60)
    assert "50.00%" in ui.task.answers.value
    assert "ERROR" in ui.suite.answers.value
    assert "<i>" not in ui.suite.answers.value

    ui.recipe = []
    ui.wait(60)
    assert ["wb-stale" in panel._dom_classes for panel in (ui.task, ui.suite)] == [True, False]
