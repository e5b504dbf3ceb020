"""The cluster's rules, with a scheduler and workers that run in this process and talk over loopback."""

import contextlib
import hashlib
import importlib.metadata
import logging
import os
import socket
import subprocess
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import dask.config
import distributed
import numpy as np
import pytest

import workbench as wb
from tests.trials.models import QUICK, WEIGHT, layer
from workbench.cli import main
from workbench.jobs.trials import Measurer, TrialRequest, digests
from workbench.jobs.trials.cluster import link, pool, remote, transfer
from workbench.jobs.trials.local import LocalExecutor
from workbench.passes.base import Pass
from workbench.passes.record import Rewrite

pytestmark = pytest.mark.usefixtures("in_process")


@contextlib.contextmanager
def running(folder, workers, protocol="tcp"):
    private = {
        "host": "127.0.0.1",
        "protocol": protocol,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    specs = {
        name: {
            "cls": distributed.Worker,
            "options": {**private, "nthreads": 3, "local_directory": folder, **more},
        }
        for name, more in workers.items()
    }
    with distributed.SpecCluster(
        specs, {"cls": distributed.Scheduler, "options": {**private, "port": 0}}
    ) as made:
        yield made


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    workers = {"a": {"resources": {"GPU": 1}}, "b": {}, "c": {}}
    with running(tmp_path_factory.mktemp("workers"), workers) as made:
        yield made


@pytest.fixture(autouse=True)
def cold_workers(monkeypatch):
    monkeypatch.setattr(remote, "_state", fresh := remote._WorkerState())
    yield
    fresh._close_executor()


@pytest.fixture
def on(cluster):
    return {"scheduler": cluster.scheduler_address, **QUICK}


def worker_name():
    with contextlib.suppress(ValueError):
        return distributed.get_worker().name


def pretend(monkeypatch, **by_worker):
    """Give workers other devices than this machine's."""
    real = LocalExecutor.device

    def device(self, progress):
        found = real(self, progress)
        return replace(found, environment=replace(found.environment, **by_worker.get(worker_name(), {})))

    monkeypatch.setattr(LocalExecutor, "device", device)


@pytest.fixture
def ran(monkeypatch):
    """The worker of each trial, and the resources that its task asked for."""
    seen, real = [], LocalExecutor.measure

    def measure(self, group, progress):
        worker = distributed.get_worker()
        seen.append((worker.name, worker.state.tasks[worker.get_current_task()].resource_restrictions or {}))
        return real(self, group, progress)

    monkeypatch.setattr(LocalExecutor, "measure", measure)
    return seen


@pytest.fixture
def chunks(monkeypatch):
    seen, real = [], transfer.ReceivedFiles.receive

    def receive(self, delivery, name, offset, chunk):
        seen.append((worker_name(), name, offset))
        real(self, delivery, name, offset, chunk)

    monkeypatch.setattr(transfer, "CHUNK_BYTES", 6000)
    monkeypatch.setattr(transfer.ReceivedFiles, "receive", receive)
    return seen


@dataclass(frozen=True)
class Negate(Pass):
    name = "negate"

    def run(self, edit):
        edit.model.graph[-1].op_type = "Neg"
        edit.rewritten.append(Rewrite("act", "Relu", "negated"))


def test_a_model_travels_once_in_chunks_and_then_only_recipes_do(on, chunks):
    model = layer(WEIGHT * 2)
    wb.sweep(model, "cleanup", dims={"rows": range(1, 7)}, **on)
    files = [("model.onnx", 0), *(("model.onnx.data", offset) for offset in (0, 6000, 12000))]
    assert sorted(chunks) == [(worker, *part) for worker in "abc" for part in files]

    chunks.clear()
    same_content = layer(WEIGHT * 2)
    report = wb.compare(same_content, same_content.apply("fp16"), **on)
    assert (report.accuracy.verdict, report.accuracy.tolerance, chunks) == ("pass", 1e-2, [])
    assert 0 < report.accuracy.worst_rel_l2 < 1e-2


def test_a_suite_runs_on_the_workers(cluster, tmp_path):
    layer().save(tmp_path / "layer.onnx")
    (tmp_path / "suite.toml").write_text('seconds = 0.01\n[[test]]\nmodel = "layer.onnx"')
    (row,) = wb.suite(tmp_path / "suite.toml", provider="cpu", scheduler=cluster.scheduler_address).rows
    assert any(cluster.scheduler_address in note for note in row.comparison.notes)


@pytest.mark.parametrize(
    "pair",
    [
        lambda model: (model, layer(WEIGHT * np.float32(1.01))),
        lambda model: (model, model.apply(Negate())),
        lambda model: (model.apply("cleanup"), model.apply("cleanup", "quantize:bits=8,block_size=32")),
    ],
    ids=["another model", "a pass of the user's own", "both rewritten already"],
)
def test_the_result_is_that_of_this_machine(on, pair):
    (before, after), inputs = pair(layer()), {"x": np.linspace(-1, 2, 128).reshape(2, 64)}
    there = wb.compare(before, after, inputs=inputs, **on)
    here = wb.compare(before, after, inputs=inputs, **QUICK)
    assert replace(there, latency=None, notes=()) == replace(here, latency=None, notes=())
    assert there.accuracy.worst_rel_l2 > 0


def test_a_race_runs_on_one_worker_and_keeps_its_rounds(on, ran):
    request, model = TrialRequest(**on), layer()
    with Measurer(request) as measurer:
        one, other = measurer.race([request.trial(model, [text]) for text in ("cleanup", "fp16")])
        assert measurer.width == 3
    assert len(ran) == 1
    assert one.latency.rounds_ms["before"] == other.latency.rounds_ms["before"]


def test_a_worker_with_threads_times_one_trial_at_a_time(on, monkeypatch):
    inside, most, real = [], [], LocalExecutor.measure

    def measure(self, group, progress):
        inside.append(group)
        time.sleep(0.05)
        most.append(len(inside))
        outcome = real(self, group, progress)
        inside.pop()
        return outcome

    monkeypatch.setattr(LocalExecutor, "measure", measure)
    wb.sweep(layer(), "cleanup", dims={"rows": range(1, 7)}, **on)  # these workers are threads of one process
    assert most == [1] * 6


def test_unlike_devices_are_not_mixed(on, monkeypatch, ran):
    pretend(monkeypatch, a={"device": "An odd processor"})
    result = wb.sweep(layer(), "cleanup", dims={"rows": range(1, 5)}, **on)
    assert {worker for worker, _ in ran} == {"b", "c"}
    assert "An odd processor" in result.trials[0].notes[-1]


def test_a_gpu_is_preferred_and_asked_for_only_where_it_is_advertised(on, monkeypatch, ran):
    wb.sweep(layer(), "cleanup", dims={"rows": range(1, 4)}, **on)
    assert sorted(ran) == [("a", {}), ("b", {}), ("c", {})]
    ran.clear()
    pretend(monkeypatch, a={"provider": "cuda"}, b={"provider": "cuda"})
    wb.sweep(layer(), "cleanup", dims={"rows": range(1, 3)}, **on)
    assert sorted(ran) == [("a", {"GPU": 1}), ("b", {})]


def test_a_cancel_reaches_the_worker(on, monkeypatch):
    stopped, progress = threading.Event(), wb.Progress()

    def endless(self, group, on_the_worker):
        progress.cancel()
        try:
            for _ in range(6000):
                on_the_worker.raise_if_cancelled()
                time.sleep(0.01)
        finally:
            stopped.set()

    with monkeypatch.context() as patch:
        patch.setattr(LocalExecutor, "measure", endless)
        with pytest.raises(wb.Cancelled):
            wb.compare(layer(), layer(), progress=progress, **on)
        assert stopped.wait(30)
    assert wb.compare(layer(), layer(), **on).accuracy.verdict == "pass"


def older_on_workers(name):
    return "0.0.1" if worker_name() else "0.2.0"


def test_workers_that_cannot_serve_say_why(on, monkeypatch):
    with pytest.raises(
        wb.WorkbenchError, match="and 2 more cannot be used: The CANN provider is not available"
    ):
        wb.compare(layer(), layer(), **on | {"provider": "cann"})
    monkeypatch.setattr(digests, "of_code", lambda: str(worker_name()))
    with pytest.raises(wb.WorkbenchError, match="has other code than this one"):
        wb.compare(layer(), layer(), **on)
    monkeypatch.setattr(importlib.metadata, "version", older_on_workers)
    with pytest.raises(wb.WorkbenchError, match=r"it has ONNX Workbench 0\.0\.1, and this is 0\.2\.0"):
        wb.compare(layer(), layer(), **on)


def test_the_users_mistake_comes_back_from_the_worker(on):
    with pytest.raises(wb.WorkbenchError, match="Unknown node 'acct'"):
        wb.sweep(layer(), "fp16:skip=acct", **on)


def test_a_damaged_parcel_is_not_kept(tmp_path):
    received, label = transfer.ReceivedFiles(tmp_path), transfer.ContentId("digest", "model")
    received.receive("delivery", "model.onnx", 0, b"half")
    with pytest.raises(wb.WorkbenchError, match="damaged"):
        received.accept("delivery", label, {"model.onnx": "the checksum of the whole"})
    assert not list(tmp_path.iterdir())


def test_the_longest_unused_parcels_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "KEPT_CONTENTS", 1)
    received, labels = (
        transfer.ReceivedFiles(tmp_path),
        [transfer.ContentId(digest, "model") for digest in "abc"],
    )
    for label in labels:
        received.receive("delivery", "model.onnx", 0, b"")
        received.accept("delivery", label, {"model.onnx": hashlib.sha256().hexdigest()})
        if label.digest == "a":
            os.utime(tmp_path / "a", (0, 0))
    assert list(map(received.holds, labels)) == [False, True, True]


