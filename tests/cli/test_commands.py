import json
import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import onnxruntime as ort
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.cli import main, terminal
from workbench.reports.document import Line

SMALL = ["--dim", "past_sequence_length=50", "--provider", "cpu"]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        assert main(arguments) == status
        out, err = capsys.readouterr()
        return err if status == 2 else json.loads(out) if "--json" in arguments else out

    return call


def test_optimize_then_compare(command):
    passes = ["--pass", "flash-decoding:splits=4", "--pass", "gather-rewrite", "--pass", "zero-point"]
    result = command("optimize", "sample:decoder", "-o", "out.onnx", *passes, *SMALL, "--json")
    assert [(step["pass"], len(step["rewritten"])) for step in result["steps"]] == [
        ("flash-decoding", 2),
        ("gather-rewrite", 14),
        ("zero-point", 9),
    ]
    assert result["steps"][1]["declined"][0].keys() >= {"node", "reason"}
    assert result["accuracy"]["verdict"] == "pass"
    assert len(ort.InferenceSession("out.onnx", providers=["CPUExecutionProvider"]).get_outputs()) == 5

    report = command(
        "compare", "sample:decoder", "out.onnx", *SMALL, "--seconds", "0.1", "--json", "--plot", "p.png"
    )
    assert (report["provider"], report["accuracy"]["first_divergence"]) == ("cpu", None)
    assert report["accuracy"]["outputs"][0].keys() >= {
        "name",
        "max_abs",
        "rel_l2",
        "before_max_abs",
        "before_rel_l2",
    }
    assert report["latency"].keys() >= {"before_ms", "after_ms", "stock_ms", "speedup", "interval", "verdict"}


def test_a_failed_check_writes_nothing(command, tmp_path):
    (old := tmp_path / "out.onnx").write_text("the old result")
    arguments = ("optimize", "sample:decoder", "-o", "out.onnx", *SMALL, "--tolerance", "1e-12")
    assert "Nothing was saved" in command(*arguments, status=1)
    assert old.read_text() == "the old result"
    assert "workbench.session" in command(*arguments, "--no-verify")
    assert wb.Recipe.load(old) == wb.Recipe.load("default")


def test_sweep(command):
    arguments = (
        "sweep",
        "sample:decoder",
        "--pass",
        "flash-decoding:splits=1/3",
        "--pass",
        "zero-point:dtype=uint8/int8",
    )
    trials = command(*arguments, *SMALL, "--seconds", "0.02", "--json", "--plot", "sweep.svg")["trials"]
    assert len({tuple(trial["passes"]) for trial in trials}) == 4
    assert all(trial["latency_ms"] > 0 and trial["accuracy"]["verdict"] == "pass" for trial in trials)


def test_inspect(command):
    found = command("inspect", "sample:detector", "--json")
    assert found["inputs"] == [{"name": "images", "dtype": "float32", "shape": ["batch_size", 3, 320, 320]}]
    rewritten = {step["pass"]: len(step["rewritten"]) for step in found["passes"]}
    assert (found["operators"]["Gather"], rewritten["gather-rewrite"], rewritten["flash-decoding"]) == (
        11,
        11,
        0,
    )


def test_names_stay_text(command):
    proto = parse("g (float[4] x) => (float[2] y) { y = Gather(x, i) }", i=np.array([0, 1])).to_proto()
    proto.graph.node[0].name = "[bold]a[/red]\x1b[2J"
    wb.load(proto).save("odd.onnx")
    out = command("inspect", "odd.onnx")
    assert "[bold]a[/red]" in out
    assert "\x1b" not in out


def test_passes_and_doctor(command):
    assert "dtype=uint8" in command("passes")
    findings = {finding["name"]: finding for finding in command("doctor", "--json")["findings"]}
    assert findings["cpu"]["works"]
    assert "migraphx" in findings["rocm"]["detail"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("inspect nothing.onnx", "No such file"),
        ("optimize sample:detector -o o.onnx --pass gather", "Unknown pass 'gather'"),
        ("optimize sample:detector -o o.onnx --pass zero-point:type=int8", "Did you mean 'dtype'"),
        ("optimize sample:detector -o o.onnx --provider cann", "CANN provider is not available"),
        ("optimize sample:detector -o o.onnx --recipe nothing.toml", "no recipe file"),
        ("optimize sample:detector -o .", "is a folder"),
        ("optimize sample:detector -o new/", "is a folder"),
        ("inspect https://example.org/model.onnx", "is a web address"),
        ("compare sample:detector sample:detector --provider-option device_id=one", "whole number"),
        ("optimize sample:detector", "Missing option"),
        ("compare sample:detector sample:detector --dim batch=2", "Did you mean 'batch_size'"),
        ("compare sample:detector sample:detector --dim batch_size=two", "whole number"),
        ("compare sample:detector sample:detector --inputs nothing.npz", "Cannot read the inputs"),
        ("sweep sample:detector", "Name a pass"),
        ("kernels -o out --arch ampere", "not a GPU architecture"),
        ("frobnicate", "No such command"),
    ],
)
def test_bad_input_gets_one_line(command, tmp_path, line, cause):
    (message,) = command(*line.split(), status=2).splitlines()
    assert cause in message
    assert not list(tmp_path.iterdir())


def test_the_real_process_keeps_standard_output_for_json():
    line = "compare sample:detector sample:detector --seconds 0 --json"
    done = subprocess.run([sys.executable, "-m", "workbench", *line.split()], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "")
    assert report["provider"] != "cpu" or "This ran on the CPU" in report["notes"][0]


def test_a_closed_pipe_is_not_taken_for_a_failed_check():
    reading, writing = os.pipe()
    os.close(reading)
    line = [sys.executable, "-m", "workbench", "passes"]
    done = subprocess.run(line, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("raised", "status"), [(KeyboardInterrupt, 130), (wb.RunError("It crashed."), 1)])
def test_a_job_that_is_cut_short(monkeypatch, raised, status):
    monkeypatch.setattr("workbench.api.compare", Mock(side_effect=raised))
    assert main(["compare", "a.onnx", "b.onnx"]) == status


def test_a_terminal_breaks_lines_between_words(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    terminal.show(Line("Measured at length=32767"))
    assert [line.strip() for line in capsys.readouterr().out.splitlines()] == ["Measured at", "length=32767"]
