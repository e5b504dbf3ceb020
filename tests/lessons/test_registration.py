from dataclasses import dataclass
from typing import Literal

import ipywidgets
import pytest

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import InstantCompare
from workbench.passes import PASSES


@pytest.fixture(autouse=True)
def _own_registry(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "history"))
    monkeypatch.setattr("workbench.registration._listeners", [])
    known = list(PASSES)
    yield
    PASSES[:] = known


@pytest.fixture
def model():
    return parse("g (float[4] x) => (float[4] y) { [relu] y = Relu(x) }")


def define(op_type="Abs", most=8):
    """As running a notebook's cell does."""

    @wb.register
    class Swap(wb.NodePass):
        """Replace each Relu."""

        name = "swap"
        times: int = wb.option(1, "How often.", maximum=most, stops=(1, 2))
        source: Literal["Relu", "Elu"] = wb.option("Relu", "What to replace.")

        def match(self, node, facts):
            return node if wb.is_op(node, self.source) else None

        def rewrite(self, node, edit):
            value = node.inputs[0]
            for _ in range(self.times):
                value = edit.before(node).op(op_type, value)
            edit.replace(node.outputs[0], value)

    return Swap


def operators(model):
    return [node.op_type for node in model.ir.graph]


def test_a_registered_pass_has_a_text_form_and_goes_through_files(model, tmp_path):
    swap = define()
    tuned = model.apply("swap:times=2")
    assert (operators(tuned), tuned.steps[0].text) == (["Abs", "Abs"], "swap:times=2,source=Relu")
    assert "rewritten" in tuned._repr_html_()
    for path in (tuned.recipe.save(tmp_path / "r.toml"), tuned.save(tmp_path / "m.onnx")):
        assert wb.Recipe.load(path).passes == (swap(times=2),)
    assert operators(model.apply("swap:skip=relu")) == ["Relu"]
    assert wb.inspect(model).findings[-1].name == "swap"


def test_registering_again_replaces_it(model):
    define()
    again = define("Neg")
    assert [kind for kind in PASSES if kind.name == "swap"] == [again]
    assert operators(model.apply("swap")) == ["Neg"]


@pytest.mark.parametrize("name", ["planted", "planted.Swap", "planted:Swap"])
def test_a_recipe_imports_nothing(name, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="Unknown pass"):
        wb.Recipe.from_text(f'version = 1\npasses = ["{name}"]')


def test_a_dataclass_is_taken_as_it_is():
    @wb.register
    @dataclass(frozen=True)
    class Idle(wb.Pass):
        name = "idle"
        loud: bool = wb.option(False, "A flag.")

        def run(self, edit):
            pass

    assert wb.Recipe(["idle:loud=yes"]).passes == (Idle(loud=True),)


def test_an_option_may_be_free_text():
    @wb.register
    class Label(wb.Pass):
        name = "label"
        text: str = wb.option("", "Any text.")

        def run(self, edit):
            pass

    recipe = wb.Recipe([Label(text="a/b, c")])
    assert wb.Recipe.from_text(recipe.to_text()) == recipe


@pytest.mark.parametrize(
    ("types", "body", "cause"),
    [
        ({}, {"name": None}, "needs a name"),
        ({}, {"name": "My Pass"}, "needs a name"),
        ({}, {"name": "cleanup"}, "belongs to ONNX Workbench"),
        ({}, {"name": "llm-decode"}, "belongs to ONNX Workbench"),
        ({}, {"run": wb.Pass.run}, "must define run"),
        ({"name": str}, {}, "with no type"),
        ({"size": int}, {"size": 3}, "declare size with option"),
        ({}, {"size": wb.option(3, "")}, "NAME: TYPE"),
        ({"size": float}, {"size": wb.option(0.5, "")}, "type of size"),
        ({"size": int}, {"size": wb.option(3, "", maximum=4, stops=(2, 8))}, "not 8"),
    ],
)
def test_a_slip_is_named_and_registers_nothing(types, body, cause):
    known = list(PASSES)
    whole = {"name": "mine", "run": lambda self, edit: None, "__annotations__": types, **body}
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.register(type("Mine", (wb.Pass,), whole))
    assert known == PASSES


def test_an_open_widget_follows_each_registration(model):
    ui = wb.Workbench(model)
    define()
    ui.control("swap").value = True
    slider = ui.control("swap", "times")
    slider.value = 3
    assert isinstance(slider, ipywidgets.SelectionSlider)
    assert operators(ui.model) == ["Abs"] * 3

    define("Neg")
    assert operators(ui.model) == ["Neg"] * 3
    ui.undo()
    assert operators(ui.model) == ["Neg"]
    ui.redo()
    define("Sin", most=2)
    assert (operators(ui.model), ui.control("swap", "times").value) == (["Sin"], 1)
    ui.wait(60)


def test_a_run_does_not_vouch_for_a_pass_that_was_redefined_since(model, monkeypatch, tmp_path):
    monkeypatch.setattr("workbench.widgets.state.runs.compare", InstantCompare())
    monkeypatch.setattr("workbench.reports.run_plots.plots", lambda *_: [])
    define()
    ui = wb.Workbench(model.apply("swap"))
    ui.run().result()
    assert ui.export(tmp_path / "a.onnx").verified
    define("Neg")
    assert not ui.export(tmp_path / "b.onnx").verified
    ui.wait(60)


def test_a_widget_takes_a_model_made_by_the_earlier_class(model):
    tuned = model.apply(define()())
    define("Neg")
    ui = wb.Workbench(tuned)
    assert (operators(ui.model), ui.control("swap").value) == (["Abs"], True)
    ui.wait(60)
