"""Quantising each layer for the inputs that it really gets, and measuring what that does to the outputs."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph.arrays import Array
from workbench.jobs.calibrate.stages import State, cut, first_state
from workbench.measure.divergence import divergences, log_probabilities
from workbench.measure.stepping import as_it_runs
from workbench.passes.edit import Edit
from workbench.passes.quantize import Quantize
from workbench.passes.quantize.layers import Layer, matches
from workbench.passes.quantize.rounding import PARTS, Moments, Quantized, quantize_rows
from workbench.progress import Progress
from workbench.runtime.sessions import Target
from workbench.runtime.tensors import Feed

_ROWS_AT_ONCE = 4096
MOST_THREADS = 8  # each holds a run's outputs


def measure(
    progress: Progress,
    target: Target,
    options: Quantize,
    feeds: Sequence[Feed],
    probes: Sequence[Feed],
    logits: str | None,
) -> tuple[dict[str, Any], dict[str, Array]]:
    """A calibration's numbers and arrays. Sensitivities are measured on `probes`, if there are any."""
    model = as_it_runs(target, feeds[0])
    found = matches(Edit(model), options.match).values()
    layers = [one for one in found if isinstance(one, Layer) and one.node.graph is model.graph]
    made, middle = dict[str, Quantized](), 0.4 if probes else 1.0
    for layer, moments in _with_moments(model, target, layers, feeds if options.method == "gptq" else ()):
        progress.report(f"Quantising {layer.name}", middle * len(made) / len(layers))
        made[layer.key] = quantize_rows(
            layer.rows, method=options.method, moments=moments, **vars(options.format)
        )

    def change(layer: Layer) -> Array:
        difference: Array = options.format.dequantized(made[layer.key], layer.rows.shape[1]) - layer.rows
        return difference

    numbers: dict[str, Any] = {key: {"squares": (q.squared_error, q.squared_norm)} for key, q in made.items()}
    if probes:
        harms = _Probing(model, target, layers, probes, logits).harms(change, progress.part(middle, 1))
        for layer, harm in harms:
            numbers[layer.key]["harm"] = numbers[layer.key].get("harm", 0.0) + harm
    arrays = {f"{key}/{part}": getattr(one, part) for key, one in made.items() for part in PARTS}
    return numbers, {name: array for name, array in arrays.items() if array is not None}


def _with_moments(
    model: ir.Model, target: Target, layers: Sequence[Layer], feeds: Sequence[Feed]
) -> Iterator[tuple[Layer, Moments | None]]:
    """One layer for each matrix, as soon as all the inputs that the matrix multiplies have been seen."""
    readers, waiting = defaultdict(list), defaultdict[str, int](int)
    for layer in layers:
        if feeds and not layer.is_lookup:
            readers[layer.input].append(layer)
            waiting[layer.key] += 1
    sums: dict[str, Moments] = {}
    for value, arrays in _tensors(model, target, layers, list(readers), feeds):
        by_layout: dict[bool, Moments] = {}
        for layer in readers[value]:
            if (turned := _is_turned(layer)) not in by_layout:
                by_layout[turned] = _moments(layer, arrays)
            sums[layer.key] = sums[layer.key] + by_layout[turned] if layer.key in sums else by_layout[turned]
            waiting[layer.key] -= 1
            if not waiting[layer.key]:
                yield layer, sums.pop(layer.key)
    unseen = {layer.key: layer for layer in layers if waiting.get(layer.key, 1)}
    yield from ((layer, None) for layer in unseen.values())


def _tensors(
    model: ir.Model, target: Target, layers: Sequence[Layer], wanted: list[ir.Value], feeds: Sequence[Feed]
) -> Iterator[tuple[ir.Value, list[Array]]]:
    """Each wanted tensor, for all the examples."""
    if not wanted:
        return
    states = [first_state(model.graph, feed) for feed in feeds]
    yield from ((value, [state[value] for state in states]) for value in wanted if value in states[0])
    for stage in cut(model.graph, {layer.node for layer in layers}, wanted):
        session, seen = stage.open(model, target, states[0]), {v: list[Array]() for v in stage.outputs}
        for at, state in enumerate(states):
            states[at] = stage.trimmed(results := stage.run(session, state))
            for value, arrays in seen.items():
                arrays.append(results[value])
        del session
        yield from ((value, seen[value]) for value in wanted if value in seen)


