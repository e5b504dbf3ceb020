"""What one process of the benchmark is to do, and the files through which the processes meet."""

import contextlib
import fcntl
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.whole_models.catalog import ENCODERS, PAST, SMALL_VOCABULARY, TOKENS

RUNS_PER_ROUND, TIMING_SECONDS = 20, 0.6


@dataclass(frozen=True)
class Job:
    kind: str  # "export", "reference", "peer" or "ours"
    model: str
    batches: list[int]
    folder: str  # for the exports and the references, which a later run can use again
    scratch: str  # for this run alone
    device: str
    layers: int | None
    small_vocabulary: bool
    side: str = ""  # the column of its rows
    passes: tuple[str, ...] = ()
    kernels: int = 0
    generate: bool = True

    @property
    def is_encoder(self) -> bool:
        return self.model in ENCODERS

    def stored(self, suffix: str) -> Path:
        cut = f"-{self.layers}-layers" * bool(self.layers) + "-small" * self.small_vocabulary
        return Path(self.folder, f"{self.model}{cut}{suffix}")

    @property
    def exported(self) -> Path:
        return self.stored(".onnx")

    def reference(self, batch: int) -> Path:
        return self.stored(f"-{batch}.npy")

    def inputs(self, batch: int) -> dict[str, np.ndarray]:
        """Seeded, and exact in float16. A decoder gets its prompt and the token after it."""
        random = np.random.default_rng(batch)
        if not self.is_encoder:
            return {"input_ids": random.integers(SMALL_VOCABULARY, size=(batch, PAST + 1))}
        if self.model == "bert":
            ids = random.integers(SMALL_VOCABULARY, size=(batch, TOKENS))
            return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids % 2}
        name, shape = (
            ("input_features", (80, 3000)) if self.model == "whisper" else ("pixel_values", (3, 224, 224))
        )
        return {name: random.standard_normal((batch, *shape), np.float32).astype(np.float16)}

    def report(self, batch: int, output: np.ndarray | None = None, **figures: Any) -> None:
        """Hand a row to the driver, which compares `output` with the reference."""
        row = {"model": self.model, "batch": batch, "side": self.side, **figures}
        path = Path(self.scratch, f"{time.time_ns()}-{os.getpid()}.part")
        if output is not None:
            np.save(path.with_suffix(".npy"), output)
        path.write_text(json.dumps(row))
        path.rename(path.with_suffix(".row"))

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Pause the benchmark's other processes, so that none uses the GPU or the cores meanwhile."""
        with turn(self.scratch):
            me = psutil.Process()
            mine = {me, *me.children(recursive=True)}
            others = [one for one in me.parent().children(recursive=True) if one not in mine]
            try:
                signal_each(others, psutil.Process.suspend)
                yield
            finally:
                signal_each(others, psutil.Process.resume)

    def median_ms(self, run: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
        """The wall time of `run`, which waits for the device, in its best round.

        The first rounds may meet a clock that is still rising, or work that a paused process had queued.
        """

        def once() -> float:
            prepare()
            began = time.perf_counter()
            run()
            return (time.perf_counter() - began) * 1e3

        count, end = RUNS_PER_ROUND if self.device == "cuda" else 1, time.monotonic() + TIMING_SECONDS
        medians: list[float] = []
        while len(medians) < 2 or time.monotonic() < end:
            medians.append(statistics.median(once() for _ in range(count)))
        return min(medians)


@contextlib.contextmanager
def turn(scratch: str) -> Iterator[None]:
    with Path(scratch, "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def signal_each(processes: list[psutil.Process], action: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            action(process)


if __name__ == "__main__":
    import sys

    job = Job(**json.loads(sys.argv[1]))
    if job.kind == "ours":  # a process without PyTorch, as a user's would be
        from benchmarks.whole_models import ours

        ours.measure(job)
    else:
        from benchmarks.whole_models import in_torch

        getattr(in_torch, job.kind)(job)
    sys.stdout.flush()
