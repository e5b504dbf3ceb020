"""The range to give each tensor's 256 levels: the one with the least squared error on the examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph.arrays import Array
from workbench.jobs.calibrate.stages import cut, first_state
from workbench.measure.stepping import as_it_runs
from workbench.passes.edit import Edit
from workbench.passes.int8 import Int8
from workbench.passes.int8.static import observed_tensors
from workbench.passes.quantize.layers import matches
from workbench.progress import Progress
from workbench.runtime.sessions import Target
from workbench.runtime.tensors import Feed

# A float32's upper 16 bits are its bin. So the histogram needs no range beforehand, and one pass is enough.
_BINS = 1 << 16
_SHARES = np.geomspace(1, 0.1, 48)  # of the largest magnitude: the ends that are tried
CLIPPING_WEIGHT = 4.0  # clipped values all err to one side, and they are the ones that a network reacts to


def measure(progress: Progress, target: Target, options: Int8, feeds: Sequence[Feed]) -> dict[str, Any]:
    edit = Edit(model := as_it_runs(target, feeds[0]))
    observed = observed_tensors(matches(edit, options.match), model.graph, edit.facts)
    wanted = [value for value in observed if value.graph is model.graph]
    stages = cut(model.graph, (), wanted)
    sessions = [stage.open(model, target, first_state(model.graph, feeds[0])) for stage in stages]
    counts = {value: np.zeros(_BINS, np.int64) for value in wanted}
    channels: dict[ir.Value, Array] = {}  # each one's largest magnitude, below zero and above
    for done, feed in enumerate(feeds):
        progress.report(f"Measuring ranges, {done + 1} of {len(feeds)}", done / len(feeds))
        state = first_state(model.graph, feed)
        for stage, session in zip(stages, sessions, strict=True):
            state = stage.run(session, state)
        for value in counts.keys() & state.keys():
            counts[value] += histogram(array := state[value])
            if array.size and _is_convolved(value):
                others = (0, *range(2, array.ndim))
                ends = np.stack([-array.min(others), array.max(others)])
                channels[value] = np.maximum(channels.get(value, 0), ends)
    seen = {value.name or "": found for value, found in counts.items() if found.any()}
    return {"channels": {v.name: (ends * [[-1], [1]]).tolist() for v, ends in channels.items()}} | {
        key: {name: best_range(name, found, symmetric) for name, found in seen.items()}
        for key, symmetric in (("ranges", False), ("symmetric_ranges", True))
    }


def _is_convolved(value: ir.Value) -> bool:
    return any(reader.op_type in ("Conv", "MaxPool") for reader in value.consumers())


def histogram(array: Array) -> Array:
    """Rounded away from zero, so that a bound such as ReLU6's stays what it is."""
    bits = np.ascontiguousarray(array, np.float32).view(np.uint32).ravel()
    return np.bincount((bits + np.uint32(0xFFFF)) >> 16, minlength=_BINS)


def best_range(name: str, counts: Array, symmetric: bool) -> tuple[float, float]:
    """It holds zero. A narrower range clips a few values, and has finer steps for all the others."""
    bins = np.flatnonzero(counts).astype(np.uint32)
    bins = bins[bins & 0x7FFF != 0]  # zero is a level of every grid
    values, weights = (bins << 16).view(np.float32), counts[bins]
    if not np.isfinite(values).all():
        raise WorkbenchError(f"On the calibration's examples, {name} holds NaN or Inf.")
    lows, highs = (float(end) * _SHARES for end in (values.min(initial=0), values.max(initial=0)))
    if symmetric:
        lows = -(highs := np.maximum(highs, -lows))
    below, above = (
        np.square(np.maximum(sign * (values - ends[:, None]), 0)) @ weights
        for sign, ends in ((-1, lows), (1, highs))
    )
    rounding = weights.sum() * np.square((highs - lows[:, None]) / 255) / 12
    errors = CLIPPING_WEIGHT * (below[:, None] + above) + rounding
    low, high = [errors.diagonal().argmin()] * 2 if symmetric else divmod(int(errors.argmin()), len(highs))
    return float(lows[low]), float(highs[high])
