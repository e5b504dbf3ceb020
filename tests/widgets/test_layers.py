"""Passes that need a calibration, and the tab that pins a layer's bits."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import words

NET = """g (float[n,64] x) => (float[n,64] y) {
    [first] h = MatMul(x, a)
    [second] y = MatMul(h, b)
}"""


@pytest.fixture
def ui(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CALIBRATIONS", str(tmp_path / "calibrations"))
    random = np.random.default_rng(0)
    np.savez("rows.npz", x=random.normal(size=(32, 64)).astype("f"))
    made = wb.Workbench(parse(NET, **{name: random.normal(size=(64, 64)).astype("f") for name in "ab"}))
    made.wait(60)
    yield made
    made.wait(60)


def test_a_pass_is_calibrated_on_the_examples_and_its_run_is_restored(ui, instant):
    ui.recipe = ["int8:mode=static"]
    ui.wait(120)
    assert 'role="alert"' in ui.status.line.value
    ui.setup.examples.value = "rows.npz"
    report = ui.run().result(120)
    ui.wait(60)
    assert ".npz@" in report.passes[0]
    assert "Accurate" in words(ui.status.line)
    ui.recipe, ui.setup.examples.value = [], ""
    assert ui.history.restore(ui.history.runs[0].id).result(120).comparison.passes == report.passes
    assert ui.setup.examples.value.endswith("rows.npz")


def test_sensitivities_colour_the_graph_and_outlast_a_pin(ui):
    ui.recipe = ["quantize"]
    assert {layer.node for layer in ui.layers.measure().result(120)} == {"first", "second"}
    ui.layers.act("pin", "first", "8")
    ui.layers.act("pin", "second", "float")
    ui.wait(60)
    assert [(node.op_type, node.attributes.get_int("bits")) for node in ui.model.ir.graph] == [
        ("MatMulNBits", 8),
        ("MatMul", None),
    ]
    assert ui.graph.colour_by.value == "sensitivity"
    assert {"first", "second"} <= dict(ui.graph.panes.scene["before"]["fills"]).keys()
    ui.control("quantize", "bits").value = 8
    assert ui.layers.current is None
    ui.load("sample:detector")
    assert ui.recipe.passes == (wb.Quantize(bits=8),)
