import collections
import json
import re
import symtable
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook

from workbench import notebooks
from workbench.cli.lab import copy_notebooks

ROOT = Path(__file__).parents[2]
NOTEBOOKS = Path(notebooks.__file__).parent
LESSONS = sorted(NOTEBOOKS.glob("[0-9]*.ipynb"))
TO_RUN = [
    pytest.param(p, id=p.stem, marks=[pytest.mark.hub] * ("hf://" in p.read_text("utf-8"))) for p in LESSONS
]
READER = f"import runpy\n_reader = runpy.run_path({str(Path(__file__).with_name('reader.py'))!r})['Reader']()"
WIDGET_IS_WELL = "if 'ui' in globals():\n    ui.wait(120)\n    assert ui.model.steps"


def read(path):
    return nbformat.read(path, as_version=4)


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


def shown(cells):
    return json.dumps([cell.get("outputs") for cell in cells], ensure_ascii=False)


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """In a kernel of its own. Then the controls are played with."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "WORKBENCH_HISTORY"):
        monkeypatch.setenv(name, str(tmp_path / name))

    def run(cells, then=()):
        played = map(new_code_cell, (WIDGET_IS_WELL, "_reader.play()"))
        notebook = new_notebook(cells=[new_code_cell(READER), *cells, *played, *then])
        client = NotebookClient(notebook, timeout=300, startup_timeout=300)
        # Its stand-in for Output widgets writes to the socket that it waits on, and so can miss a reply.
        client.widget_registry.clear()
        return client.execute(cwd=tmp_path)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("path", TO_RUN)
def test_a_lesson_runs_on_a_laptop_and_its_exercise_can_be_solved(path, execute, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    lesson = read(path)
    (solution,) = re.findall(r"```python\n(.*?)```", tagged(lesson, "solution").source, re.DOTALL)
    done = execute(lesson.cells, then=map(new_code_cell, (solution, tagged(lesson, "check").source)))
    assert "Not yet." in shown([tagged(done, "check")])
    assert "Solved." in shown(done.cells[-1:])
    assert "are recordings" in shown(done.cells)
    assert '"stderr"' not in shown(done.cells)


@pytest.mark.slow
@pytest.mark.parametrize("path", TO_RUN[1:4:2])
def test_the_cells_run_again_backwards(path, execute):
    cells = read(path).cells
    again = [new_code_cell(cell.source) for cell in reversed(cells) if cell.cell_type == "code"]
    assert "The outcome" in shown(execute([*cells, *again]).cells[len(cells) :])


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_no_cell_overwrites_a_name_of_another(path):
    """That is what lets any cell run again at any time."""
    assigned = collections.Counter(
        symbol.get_name()
        for cell in read(path).cells
        if cell.cell_type == "code"
        for symbol in symtable.symtable(
            TransformerManager().transform_cell(cell.source), "", "exec"
        ).get_symbols()
        if symbol.is_assigned() or symbol.is_imported()
    )
    assert [name for name, cells in assigned.items() if cells > 1] == []


def test_a_lesson_installs_the_wheel_beside_it_where_the_package_is_missing(tmp_path, monkeypatch):
    (source,) = {tagged(read(path), "install").source for path in LESSONS}
    code, magics = TransformerManager().transform_cell(source), []
    names = {"get_ipython": lambda: SimpleNamespace(run_line_magic=lambda *call: magics.append(call))}
    monkeypatch.chdir(tmp_path)
    exec(code, names)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(AssertionError, match="Upload its wheel"):
        exec(code, names)
    assert magics == []
    (tmp_path / "onnx_workbench-1-py3-none-any.whl").touch()
    exec(code, names)
    assert (magics, names["wheel"].name) == (
        [("pip", 'install --quiet "{wheel}"')],
        "onnx_workbench-1-py3-none-any.whl",
    )


@pytest.mark.gpu
@pytest.mark.parametrize("path", TO_RUN)
def test_a_lesson_measures_live_on_a_gpu(path, execute):
    outputs = shown(execute(read(path).cells).cells)
    assert ("measured live" in outputs, "Recorded" in outputs) == (True, False)


def test_an_error_under_a_slider_is_noticed(execute):
    cell = "from workbench.lessons import show, sliders\nsliders(n=[1, 0])(lambda n: show(1 / n))"
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        execute([new_code_cell(cell)])


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_is_stored_without_results(path):
    lesson = read(path)
    nbformat.validate(lesson)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in lesson.cells)
    prose = "\n".join(cell.source for cell in lesson.cells if cell.cell_type == "markdown")
    assert re.findall(r"\d\s*(?:µs|ms|×|%|times|[GT]B)", prose) == []
    assert [link for link in re.findall(r"\]\((.*?)\)", prose) if not (NOTEBOOKS / link).exists()] == []
    code = "\n".join(cell.source for cell in lesson.cells if cell.cell_type == "code")
    assert 0 < code.count("predict(") <= code.count(".reveal(")


def test_the_user_gets_every_lesson_and_is_pointed_to_it(tmp_path):
    copy_notebooks(tmp_path)
    start, manual = (
        path.read_text("utf-8") for path in (tmp_path / "workbench.ipynb", ROOT / "docs/lessons.md")
    )
    assert len(LESSONS) == 8
    for lesson in LESSONS:
        assert (tmp_path / lesson.name).read_bytes() == lesson.read_bytes()
        assert f"({lesson.name})" in start
        assert lesson.name in manual
