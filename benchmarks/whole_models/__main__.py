"""Whole models in float16, each replayed as one CUDA graph, beside torch.compile.

Weights are random. Exports and compilations run side by side, each in its own process. While one is timed,
the others are paused. An error is the relative L2 distance of the first output from PyTorch in float32.
With `--device cpu` the peer is not compiled: that only tries the benchmark, and its times mean nothing.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.whole_models.catalog import ARCHITECTURES, CAPACITY, DECODERS, ENCODERS
from benchmarks.whole_models.jobs import Job, signal_each, turn

PEER = "torch.compile"
HALF, DECODE = "fp16:keep_io_types=false", f"llm-decode:max_length={CAPACITY}"
GROUPS = {"encoders": list(ENCODERS), "decoders": list(DECODERS)}
ENCODER_SIDES = {"ours": ["fast"]}
DECODER_SIDES = {"ours": [DECODE], "4 bits": ["quantize:bits=4", DECODE]}
THREADS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), "2")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("models", nargs="+", choices=[*GROUPS, *ARCHITECTURES], metavar="MODEL", help="%(choices)s")
    add("--batches", type=int, nargs="+", help="by default 1 and 32, or 1 and 16 for a decoder")
    add(
        "--ours",
        action="append",
        metavar="'[LABEL@]PASS PASS...'",
        help=f"the passes after {HALF}; repeat it to compare several lists.\n"
        f"By default {ENCODER_SIDES}, or for a decoder\n{DECODER_SIDES}",
    )
    add("--no-peer", action="store_true", help="leave out torch.compile")
    add("--no-ours", action="store_true", help="leave out our side")
    add("--no-generate", action="store_true", help="leave out wb.generate")
    add("--layers", type=int, help="at most this many layers, or this many in each stage")
    add("--small-vocabulary", action="store_true")
    add("--kernels", type=int, default=0, metavar="N", help="print the N costliest kernels of our replay")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--folder", type=Path, help="keep the exports and references here, and use those that are there")
    add("--json", type=Path, help="the file for the rows, which is written again after each")
    add("--seconds", type=float, default=3600, help="stop whatever has not finished by then")
    return parser.parse_args()


def plan(arguments: argparse.Namespace, scratch: str) -> Iterator[Job]:
    given = {}
    for text in arguments.ours or ():
        label, _, passes = text.rpartition("@")
        given[label or (f"ours {len(given) + 1}" if given else "ours")] = passes.split()
    for name in dict.fromkeys(name for word in arguments.models for name in GROUPS.get(word, [word])):
        batches = arguments.batches or [1, 32 if name in ENCODERS else 16]
        folder, cut = str(arguments.folder or scratch), (arguments.layers, arguments.small_vocabulary)
        job = Job("export", name, batches, folder, scratch, arguments.device, *cut)
        if not arguments.no_ours:
            if not job.exported.exists():
                yield job
            wishes = {"kernels": arguments.kernels, "generate": not arguments.no_generate}
            for side, passes in (given or (ENCODER_SIDES if job.is_encoder else DECODER_SIDES)).items():
                yield replace(job, kind="ours", side=side, passes=(HALF, *passes), **wishes)
        if not all(job.reference(batch).exists() for batch in batches):
            yield replace(job, kind="reference")
        if not arguments.no_peer:
            yield from (replace(job, kind="peer", side=PEER, batches=[batch]) for batch in batches)


class Run:
    """Starts each job as soon as it can, and prints each row as soon as its reference is there."""

    def __init__(self, arguments: argparse.Namespace, scratch: str) -> None:
        self.arguments, self.scratch, self.began = arguments, Path(scratch), time.monotonic()
        self.waiting = list(plan(arguments, scratch))
        self.of_model = {job.model: job for job in self.waiting}
        self.running: dict[subprocess.Popen[bytes], tuple[Job, Path]] = {}
        self.rows: list[dict[str, Any]] = []
        card = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        self.device = "CPU" if arguments.device == "cpu" else subprocess.check_output(card, text=True).strip()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def finish(self) -> None:
        try:
            while (self.waiting or self.running) and self.seconds < self.arguments.seconds:
                for job in [job for job in self.waiting if self._can_start(job)]:
                    self._start(job)
                time.sleep(0.1)
                for process in [process for process in self.running if process.poll() is not None]:
                    self._ended(process)
                self._collect()
        finally:
            signal_each(psutil.Process().children(recursive=True), psutil.Process.kill)
        unfinished = [*self.waiting, *(job for job, _ in self.running.values())]
        self.waiting, self.running = [], {}
        self._collect()
        for job in unfinished:
            self._add({"model": job.model, "side": job.side or job.kind, "failure": "The time ran out."})

    def _is_due(self, kind: str, model: str) -> bool:
        jobs = (*self.waiting, *(job for job, _ in self.running.values()))
        return any((job.kind, job.model) == (kind, model) for job in jobs)

    def _can_start(self, job: Job) -> bool:
        return job.kind != "ours" or not self._is_due("export", job.model)

    def _start(self, job: Job) -> None:
        self.waiting.remove(job)
        log = self.scratch / f"{time.time_ns()}.log"
        command = [sys.executable, "-m", "benchmarks.whole_models.jobs", json.dumps(asdict(job))]
        with log.open("wb") as file:
            process = subprocess.Popen(command, stdout=file, stderr=file, env=THREADS | dict(os.environ))
        if job.kind == "peer":  # so that our rows come first
            psutil.Process(process.pid).nice(15)
        self.running[process] = job, log

    def _ended(self, process: subprocess.Popen[bytes]) -> None:
        job, log = self.running.pop(process)
        said = log.read_text(errors="replace").strip()
        if process.returncode:
            with turn(job.scratch):  # it may have died while the others were paused
                signal_each(psutil.Process().children(recursive=True), psutil.Process.resume)
            failure = f"Exit status {process.returncode}. {said[-1500:]}"
            self._add({"model": job.model, "side": job.side or job.kind, "failure": failure})
        elif job.kind == "export":
            print(f"{self.seconds:4.0f} s  {job.model} is exported", flush=True)
        elif job.kind == "ours" and said:
            print(f"{job.model}, {job.side}, said: {said[-500:]}", flush=True)

    def _collect(self) -> None:
        for path in sorted(self.scratch.glob("*.row")):
            row = json.loads(path.read_text())
            reference, output = self.of_model[row["model"]].reference(row["batch"]), path.with_suffix(".npy")
            if output.exists() and reference.exists():
                wanted, got = (np.load(file).astype(np.float32).ravel() for file in (reference, output))
                row["error"] = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
            elif output.exists() and self._is_due("reference", row["model"]):
                continue
            path.unlink()
            self._add(row)

    def _add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        shown = {key: value for key, value in row.items() if key not in ("model", "side", "kernels")}
        figures = ", ".join(
            f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in shown.items()
            if value is not None and key not in ("torch", "onnxruntime")
        )
        print(f"{self.seconds:4.0f} s  {row['model']}, {row['side']}: {figures}", flush=True)
        if kernels := row.get("kernels"):
            print_kernels(kernels, self.arguments.kernels)
        if self.arguments.json:
            self.arguments.json.write_text(json.dumps({"device": self.device, "rows": self.rows}, indent=1))


def print_kernels(kernels: list[dict[str, Any]], count: int) -> None:
    total = {key: sum(kernel[key] for kernel in kernels) for key in ("us", "launches")}
    names = [kernel["name"] for kernel in kernels[:count]]
    if shutil.which("c++filt"):
        names = subprocess.check_output(["c++filt", "-p", *names], text=True).splitlines()
    for kernel, name in [*zip(kernels, names, strict=False), (total, "all kernels")]:
        print(f"{kernel['us']:14.1f} µs {kernel['launches']:5.0f}x  {name[:80]}", flush=True)


def print_table(rows: list[dict[str, Any]], device: str) -> None:
    """Each side's time and error, and how many times as fast as the peer it is."""
    timed = {(row["model"], row["batch"], row["side"]): row for row in rows if "ms" in row}
    sides = sorted({side for _, _, side in timed}, key=lambda side: (side != PEER, side))
    speedups: dict[tuple[str, str, int], list[float]] = {}
    print(f"\n{device}\n\n| model | batch | {' | '.join(sides)} |\n{'| --- ' * (len(sides) + 2)}|")
    for model, batch in sorted(
        {key[:2] for key in timed}, key=lambda k: (list(ARCHITECTURES).index(k[0]), k)
    ):
        cells, peer = [], timed.get((model, batch, PEER))
        for side in sides:
            row = timed.get((model, batch, side), {})
            parts = [f"{row['ms']:.3f} ms"] if row else []
            if row and peer and side != PEER:
                group = "encoders" if model in ENCODERS else "decoders"
                speedups.setdefault((group, side, batch), []).append(peer["ms"] / row["ms"])
                parts.append(f"{peer['ms'] / row['ms']:.2f}x")
            if "error" in row:
                parts.append(f"error {row['error']:.1e}")
            if row.get("no_graph"):
                parts.append("no graph")
            cells.append(", ".join(parts))
        print(f"| {model} | {batch} | {' | '.join(cells)} |")
    for (group, side, batch), ratios in sorted(speedups.items()):
        mean = statistics.geometric_mean(ratios)
        print(
            f"{side}, batch {batch}: {mean:.2f}x the peer's speed (geometric mean of {len(ratios)} {group})"
        )


def main() -> int:
    arguments = parse_arguments()
    if arguments.folder:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="whole-models-") as scratch:
        run = Run(arguments, scratch)
        run.finish()
    print_table(run.rows, run.device)
    return any("failure" in row for row in run.rows)


if __name__ == "__main__":
    sys.exit(main())
