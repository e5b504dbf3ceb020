"""The GPU runs that ship with the samples, found by model, passes and sizes."""

import functools
import importlib.resources
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.measure.inputs import open_dimensions
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model

SPLIT_PASS = "flash-decoding"


def effective_passes(model: Model) -> tuple[str, ...]:
    """The passes that changed something. A recording holds for any recipe that comes to the same."""
    return tuple(step.text for step in model.steps if step.rewritten)


def find(tuned: Model, dims: Mapping[str, int] | None = None) -> Comparison | None:
    """The recording of just this model, these passes and these sizes."""
    runs = [run for run in runs_of(tuned) if run.passes == effective_passes(tuned)]
    return next((run for run in runs if _distance(run, tuned, dims) == 0), None)


def split_curve(tuned: Model, dims: Mapping[str, int] | None = None) -> Sweep | None:
    """The recorded sweep of the split count at the nearest sizes. Its trials say which those are."""
    curves: dict[str, list[Comparison]] = {}
    for run in runs_of(tuned):
        if split_count(run.passes) is not None:
            others = [text for text in run.passes if not text.startswith(SPLIT_PASS)]
            curves.setdefault(repr((run.dims, others)), []).append(run)
    whole = [runs for runs in curves.values() if len(runs) > 2]
    return Sweep(tuple(min(whole, key=lambda runs: _distance(runs[0], tuned, dims)))) if whole else None


def split_count(passes: Sequence[str]) -> int | str | None:
    """The split count among passes in text form: a number, "auto", or None where nothing is split."""
    for text in reversed(passes):
        if text.startswith(f"{SPLIT_PASS}:splits="):
            count = text.partition("=")[2].partition(",")[0]
            return int(count) if count.isdigit() else count
    return None


def runs_of(model: Model) -> list[Comparison]:
    return [run for run in _all_runs() if run.fingerprint == model.original.fingerprint]


def _distance(run: Comparison, tuned: Model, dims: Mapping[str, int] | None) -> float:
    wanted = _open_dimensions(tuned.original, tuple((dims or {}).items()))
    return sum(abs(math.log((size + 1) / (run.dims[label] + 1))) for label, size in wanted.items())


@functools.lru_cache(maxsize=8)
def _open_dimensions(model: Model, dims: tuple[tuple[str, int], ...]) -> dict[str, int]:
    return open_dimensions(model, dict(dims))


@functools.cache
def _all_runs() -> list[Comparison]:
    folder = importlib.resources.files("workbench.sample_models") / "recorded"
    files = sorted(folder.iterdir(), key=lambda file: file.name) if folder.is_dir() else []
    lines = (line for file in files for line in file.read_text(encoding="utf-8").splitlines())
    return [replace(Comparison.from_dict(json.loads(line)), recorded=True) for line in lines]
