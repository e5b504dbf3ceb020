"""What it costs to send a trial through Dask, on loopback, and what a real trial costs beside that.

python -m benchmarks.cluster_overhead scheduling    # empty trials, on the CPU
python -m benchmarks.cluster_overhead sweep         # a real sweep through one worker, and from the store
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import workbench as wb
from benchmarks.loopback import Loopback
from workbench.jobs.trials import Measurer, TrialRequest

SPLITS = "flash-decoding:splits=1/4/16/32"
LENGTHS = {"past_sequence_length": [1023, 8191]}


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def table(megabytes: int) -> wb.Model:
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> table (int64[n] i) => (float[n, 250] y) { y = Gather(w, i) }'
    )
    weight = np.random.default_rng(0).random((max(1, 1000 * megabytes), 250), np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return wb.load(proto)


def empty_trials(scheduler: str | None, count: int) -> float:
    """Seconds for each of many trials that neither verify nor time, but are sent, run and stored."""
    settings, model = TrialRequest(provider="cpu", scheduler=scheduler, seconds=0, fresh=True), table(0)
    trials = [settings.trial(model, verify=False, tolerance=number) for number in range(count)]
    with Measurer(settings) as measurer:
        measurer.environment()
        measurer.all(trials[: 4 * measurer.width])
        return statistics.median(timed(lambda: measurer.all(trials)) / count for _ in range(3))


def scheduling(folder: Path, workers: int) -> None:
    here = empty_trials(None, 50)
    print(f"An empty trial here: {here * 1e3:.1f} ms")
    with Loopback(folder) as cluster:
        cluster.add_workers("0")
        there = empty_trials(cluster.address, 50)
        print(f"Through one worker: {there * 1e3:.1f} ms, so {(there - here) * 1e3:.1f} ms of overhead")
        settings, model = TrialRequest(provider="cpu", scheduler=cluster.address, seconds=0), table(200)
        with Measurer(settings, remember=False) as measurer:
            print(f"On {measurer.environment()}")
            first = timed(lambda: measurer.all([settings.trial(model, verify=False)]))
        print(f"The first trial of a model of 200 MB, with its transfer: {first:.1f} s")
        cluster.add_workers(*map(str, range(1, workers)))
        rate = 1 / empty_trials(cluster.address, 25 * workers)
        print(f"With {workers} workers, one client gets through {rate:.0f} empty trials a second")


def sweep(folder: Path, provider: str, output: Path | None) -> None:
    finished: dict[float, float] = {}  # when each share of the trials was first seen to be done
    progress = wb.Progress(lambda _, done: finished.setdefault(done, time.perf_counter()))
    arguments: dict[str, Any] = {"dims": LENGTHS, "provider": provider}
    with Loopback(folder) as cluster:
        cluster.add_workers("gpu", options=("--nthreads", "4", "--resources", "GPU=1"))
        began = time.perf_counter()
        remote = wb.sweep("sample:decoder", SPLITS, scheduler=cluster.address, progress=progress, **arguments)
    _, first, *later = finished.values()
    each = statistics.mean(np.diff([first, *later]))
    print(f"{remote}\nThe first result after {first - began:.1f} s, and then one each {each:.2f} s")
    began = time.perf_counter()
    stored = wb.sweep("sample:decoder", SPLITS, **arguments)
    print(f"Again, without the scheduler, from the store: {time.perf_counter() - began:.2f} s")
    if output:
        remote.plot().savefig(output, dpi=200)
    assert [replace(t, notes=(), stored=False) for t in stored.trials] == [
        replace(t, notes=()) for t in remote.trials
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("scheduling", "sweep"))
    parser.add_argument("--provider", default="auto")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--plot", type=Path, help="a file for the heat map of the sweep")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["WORKBENCH_TRIALS"] = f"{scratch}/trials"
        if given.part == "sweep":
            sweep(Path(scratch), given.provider, given.plot)
        else:
            scheduling(Path(scratch), given.workers)
