import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import workbench as wb
from workbench.cli.app import app


@pytest.fixture
def launch(monkeypatch):
    """Runs `workbench lab` up to where Jupyter would start, and gives that command and its environment."""
    started = []
    monkeypatch.setattr(os, "execve", lambda _, command, environment: started.extend((command, environment)))

    def run(*arguments):
        app(["lab", *arguments], standalone_mode=False)
        return started[-2:]

    return run


def test_notebooks_are_copied_and_edits_are_kept(launch):
    launch()
    notebook = Path("workbench-notebooks", "workbench.ipynb")
    assert "wb.Workbench()" in notebook.read_text()
    notebook.write_text("my edits")
    launch()
    assert notebook.read_text() == "my edits"


@pytest.mark.parametrize(
    "arguments", [["m.onnx", "--no-browser", "--port", "8890"], ["--no-browser", "--port", "8890", "m.onnx"]]
)
def test_the_model_reaches_the_widget_and_the_rest_reaches_jupyter(launch, layer, arguments, monkeypatch):
    layer.save("m.onnx")
    command, environment = launch(*arguments)
    assert command[-3:] == ["--no-browser", "--port", "8890"]
    assert not any("token" in word.lower().split("=")[0] for word in command)
    monkeypatch.chdir("workbench-notebooks")
    monkeypatch.setenv("WORKBENCH_MODEL", environment["WORKBENCH_MODEL"])
    assert wb.Workbench().model.name == "m"


def test_in_colab_the_widget_asks_for_the_manager_of_custom_widgets(ui, monkeypatch):
    """Against a stand-in for Colab's module, with the two names that anywidget reads there."""
    manager = SimpleNamespace(_installed_url="manager.js")
    colab = SimpleNamespace(enable_custom_widget_manager=lambda: None, _widgets=manager)
    monkeypatch.setitem(sys.modules, "google.colab.output", colab)
    data, metadata = ui._repr_mimebundle_()
    kind = "application/vnd.jupyter.widget-view+json"
    assert data[kind]["model_id"] == ui.model_id
    assert metadata[kind]["colab"] == {"custom_widget_manager": {"url": "manager.js"}}


def test_an_options_value_is_not_taken_for_the_model(launch):
    command, environment = launch("--port", "8890")
    assert (command[-2:], "WORKBENCH_MODEL" in environment) == (["--port", "8890"], False)


@pytest.mark.parametrize(("model", "cause"), [("gone.onnx", "No such file"), ("sample:decodr", "'decoder'")])
def test_a_slip_is_told_before_anything_starts(launch, model, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        launch(model)
    assert not Path("workbench-notebooks").exists()
