"""A real scheduler and real workers on loopback, some of which are killed."""

import collections
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import workbench as wb
from benchmarks.loopback import Loopback
from tests.trials.models import QUICK, layer
from workbench.jobs.trials import Measurer, TrialRequest, digests

HELD, DEADLY = 3, 13
# The checkout may be edited while the tests run, so the other processes are told the digest of the code.
SAME_CODE = f"from workbench.jobs.trials import digests; digests.of_code = lambda: {digests.of_code()!r}\n"
WATCHED = f"""{SAME_CODE}
import os, pathlib, time
from workbench.jobs.trials.cluster.transfer import ReceivedFiles
from workbench.jobs.trials.local import LocalExecutor

def log(*words):
    with open("../events", "a") as file:
        print(pathlib.Path.cwd().name, *words, file=file)

def measure(self, group, progress, real=LocalExecutor.measure):
    rows, victim = group[0].dims["rows"], pathlib.Path("../victim")
    log("began", rows)
    if rows == {DEADLY}:
        os._exit(1)
    if rows == {HELD} and not victim.exists():
        victim.symlink_to(pathlib.Path.cwd())
        log("waits", os.getpid())
        time.sleep(600)
    outcome = real(self, group, progress)
    log("ended", rows)
    return outcome

def accept(self, *arguments, real=ReceivedFiles.accept):
    log("received", "model")
    real(self, *arguments)

if ReceivedFiles.accept.__module__ != __name__:  # Dask loads this twice
    LocalExecutor.measure, ReceivedFiles.accept = measure, accept
"""
WITHOUT_THE_PACKAGE = """
import importlib.metadata, sys
sys.modules["workbench"] = None

def version(name, real=importlib.metadata.version):
    return real(name.replace("onnx-workbench", "not-installed"))

importlib.metadata.version = version
"""


def preloading(folder, name, code):
    (path := folder / f"{name}.py").write_text(code)
    return "--preload", str(path)


def events(folder, kind):
    path = folder / "events"
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(worker, detail) for worker, what, detail in lines if what == kind]


@pytest.mark.slow
def test_a_sweep_outlives_its_workers(tmp_path):
    bare, watched = (
        preloading(tmp_path, "bare", WITHOUT_THE_PACKAGE),
        preloading(tmp_path, "watched", WATCHED),
    )
    model = wb.load(layer().save(tmp_path / "model.onnx", external_data=True))
    with Loopback(tmp_path, *bare) as cluster:

        def sweep(rows, progress=None):
            dims = {"rows": rows}
            return wb.sweep(
                model, "cleanup", dims=dims, scheduler=cluster.address, progress=progress, **QUICK
            )

        cluster.add_workers("bare", options=bare)
        with pytest.raises(
            wb.WorkbenchError, match=r"127\.0\.0\.1:\d+ cannot be used: it lacks ONNX Workbench"
        ):
            sweep(1)

        killed = []

        def kill_the_waiting_worker(*_):
            for _, pid in events(tmp_path, "waits")[len(killed) :]:
                killed.append(pid)
                os.kill(int(pid), signal.SIGKILL)

        cluster.add_workers("one", "two", options=watched)
        trials = sweep(range(1, 9), wb.Progress(kill_the_waiting_worker)).trials
        assert len(killed) == 1
        assert [(t.dims["rows"], t.accuracy.verdict, t.stored) for t in trials] == [
            (rows, "pass", False) for rows in range(1, 9)
        ]
        assert all(trial.latency.before_ms and trial.latency.after_ms for trial in trials)
        assert sorted(int(rows) for _, rows in events(tmp_path, "ended")) == list(range(1, 9))
        assert sorted(int(rows) for _, rows in events(tmp_path, "began")) == sorted([*range(1, 9), HELD])
        assert "it lacks ONNX Workbench" in trials[0].notes[-1]

        # The survivor dies of this trial. So does the worker that joins later, and then it is given up.
        newcomer = threading.Thread(target=cluster.add_workers, args=("three",), kwargs={"options": watched})

        def add_a_worker(activity, _):
            if "Waiting for a worker" in activity and not newcomer.ident:
                newcomer.start()

        known, deadly = sweep([1, DEADLY], wb.Progress(add_a_worker)).trials
        newcomer.join()
        assert (known.stored, deadly.accuracy.verdict, deadly.latency) == (True, "error", None)
        assert "2 Dask workers died" in deadly.accuracy.reason
        deliveries = collections.Counter(worker for worker, _ in events(tmp_path, "received"))
        assert deliveries == {"one": 1, "two": 1, "three": 1}
    assert len(list(Path(os.environ["WORKBENCH_TRIALS"]).glob("*/*.json"))) == 8


@pytest.mark.usefixtures("in_process")
def test_a_killed_sweep_resumes(tmp_path, measured):
    path = layer().save(tmp_path / "model.onnx")
    script = f"""{SAME_CODE}
import os, signal, workbench as wb
die = lambda activity, _: activity.startswith("3 of 5") and os.kill(os.getpid(), signal.SIGKILL)
wb.sweep({str(path)!r}, "cleanup", dims={{"rows": range(1, 6)}}, progress=wb.Progress(die), **{QUICK})"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL

    resumed = wb.sweep(path, "cleanup", dims={"rows": range(1, 6)}, **QUICK)
    assert [rows for rows, _ in measured] == [3, 4, 5]
    assert [trial.stored for trial in resumed.trials] == [True, True, False, False, False]
    assert repr(resumed).count("stored, ") == 2


@pytest.mark.gpu
def test_finalists_race_on_a_gpu_worker(tmp_path):
    model = wb.load("sample:decoder")
    recipes = [["flash-decoding:splits=2"], ["llm-decode"]]
    with Loopback(tmp_path) as cluster:
        cluster.add_workers("gpu", options=("--resources", "GPU=1"))
        request = TrialRequest(
            provider="cuda", scheduler=cluster.address, dims={"past_sequence_length": 1023}, seconds=0.2
        )
        with Measurer(request) as measurer:
            split, static = measurer.race([request.trial(model, recipe) for recipe in recipes])
    assert all(
        (one.provider, one.accuracy.verdict, one.latency.fused) == ("cuda", "pass", True)
        for one in (split, static)
    )
    assert split.latency.before_ms == static.latency.before_ms
    assert static.latency.after_graph_ms
