import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from unittest.mock import Mock

import numpy as np
import onnxruntime as ort
import psutil
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.measure import runs
from workbench.runtime import host, providers
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored
from workbench.runtime.worker import Worker

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
ENDLESS = """g (float[2] x) => (float[2] y) {
    y = Loop(forever, yes, x) <body = b (int64 i, bool c, float[2] a) => (bool d, float[2] z) {
        d = Identity(c)  z = Neg(a) }>
}"""


@pytest.mark.parametrize("name", ["cuda", "CUDA", "CUDAExecutionProvider", "cudaexecutionprovider"])
def test_provider_names(name):
    assert providers.short_name(name) == "cuda"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("rocm", "use the provider migraphx"), ("cann", "onnxruntime-cann"), ("cdua", "Did you mean 'cuda'")],
)
def test_a_provider_that_is_not_there(name, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.session(parse(RELU), provider=name)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_auto_passes_over_a_provider_that_is_listed_but_does_not_start(monkeypatch):
    listed = ["MIGraphXExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(ort, "get_available_providers", lambda: listed)
    monkeypatch.setattr(providers, "trouble", providers.trouble.__wrapped__)
    assert providers.resolve("auto") == "cpu"
    assert "fails to start" in providers.trouble("migraphx")


def test_a_model_that_the_runtime_refuses():
    with pytest.raises(wb.RunError, match=r"cannot load it.*Frobnicate"):
        wb.session(parse("g (float[2] x) => (float[2] y) { y = Frobnicate(x) }"), "cpu")


@pytest.fixture
def endless(tmp_path):
    path = parse(ENDLESS, forever=2**62, yes=True).save(tmp_path / "endless.onnx")
    (feed := Stored(tmp_path / "feed")).write({"x": np.ones(2, np.float32)})
    return Target(path), feed, feed, {}


def new_children(before):
    return set(psutil.Process().children()) - before


def test_a_crash_is_reported_and_the_next_call_works(endless):
    others = set(psutil.Process().children())
    with Worker() as worker:
        worker.call(host.start, wb.Progress(), "cpu", 0)
        (child,) = new_children(others)
        threading.Timer(0.3, os.kill, (child.pid, signal.SIGSEGV)).start()
        with pytest.raises(wb.RunError, match="died of SIGSEGV"):
            worker.call(runs.errors, wb.Progress(), *endless)
        assert worker.call(host.start, wb.Progress(), "cpu", 0)[0].provider == "cpu"
    assert not new_children(others)


def test_cancel_ends_a_run_that_never_would(endless):
    others, progress = set(psutil.Process().children()), wb.Progress()
    with Worker() as worker:
        worker.call(host.start, progress, "cpu", 0)
        threading.Timer(0.3, progress.cancel).start()
        began = time.monotonic()
        with pytest.raises(wb.Cancelled):
            worker.call(runs.errors, progress, *endless)
        assert time.monotonic() - began < 5
        assert not new_children(others)


def test_a_killed_caller_leaves_no_worker_and_no_files(tmp_path):
    script = """if True:
        import os, signal, psutil, workbench as wb
        from workbench.jobs.runner import Runner
        runner = Runner("cpu", None, wb.Progress())
        runner.new_store().write({})
        print(psutil.Process().children()[0].pid, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, stdout=subprocess.PIPE
    )

    def lingers():
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(int(done.stdout)).status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 10
    while lingers() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not lingers()
    assert not list(tmp_path.glob("workbench-*"))


def test_a_reply_that_cannot_be_read_does_not_hang(monkeypatch):
    monkeypatch.setattr("workbench.runtime.worker.EXIT_SECONDS", 0.1)
    monkeypatch.setattr("workbench.runtime.worker.pickle.load", Mock(side_effect=EOFError))
    with Worker() as worker, pytest.raises(wb.RunError, match="answer that cannot be read"):
        worker.call(host.start, wb.Progress(), "cpu", 0)
