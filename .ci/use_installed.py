"""What a new user does first. `check-wheel` runs this in a clean environment, in a folder of its own."""

import contextlib
import io
import json
import os
import runpy
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

import workbench as wb
from workbench.cli import main

PACKAGE = Path(wb.__file__).parent
TESTS = Path(__file__).parents[1] / "tests"
OTHER_COMMANDS = {  # each with its exit status; 2 is the one line that names a missing extra
    "passes": 0,
    "calibrate sample:decoder --pass quantize:method=gptq -o calibration.npz": 0,
    "generate tuned.onnx --prompt 'a b' --max-new-tokens 4": 0,
    "export owner/model -o exported": 2,
    "kernels -o library": 2,
}


def every_tracked_file_is_installed():
    assert PACKAGE.is_relative_to(sys.prefix), f"{PACKAGE} is not the installed copy"
    tracked = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    missing = [name for name in tracked if not (PACKAGE / name.removeprefix("workbench/")).is_file()]
    assert not missing, f"The wheel lacks these. List them under package-data in pyproject.toml: {missing}"


def optimize_verifies_and_saves():
    """Under the imitation of Windows, with the encoding that it gives to redirected output."""
    windows = {"PYTHONPATH": str(TESTS / "portability" / "like_windows"), "PYTHONIOENCODING": "cp1252"}
    command = [Path(sys.executable).with_name("workbench"), "optimize", "sample:detector", "-o", "файл.onnx"]
    subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | windows)
    assert "gather-rewrite" in [one.name for one in wb.Recipe.load("файл.onnx").passes]


def the_samples_are_rewritten():
    from workbench.sample_models import SAMPLES

    for name in SAMPLES:
        assert any(step.rewritten for step in wb.load(f"sample:{name}").apply("default", "cleanup").steps), (
            name
        )


def every_command_works_and_keeps_the_json_keys_of_the_first_release():
    surface = runpy.run_path(str(TESTS / "compatibility" / "surface.py"))
    released = json.loads((TESTS / "compatibility" / "0.1.0" / "keys.json").read_text(encoding="utf-8"))
    lost = {name: surface["lost_keys"](keys, surface["json_keys"](name)) for name, keys in released.items()}
    assert not any(lost.values()), lost
    for line, status in OTHER_COMMANDS.items():
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(shlex.split(line)) == status, line
    used = {*released, *(line.split()[0] for line in OTHER_COMMANDS), "lab"}
    unused = surface["flags"]().keys() - used
    assert not unused, f"Add these to OTHER_COMMANDS: {unused}"


def the_widget_measures_and_exports():
    ui = wb.Workbench("sample:detector")
    report = ui.run().result()
    assert report.accuracy.verdict == "pass", report
    assert report.plot().axes
    ui.export("exported.onnx")
    assert wb.session("exported.onnx", "cpu").get_outputs()


def lab_serves_the_notebook_and_its_extensions():
    with runpy.run_path(str(TESTS / "browser" / "servers.py"))["serving"](
        Path.cwd(), "sample:detector"
    ) as server:
        notebook = server.ask("contents/workbench-notebooks/workbench.ipynb")
        assert "Workbench(" in json.dumps(notebook["content"])
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{server.address}/lab?token={server.token}") as reply:
            page = reply.read().decode()
        for extension in ("onnx-workbench-start", "anywidget", "@jupyter-widgets/jupyterlab-manager"):
            assert extension in page, f"JupyterLab does not load {extension}"


os.environ.update(
    {
        name: str(Path(name).absolute())
        for name in ("WORKBENCH_HISTORY", "WORKBENCH_CACHE", "WORKBENCH_TRIALS")
    }
)
for check in (
    every_tracked_file_is_installed,
    optimize_verifies_and_saves,
    the_samples_are_rewritten,
    every_command_works_and_keeps_the_json_keys_of_the_first_release,
    the_widget_measures_and_exports,
    lab_serves_the_notebook_and_its_extensions,
):
    check()
    print(f"ok: {check.__name__.replace('_', ' ')}", flush=True)