def test_a_scheduler_without_workers_and_one_that_goes_away(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pool, "FIRST_WORKER_SECONDS", 0)
    with contextlib.ExitStack() as stack:
        with running(tmp_path, {}) as empty:
            measurer = stack.enter_context(Measurer(TrialRequest(scheduler=empty.scheduler_address)))
            monkeypatch.setattr(link, "CONNECT_SECONDS", 2)
            with pytest.raises(
                wb.WorkbenchError, match=r"has no workers\. Start one with: dask worker tcp://"
            ):
                measurer.environment()
        monkeypatch.setattr(pool, "FIRST_WORKER_SECONDS", 60)
        with pytest.raises(wb.WorkbenchError, match=r"connection to the Dask scheduler at .* is lost"):
            measurer.environment()
        monkeypatch.setattr(logging.getLogger("distributed.client"), "handlers", [caplog.handler])
        caplog.clear()
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    ("command", "accepts"), [(("compare", "sample:detector"), False), (("sweep", "--pass", "cleanup"), True)]
)
def test_an_unreachable_scheduler(command, accepts, monkeypatch, capsys):
    monkeypatch.setattr(link, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if accepts:  # and then says nothing, as the near end of a dead tunnel does
            reserved.listen()
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert main([*command, "sample:detector", "--scheduler", address]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"workbench: Cannot reach the Dask scheduler at {address}: ")


@pytest.mark.parametrize("address", ["", 8786, "tcp://127.0.0.1", "nonsense://127.0.0.1"])
def test_what_is_no_address(address):
    with pytest.raises(wb.WorkbenchError, match="tcp://HOST:8786"):
        wb.compare(layer(), layer(), scheduler=address)


def certificate(path: Path):
    """Dask's request for a key that signs itself, shared by all three roles."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=dask -days 1"
    key = path.with_suffix(".key")
    subprocess.run([*make.split(), "-keyout", key, "-out", path], check=True, capture_output=True)
    roles = {
        f"{role}.{part}": file
        for role in ("scheduler", "worker", "client")
        for part, file in (("cert", path), ("key", key))
    }
    return {f"distributed.comm.tls.{name}": str(file) for name, file in {"ca-file": path, **roles}.items()}


def test_tls_by_dasks_own_configuration(tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        with dask.config.set(certificate(tmp_path / "ours.pem")):
            address = stack.enter_context(running(tmp_path, {"a": {}}, "tls")).scheduler_address
            assert address.startswith("tls://")
            assert wb.compare(layer(), layer(), scheduler=address, **QUICK).accuracy.verdict == "pass"
        monkeypatch.setattr(link, "CONNECT_SECONDS", 2)
        with pytest.raises(wb.WorkbenchError, match="names no certificates"):
            wb.compare(layer(), layer(), scheduler=address)
        with (
            dask.config.set(certificate(tmp_path / "other.pem")),
            pytest.raises(wb.WorkbenchError, match="certificate"),
        ):
            wb.compare(layer(), layer(), scheduler=address)
