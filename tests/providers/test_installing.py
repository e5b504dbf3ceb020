"""Choosing a build, with stand-ins for the driver and for pip. `.ci/check-wheel` installs a real one."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import workbench as wb
from workbench.jobs import installing
from workbench.runtime import builds, environment, nvidia, providers

DRIVER = """
#include <stdio.h>
int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return ordinal > 1; }
int cuDeviceGetName(char *name, int size, int device) { return !snprintf(name, size, device ? "T4" : "L40"); }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 7 : 5; return 0; }
"""


@pytest.fixture
def machine(monkeypatch):
    def having(cuda, in_place="onnxruntime", architecture=90, **versions):
        versions = {f"onnxruntime-{name}": number for name, number in versions.items()} | {
            "onnxruntime": "1.32.0"
        }
        monkeypatch.setattr(nvidia, "cuda_release", lambda: cuda)
        monkeypatch.setattr(nvidia, "card", lambda ordinal: nvidia.Card("card", architecture))
        monkeypatch.setattr(builds, "version", versions.get)
        monkeypatch.setattr(builds, "is_in_place", lambda package: package == in_place)

    return having


@pytest.mark.compiles
def test_the_driver_itself_names_its_release_and_its_cards(tmp_path, monkeypatch):
    library = tmp_path / "driver.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DRIVER, text=True, check=True)
    monkeypatch.setattr(nvidia, "LIBRARY", str(library))
    assert (nvidia.cuda_release(), nvidia.card(1), nvidia.card(2)) == (12, ("T4", 75), None)
    assert environment.describe("cuda", 1).device == "T4"


@pytest.mark.parametrize(
    ("driver", "cuda"), [("580.65.06", 13), ("550.54.15", 12), ("470.82", 11), ("", None)]
)
def test_without_the_library_nvidia_smi_tells(tmp_path, monkeypatch, driver, cuda):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(nvidia, "LIBRARY", str(tmp_path / "absent.so"))
    assert nvidia.cuda_release() == cuda


@pytest.mark.parametrize(
    ("state", "asked", "build"),
    [
        ({"cuda": None}, "auto", builds.OTHERS["cpu"]),
        ({"cuda": 13}, "auto", builds.CUDA[13]),
        ({"cuda": 14}, "auto", builds.CUDA[13]),
        ({"cuda": 12, "gpu": "1.32.0"}, "auto", builds.CUDA[12]),
        ({"cuda": None, "gpu": "1.26.0"}, "auto", builds.CUDA[12]),
        ({"cuda": None}, "CUDAExecutionProvider", builds.CUDA[13]),
        ({"cuda": 13, "migraphx": "1.27.1"}, "auto", builds.OTHERS["migraphx"]),
        (
            {"cuda": 13, "gpu": "1.32.0", "cann": "1.24.4", "in_place": "onnxruntime-cann"},
            "auto",
            builds.OTHERS["cann"],
        ),
    ],
)
def test_the_build_suits_the_machine(machine, state, asked, build):
    machine(**state)
    assert installing.choose(asked) == build


def test_a_driver_that_is_too_old_for_any_build(machine):
    machine(cuda=11)
    with pytest.raises(wb.WorkbenchError, match="Update the driver to 525"):
        installing.choose()


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"cuda": 12, "gpu": "1.32.0"}, "driver 580 or later.*doctor --fix.*CUDA 12"),
        ({"cuda": 13, "gpu": "1.32.0", "architecture": 100}, "no code for the card .sm_100"),
    ],
)
def test_the_advice_names_what_does_not_fit(machine, state, words):
    machine(**state)
    with pytest.raises(wb.WorkbenchError, match=words):
        raise wb.WorkbenchError(providers.advice("cuda"))


def test_an_overwritten_build_is_recognised(machine, monkeypatch):
    machine(cuda=None, cann="1.24.4")
    assert "overwritten onnxruntime-cann" in providers.trouble.__wrapped__("cann")


def test_a_command_without_onnx_runtime_names_the_mend():
    script = "import sys; sys.modules['onnxruntime'] = None\n"
    script += "from workbench.cli import main; sys.exit(main(['doctor']))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "doctor --fix" in done.stderr) == (2, 1, True)


def test_exactly_the_running_build_is_in_place():
    assert len([package for package in set(builds.PACKAGES.values()) if builds.is_in_place(package)]) == 1


def test_the_extra_gpu_is_the_build_for_cuda_13():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert tuple(project["optional-dependencies"]["gpu"]) == builds.CUDA[13].requirements
