from dataclasses import dataclass
from typing import Literal

import ipywidgets
import pytest

import workbench as wb
from tests.helpers import op_types
from tests.widgets.fakes import click, words
from workbench.passes import PASSES
from workbench.passes.base import Pass
from workbench.passes.options import option
from workbench.widgets.state.pass_list import PassList


def names(ui):
    return [one.name for one in ui.recipe.passes]


def test_the_first_three_passes_start_on(ui):
    assert [step.name for step in ui.model.steps] == ["flash-decoding", "gather-rewrite", "zero-point"]
    assert [kind.name for kind in PASSES if ui.control(kind.name).value] == names(ui)


@pytest.mark.parametrize("given", [8, 3, 7, 1000, "auto", "5"])
def test_the_slider_takes_any_count(ui, given):
    slider = ui.control("flash-decoding", "splits")
    slider.value = 2
    slider.value = given
    assert isinstance(slider, ipywidgets.SelectionSlider)
    assert str(slider.value) == slider.label == str(given)
    assert ui.model.steps[0].applied == wb.FlashDecoding(splits=given)
    ui.undo()
    assert slider.value == 2  # gaining a stop was no step of its own


@pytest.mark.parametrize(
    ("name", "key", "value"), [("flash-decoding", "splits", 0), ("zero-point", "dtype", "int3")]
)
def test_a_wrong_value_is_refused_and_changes_nothing(ui, name, key, value):
    before = ui.recipe
    with pytest.raises(wb.WorkbenchError, match=f"{key} must be"):
        ui.control(name, key).value = value
    assert ui.recipe == before


@pytest.mark.parametrize("asked", [("flash",), ("zero-point", "type")])
def test_an_unknown_control_is_named(ui, asked):
    with pytest.raises(wb.WorkbenchError, match=f"Unknown .* '{asked[-1]}'"):
        ui.control(*asked)


def test_a_new_pass_gets_its_controls_from_its_fields(layer, monkeypatch):
    @dataclass(frozen=True)
    class Novel(Pass):
        """Does nothing."""

        name = "novel"
        flag: bool = option(True, "A flag.")
        mode: Literal["a", "b"] = option("a", "A choice.")
        count: int = option(2, "A number.")
        size: int | Literal["auto"] = option("auto", "A number or a word.")
        level: int = option(1, "A number with stops.", stops=(1, 2, 4))

        def run(self, edit):
            pass

    monkeypatch.setattr("workbench.widgets.state.pass_list.PASSES", [*PASSES, Novel])
    monkeypatch.setattr("workbench.recipes.PASSES", [*PASSES, Novel])
    ui = wb.Workbench(layer)
    chosen = {"flag": False, "mode": "b", "count": 9, "size": 5, "level": 3}
    for key, value in chosen.items():
        ui.control("novel", key).value = value
    assert "novel" not in names(ui)
    ui.control("novel").value = True
    assert ui.model.steps[-1].applied == Novel(**chosen)


def test_free_form_settings_are_typed_and_a_slip_is_a_sentence(ui):
    ui.control("fix-dims").value = True
    ui.control("fix-dims", "settings").value = "length=many"
    ui.wait(60)
    assert "length must be a whole number" in words(ui.status.line)
    with pytest.raises(wb.WorkbenchError, match="whole number"):
        ui.export("tuned.onnx")
    ui.control("fix-dims", "settings").value = "length = 16"
    ui.wait(60)
    assert ui.model.ir.graph.inputs[1].shape[2] == 16
    assert "whole number" not in words(ui.status.line)


def test_undo_and_redo_move_the_controls(ui):
    start = ui.recipe
    ui.control("gather-rewrite").value = False
    ui.control("zero-point", "dtype").value = "float16"
    end = ui.recipe
    for _ in range(3):
        ui.undo()
    assert (ui.recipe, ui.control("gather-rewrite").value, ui.passes.undo.disabled) == (start, True, True)
    ui.redo()
    ui.redo()
    assert (ui.recipe, ui.control("zero-point", "dtype").value) == (end, "float16")
    ui.undo()
    ui.control("flash-decoding").value = False
    assert ui.passes.redo.disabled


def test_a_node_is_left_out_and_put_back(ui):
    click(ui.changes, ui.changes.table, "skip", "gather-rewrite", "odds")
    ui.wait(60)
    assert [item.node for item in ui.model.steps[1].rewritten] == ["evens"]
    assert "You left it out." in words(ui.changes.table)
    click(ui.changes, ui.changes.table, "skip", "gather-rewrite", "odds")
    assert op_types(ui.model).count("Gather") == 1


def test_a_tuned_model_brings_its_recipe_repeats_and_all(layer):
    tuned = layer.apply("cleanup", "fix-dims:length=4", "gather-rewrite:skip=odds", "cleanup")
    ui = wb.Workbench(tuned)
    assert ui.model.recipe == tuned.recipe
    assert ui.model.original is layer
    ui.control("cleanup#2").value = False
    assert names(ui) == ["cleanup", "fix-dims", "gather-rewrite"]


def test_moving_steps_over_unlisted_passes_and_stops_at_the_ends():
    pass_list = PassList.of(wb.Recipe(["flash-decoding", "zero-point", "quantize"]).passes)

    def order(pass_list):
        return [entry.key for entry in pass_list.active]

    assert order(pass_list.moved("quantize", -1)) == ["flash-decoding", "quantize", "zero-point"]
    assert order(pass_list.moved("flash-decoding", 1)) == ["zero-point", "flash-decoding", "quantize"]
    assert pass_list.moved("flash-decoding", -1) == pass_list.moved("quantize", 1) == pass_list
    assert [entry.kind for entry in pass_list.entries] == PASSES
