"""The CPU path under an imitation of Windows. That is no run on Windows, where the project has never run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitation reads /proc")

SMALL = "--dim past_sequence_length=8"
COMMANDS = [
    f"optimize m.onnx -o m.onnx {SMALL}",
    "doctor",
    "inspect m.onnx",
    f"compare m.onnx m.onnx {SMALL} --seconds 0.1",
    f"report m.onnx -o report.html --pass cleanup {SMALL} --seconds 0.1",
    f"diagnose m.onnx {SMALL}",
    f"profile m.onnx {SMALL} --seconds 0.1",
    f"waterfall m.onnx --pass cleanup --pass fp16 {SMALL} --seconds 0.1",
    f"sweep m.onnx --pass flash-decoding:splits=1/2 {SMALL} --seconds 0.1",
    f"tune m.onnx -o tuned.onnx {SMALL} --time-budget 10",
    "check m.onnx --target cpu",
]


@pytest.fixture
def python(tmp_path):
    """Runs it beside a model whose weights are mapped, with output that is not UTF-8."""
    wb.load("sample:decoder").save(tmp_path / "m.onnx", external_data=True)
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).with_name("like_windows")),
        "PYTHONIOENCODING": "cp1252",
        "TMPDIR": str(tmp_path),
    }
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, encoding="cp1252"
    )


def test_the_imitation_keeps_an_open_file(python):
    assert "being used" in python("-c", "import os; file = open('m.onnx', 'rb'); os.remove('m.onnx')").stderr


@pytest.mark.slow  # .ci/check-wheel runs one command in this way
@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_works_and_leaves_nothing_behind(python, tmp_path, line):
    done = python("-m", "workbench", *line.split())
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.glob("workbench-*")) == []
    assert wb.load(tmp_path / "m.onnx").apply("cleanup")
