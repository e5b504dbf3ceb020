import ast
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(__file__).parents[2]
OUTSIDE = ("sample_models", "widgets", "notebooks")
# Each layer may import from those before it.
LAYERS = [
    "cores display errors files progress sample_models notebooks",
    "graph",
    "ops",
    "interface",
    "passes",
    "recipes",
    "checkpoints model_folder model pipeline registration",
    "kernels",
    "runtime",
    "measure",
    "targets",
    "jobs",
    "reports",
    "api",
    "widgets",
    "cli lessons __main__ __init__",
]
LEVELS = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
# The formatter starts a line with each statement, and breaks one only inside brackets.
IMPORT = re.compile(
    r"^ *(?P<statement>(from [\w.]+ )?import (\(\n(.*\n)*? *\)|[\w., *]+(  #.*)?$))", re.MULTILINE
)


def source_files():
    for folder in ("workbench", *OUTSIDE):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            yield path, parts[1:] if folder == "workbench" else parts


def test_every_folder_of_source_is_a_package_that_the_wheel_finds():
    assert {path.parent for path, _ in source_files() if not (path.parent / "__init__.py").exists()} == set()


def imports(source, parts):
    """The dotted name of all that a file imports of ours."""
    package = ".".join(("workbench", *parts[:-1]))
    for found in IMPORT.finditer(source):  # parsing whole files would take seconds
        if not re.search(r"workbench|from \.", found[0]):
            continue
        (node,) = ast.parse(found["statement"]).body
        for alias in node.names:
            if isinstance(node, ast.Import):
                yield alias.name
            else:
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield f"{module}.{alias.name}"


def wrong_imports(source, parts):
    wrong = []
    for name in imports(source, parts):
        top, *rest = name.split(".")
        if top == "workbench":
            target = rest[0] if rest and rest[0] in LEVELS else "api"  # which the package's own names are
            is_the_exception = (parts, target) == (("display",), "reports")
            is_private = any(part.startswith("_") for part in rest)
            if is_private or (LEVELS[target] > LEVELS[parts[0]] and not is_the_exception):
                wrong.append(name)
    return wrong


def test_imports_point_up_the_layers_and_take_no_private_name():
    found = {path: wrong_imports(path.read_text(encoding="utf-8"), parts) for path, parts in source_files()}
    assert {path: wrong for path, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    ("source", "is_wrong"),
    [
        ("from workbench.jobs.compare import compare", True),
        ("import os, workbench.jobs.compare as job", True),
        ("import workbench as wb", True),
        ("from workbench import (\n    errors,  # (fine)\n    jobs,\n)", True),
        ("from workbench import compare", True),
        ("from .. import jobs", True),
        ("def f():\n    from ..jobs.compare import compare", True),
        ("from workbench.graph.walk import _hidden", True),
        ("if TYPE_CHECKING:\n    from workbench.reports import html", True),
        ("def plot(\n    x,\n):\n    from workbench.reports import html", True),
        ("from . import latency\nfrom workbench import errors, graph\nimport numpy", False),
    ],
)
def test_every_form_of_import_is_judged(source, is_wrong):
    assert bool(wrong_imports(source, ("measure", "results"))) == is_wrong


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stderr.split()
    )


def test_scripts_load_nothing_of_jupyter_torch_or_cuda():
    heavy = {
        "ipywidgets",
        "anywidget",
        "matplotlib",
        "torch",
        "cuda.bindings",
        "huggingface_hub",
        "dask",
        "distributed",
    }
    assert not loaded_by("import workbench as wb; wb.load('sample:detector').apply('gather-rewrite')") & heavy


def test_help_loads_no_model_code():
    assert not loaded_by("from workbench.cli import main; main(['--help'])") & {
        "onnx",
        "onnxruntime",
        "numpy",
    }


def test_every_public_name_is_there():
    assert all(callable(getattr(wb, name)) for name in [*wb.__all__, "Workbench"])
    assert not hasattr(wb, "no_such_name")
