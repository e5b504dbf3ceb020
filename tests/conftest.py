import importlib.metadata
import importlib.util
import os
import secrets
import shutil
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
PASSED = os.environ.get("WORKBENCH_PASSED_TESTS")  # a list that `.ci/run` keeps, so that no test runs twice


@pytest.fixture(autouse=True, scope="session")
def _trials_of_shared_fixtures(tmp_path_factory):
    os.environ["WORKBENCH_TRIALS"] = str(tmp_path_factory.mktemp("trials"))
    os.environ["WORKBENCH_CALIBRATIONS"] = str(tmp_path_factory.mktemp("calibrations"))


@pytest.fixture(autouse=True)
def trial_store(tmp_path_factory, monkeypatch):
    """No test sees the user's stored trials, or another test's."""
    folder = tmp_path_factory.getbasetemp() / "stores" / secrets.token_hex(8)
    monkeypatch.setenv("WORKBENCH_TRIALS", str(folder))
    return folder


def missing(marker):
    """Why tests with this marker cannot run here, if they cannot."""
    if marker == "gpu" and not shutil.which("nvidia-smi"):
        return "no NVIDIA GPU"
    if marker == "browser" and not shutil.which("chromium"):
        return "no chromium on PATH"
    if marker == "compiles" and not all(map(shutil.which, ("cc", "c++"))):
        return "no C and C++ compiler on PATH"
    if marker == "openvino" and not any(importlib.metadata.distributions(name="onnxruntime-openvino")):
        return "onnxruntime-openvino is not installed"
    if marker == "exports" and not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return "the extra `export` is not installed"
    if marker == "runtimes" and not (
        importlib.util.find_spec("onnxruntime_genai") and os.environ.get("WORKBENCH_OPTIMUM_PYTHON")
    ):
        return "GenAI is not installed, or WORKBENCH_OPTIMUM_PYTHON is not set (see .ci/install-runtimes)"
    return None


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "kernels" in (
            item.path.parent.name,
            item.path.stem.removeprefix("test_"),
        ) and not item.get_closest_marker("gpu"):
            item.add_marker("compiles")
    passed = set(Path(PASSED).read_text(encoding="utf-8").splitlines()) if PASSED else set()
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
    items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if PASSED and not hasattr(config, "workerinput"):
        with Path(PASSED).open("a", encoding="utf-8") as file:
            file.writelines(f"{report.nodeid}\n" for report in terminalreporter.stats.get("passed", ()))


def pytest_runtest_setup(item):
    for marker in item.iter_markers():
        if reason := missing(marker.name):
            if marker.name != "gpu" and os.environ.get("CI"):
                pytest.fail(f"{reason}, and CI skips nothing but GPU tests")
            pytest.skip(reason)
