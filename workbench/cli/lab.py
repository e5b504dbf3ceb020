"""`workbench lab`: open the workbench in JupyterLab, or as an app through Voila."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench import notebooks
from workbench.errors import WorkbenchError
from workbench.files import is_remote

SHIPPED = Path(notebooks.__file__).parent
NOTEBOOK = "workbench.ipynb"


def lab(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL] [JUPYTER OPTIONS]...",
            help="A path, sample:NAME or hf://OWNER/REPO/FILE. Options such as --port 8890 are passed to "
            "Jupyter.",
            show_default=False,
        ),
    ] = None,
    app: Annotated[
        bool, typer.Option("--app", help="Serve the widget alone, without showing any code.")
    ] = False,
) -> None:
    """Open JupyterLab on the workbench notebook."""
    model, options = _split(arguments or [])
    environment = dict(os.environ, WORKBENCH_FOLDER=str(Path.cwd()))
    if model:
        environment[notebooks.MODEL_VARIABLE] = _located(model)
    command = [sys.executable, "-P", "-m", *(_voila(options) if app else _jupyterlab(options))]
    if os.name == "nt":  # it has no exec that keeps the console
        raise typer.Exit(subprocess.call(command, env=environment))
    os.execve(sys.executable, command, environment)


def copy_notebooks(folder: Path) -> None:
    """Copy those that are not there yet. The others may hold the user's edits."""
    try:
        folder.mkdir(exist_ok=True)
        for notebook in SHIPPED.glob("*.ipynb"):
            if not os.path.lexists(copy := folder / notebook.name):
                copy.write_bytes(notebook.read_bytes())
    except OSError as error:
        raise WorkbenchError(
            f"Cannot copy the notebooks to {folder}: {error.strerror}. Start in a folder of your own."
        ) from error


def _split(arguments: list[str]) -> tuple[str | None, list[str]]:
    """The model is the first argument, or a later one that is plainly no value of Jupyter's options."""
    for index, word in enumerate(arguments):
        named = word.startswith("sample:") or is_remote(word) or word.lower().endswith(".onnx")
        if not word.startswith("-") and (index == 0 or named):
            return word, arguments[:index] + arguments[index + 1 :]
    return None, arguments


def _located(model: str) -> str:
    """The model as the kernel, which starts in another folder, can find it. A slip is told here, at once."""
    if is_remote(model):
        return model  # the widget downloads it, so that Jupyter starts at once
    from workbench.jobs.history import address
    from workbench.model import load

    return address(load(model))


def _jupyterlab(options: list[str]) -> list[str]:
    copy_notebooks(Path.cwd() / notebooks.FOLDER)
    path = f"{notebooks.FOLDER}/{NOTEBOOK}"
    first_cell = json.loads((SHIPPED / NOTEBOOK).read_text(encoding="utf-8"))["cells"][0]
    start = {"path": path, "source": "".join(first_cell["source"])}
    defaults = {
        "--ServerApp.root_dir": Path.cwd(),
        "--LabApp.default_url": f"/lab/tree/{path}",
        "--LabApp.extra_labextensions_path": SHIPPED / "extensions",
        "--ServerApp.tornado_settings": {"page_config_data": {"workbenchStart": start}},
    }
    given = {option.partition("=")[0] for option in options}
    as_root = ["--allow-root"] if "--allow-root" not in given else []
    return ["jupyterlab", *(f"{k}={v}" for k, v in defaults.items() if k not in given), *as_root, *options]


def _voila(options: list[str]) -> list[str]:
    """Voila asks for no token unless it is told to, and the widget reads and writes the user's files."""
    has_token = any(option.partition("=")[0] in ("--token", "--Voila.token") for option in options)
    token = [] if has_token else ["--Voila.auto_token=True"]
    kernels = "--VoilaConfiguration.multi_kernel_manager_class=workbench.notebooks.app_kernel.OneKernel"
    return [
        "voila",
        str(SHIPPED / "app" / NOTEBOOK),
        kernels,
        *token,
        *(o for o in options if o != "--allow-root"),
    ]
