import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import workbench as wb

ROOT = Path(__file__).parents[2]
OUTSIDE = ("sample_models", "widgets", "notebooks")
# Each layer may import from those before it.
LAYERS = [
    "errors files progress sample_models notebooks",
    "graph",
    "passes",
    "recipes",
    "model registration",
    "kernels",
    "runtime",
    "measure",
    "targets",
    "jobs",
    "reports",
    "api",
    "widgets cli lessons __main__ __init__",
]


def source_files():
    for folder in ("workbench", *OUTSIDE):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            yield path, parts[1:] if folder == "workbench" else parts


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(("workbench", *parts[:-1])) for _, parts in source_files()}


def test_imports_point_up_the_layers():
    level = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
    wrong = []
    for path, parts in source_files():
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("workbench."):
                target = node.module.split(".")[1]
                displays_itself = target == "reports" and node not in tree.body
                if level[target] > level[parts[0]] and not displays_itself:
                    wrong.append(f"{path.relative_to(ROOT)} imports {node.module}")
    assert wrong == []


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
