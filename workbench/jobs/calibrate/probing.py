"""A layer's harm is how far the outputs move when it alone is quantised.

That is the KL divergence for a decoder, and else the squared relative error. Both add up over layers.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir

from workbench.cores import usable_cores
from workbench.graph.arrays import Array
from workbench.jobs.calibrate.stages import State, cut, first_state
from workbench.measure.divergence import divergences, log_probabilities
from workbench.passes.quantize.layers import Layer
from workbench.progress import Progress
from workbench.runtime.sessions import Target
from workbench.runtime.tensors import Feed

MOST_THREADS = 8  # each holds a run's outputs
LIKELY_TOKENS = 2048  # of a text: nearly all of its probability, for a fraction of the head's work

Changes = Callable[[Layer], Iterator[Array]]  # the errors to try in a layer's weights


class Probing:
    def __init__(
        self,
        model: ir.Model,
        target: Target,
        layers: Sequence[Layer],
        feeds: Sequence[Feed],
        logits: str | None,
    ) -> None:
        self._layers, self._by_divergence = {layer.node: layer for layer in layers}, bool(logits)
        heads = (one for one in layers if one.node.op_type == "MatMul" and one.node.outputs[0].name == logits)
        self._head = next(heads, None)  # where there is one, runs stop at its input
        ends = [v for v in model.graph.outputs if v.name == logits or (not logits and v.producer())]
        self._outputs = [self._head.input] if self._head else ends
        self._stages = cut(model.graph, self._layers, [layer.input for layer in layers], self._outputs)
        self._states = [first_state(model.graph, feed) for feed in feeds]
        self._sessions, state = [], self._states[0]
        for stage in self._stages:
            self._sessions.append(stage.open(model, target, state, threads=1))
            state = stage.trimmed(stage.run(self._sessions[-1], state))
        self._ends = [self._finished(0, state) for state in self._states]
        self._likely = [_likely_rows(self._head, end[0]) if self._head else None for end in self._ends]
        self._expected = list(map(self._scores, self._ends, self._likely))

    def harms(self, changes: Changes, progress: Progress) -> Iterator[tuple[Layer, list[float]]]:
        """A harm for each of a layer's changes."""
        threads, states, batch = min(MOST_THREADS, usable_cores()), self._states, []

        def harms(job: tuple[int, Layer, list[State]]) -> tuple[Layer, list[float]]:
            at, layer, known = job
            tried = ([_disturbed(state, layer, change) for state in known] for change in changes(layer))
            return layer, [self._harm(at + 1, disturbed) for disturbed in tried]

        with ThreadPoolExecutor(threads) as pool:
            for at, stage in enumerate(self._stages):
                progress.report("Measuring each layer's sensitivity", at / len(self._stages))
                states = [stage.run(self._sessions[at], state) for state in states]
                if (layer := self._layers.get(stage.nodes[-1])) and layer.input in states[0]:
                    batch.append((at, layer, states))
                states = list(map(stage.trimmed, states))
                if len(batch) == threads or stage is self._stages[-1]:
                    yield from pool.map(harms, batch)
                    batch = []
        if self._head:
            yield self._head, self._head_harms(self._head, changes)

    def _harm(self, start: int, states: list[State]) -> float:
        found = map(self._scores, (self._finished(start, state) for state in states), self._likely)
        return float(np.mean(list(map(self._distance, self._expected, found))))

    def _head_harms(self, head: Layer, changes: Changes) -> list[float]:
        """Over the whole vocabulary, since each token's row has an error of its own."""
        x = np.concatenate([_by_position(end[0]) for end in self._ends])
        expected = [log_probabilities(x @ head.rows.T)]
        found = (log_probabilities(expected[0] + x @ change.T) for change in changes(head))
        return [self._distance(expected, [one]) for one in found]

    def _finished(self, start: int, state: State) -> list[Array]:
        for stage, session in zip(self._stages[start:], self._sessions[start:], strict=True):
            state = stage.trimmed(stage.run(session, state))
        arrays = (state[value] for value in self._outputs)
        return [array for array in arrays if isinstance(array, np.ndarray) and array.dtype.kind == "f"]

    def _scores(self, ends: list[Array], likely: Array | None) -> list[Array]:
        if likely is not None:
            ends = [_by_position(ends[0]) @ likely.T]
        return list(map(log_probabilities, ends)) if self._by_divergence else ends

    def _distance(self, expected: list[Array], found: list[Array]) -> float:
        if self._by_divergence:
            return min(float(divergences(expected[0], found[0]).mean()), 1e6)
        return sum(map(_squared_error, expected, found))


def _by_position(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).astype(np.float32)


def _likely_rows(head: Layer, x: Array) -> Array:
    shares = np.exp(log_probabilities(_by_position(x) @ head.rows.T)).sum(axis=0)
    return head.rows[np.argsort(-shares, kind="stable")[:LIKELY_TOKENS]].astype(np.float32)


def _disturbed(state: State, layer: Layer, difference: Array) -> State:
    x, result = state[layer.input], layer.node.outputs[0]
    if layer.is_lookup:
        moved = difference[x]
    else:
        moved = (x.T if layer.is_turned else x) @ difference.T * layer.node.attributes.get_float("alpha", 1.0)
    return state | {result: (state[result] + moved).astype(state[result].dtype)}


def _squared_error(expected: Array, found: Array) -> float:
    """An output whose very shape changed, as a detector's may, counts as wholly wrong."""
    if expected.shape != found.shape:
        return 1.0
    finite = np.isfinite(expected)
    want, got = expected[finite].astype(np.float64), found[finite].astype(np.float64)
    return float(np.nan_to_num(np.square(got - want).sum() / (np.square(want).sum() or 1), nan=1, posinf=1))