def _is_turned(layer: Layer) -> bool:
    return bool(layer.node.attributes.get_int("transA", 0))


def _moments(layer: Layer, inputs: Sequence[Array]) -> Moments:
    k = layer.rows.shape[1]
    rows = [(x.T if _is_turned(layer) else x).reshape(-1, k) for x in inputs]
    products, together = np.zeros((k, k)), max(1, _ROWS_AT_ONCE // max(1, *map(len, rows)))
    for start in range(0, len(rows), together):
        x = np.concatenate(rows[start : start + together], dtype=np.float32)
        products += x.T @ x
    if not np.isfinite(np.trace(products)):
        raise WorkbenchError(f"On the calibration's examples, the input of {layer.name} holds NaN or Inf.")
    return Moments(products, sum(map(len, rows)))


class _Probing:
    """A layer's harm is how far the outputs move when it alone is quantised.

    That is the KL divergence for a decoder, and else the squared relative error. Both add up over layers.
    """

    def __init__(
        self,
        model: ir.Model,
        target: Target,
        layers: Sequence[Layer],
        feeds: Sequence[Feed],
        logits: str | None,
    ) -> None:
        self._layers, self._by_divergence = {layer.node: layer for layer in layers}, bool(logits)
        self._outputs = [v for v in model.graph.outputs if v.name == logits or (not logits and v.producer())]
        self._stages = cut(model.graph, self._layers, [layer.input for layer in layers], self._outputs)
        self._states = [first_state(model.graph, feed) for feed in feeds]
        self._sessions, state = [], self._states[0]
        for stage in self._stages:
            self._sessions.append(stage.open(model, target, state, threads=1))
            state = stage.trimmed(stage.run(self._sessions[-1], state))
        self._expected = [self._finished(0, state) for state in self._states]

    def harms(self, change: Callable[[Layer], Array], progress: Progress) -> Iterable[tuple[Layer, float]]:
        threads, states, batch = min(MOST_THREADS, os.cpu_count() or 1), self._states, []

        def harm(job: tuple[int, Layer, list[State]]) -> tuple[Layer, float]:
            at, layer, known = job
            difference = change(layer)
            ends = (self._finished(at + 1, _disturbed(state, layer, difference)) for state in known)
            return layer, float(np.mean(list(map(self._distance, self._expected, ends))))

        with ThreadPoolExecutor(threads) as pool:
            for at, stage in enumerate(self._stages):
                progress.report("Measuring each layer's sensitivity", at / len(self._stages))
                states = [stage.run(self._sessions[at], state) for state in states]
                if (layer := self._layers.get(stage.nodes[-1])) and layer.input in states[0]:
                    batch.append((at, layer, states))
                states = list(map(stage.trimmed, states))
                if len(batch) == threads or stage is self._stages[-1]:
                    yield from pool.map(harm, batch)
                    batch = []

    def _finished(self, start: int, state: State) -> list[Array]:
        for stage, session in zip(self._stages[start:], self._sessions[start:], strict=True):
            state = stage.trimmed(stage.run(session, state))
        arrays = (state[value] for value in self._outputs)
        floats = [array for array in arrays if isinstance(array, np.ndarray) and array.dtype.kind == "f"]
        return list(map(log_probabilities, floats)) if self._by_divergence else floats

    def _distance(self, expected: list[Array], found: list[Array]) -> float:
        if self._by_divergence:
            return min(float(divergences(expected[0], found[0]).mean()), 1e6)
        return sum(map(_squared_error, expected, found))


def _disturbed(state: State, layer: Layer, difference: Array) -> State:
    x, result = state[layer.input], layer.node.outputs[0]
    if layer.is_lookup:
        moved = difference[x]
    else:
        moved = (
            (x.T if _is_turned(layer) else x) @ difference.T * layer.node.attributes.get_float("alpha", 1.0)
        )
    return state | {result: (state[result] + moved).astype(state[result].dtype)}


def _squared_error(expected: Array, found: Array) -> float:
    """An output whose very shape changed, as a detector's may, counts as wholly wrong."""
    if expected.shape != found.shape:
        return 1.0
    finite = np.isfinite(expected)
    want, got = expected[finite].astype(np.float64), found[finite].astype(np.float64)
    return float(np.nan_to_num(np.square(got - want).sum() / (np.square(want).sum() or 1), nan=1, posinf=1))
