"""Quantising each layer for the inputs that it really gets, and measuring what that does to the outputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph.arrays import Array
from workbench.interface import ModelInterface
from workbench.jobs.calibrate.probing import Probing
from workbench.jobs.calibrate.stages import cut, first_state
from workbench.measure.stepping import as_it_runs
from workbench.passes.edit import Edit
from workbench.passes.quantize import Quantize
from workbench.passes.quantize.common_part import common_part
from workbench.passes.quantize.formats import refinable_rows
from workbench.passes.quantize.layers import Layer, matches
from workbench.passes.quantize.rounding import Moments, Quantized, quantize_rows
from workbench.progress import Progress
from workbench.runtime.sessions import Target
from workbench.runtime.tensors import Feed

_ROWS_AT_ONCE = 4096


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
    by_token = (one for one in layers if one.is_lookup or one.node.outputs[0].name == logits)
    tables = {layer.key: counts for layer in by_token if logits and (counts := refinable_rows(layer))}
    made, middle = dict[str, Quantized](), 0.4 if probes else 1.0
    for layer, moments in _with_moments(model, target, layers, feeds if options.method == "gptq" else ()):
        progress.report(f"Quantising {layer.name}", middle * len(made) / len(layers))
        common = common_part(layer.rows) if layer.key in tables else None
        made[layer.key] = quantize_rows(
            layer.rows, method=options.method, moments=moments, common=common, **vars(options.format)
        )

    numbers: dict[str, Any] = {key: {"squares": (q.squared_error, q.squared_norm)} for key, q in made.items()}
    for key, one in made.items():
        numbers[key] |= {"common_bytes": sum(array.nbytes for array in one.common)} if one.common else {}

    def changes(layer: Layer) -> Iterator[Array]:
        """The whole error, and then what is left of it as more and more of the first rows are refined."""
        difference: Array = options.format.dequantized(made[layer.key], layer.rows.shape[1]) - layer.rows
        for count in (0, *tables.get(layer.key, ())):
            difference[:count] = 0
            yield difference

    if probes:
        totals: dict[str, Array] = {}
        probing = Probing(model, target, layers, probes, logits)
        for layer, harms in probing.harms(changes, progress.part(middle, 1)):
            totals[layer.key] = np.add(totals.get(layer.key, 0.0), harms)
        for key, total in totals.items():
            numbers[key]["harm"], *left = total.tolist()
            numbers[key] |= {"refined": list(zip(tables[key], left, strict=True))} if left else {}
    return numbers, {
        f"{key}/{part}": array for key, one in made.items() for part, array in one.arrays.items()
    }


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
    writers = _cache_writers(model, layers)
    for value, arrays in _tensors(model, target, layers, list(readers), feeds):
        by_kind: dict[tuple[bool, bool], Moments] = {}
        for layer in readers[value]:
            if (kind := (layer.is_turned, layer in writers)) not in by_kind:
                by_kind[kind] = _moments(layer, arrays, layer in writers)
            sums[layer.key] = sums[layer.key] + by_kind[kind] if layer.key in sums else by_kind[kind]
            waiting[layer.key] -= 1
            if not waiting[layer.key]:
                yield layer, sums.pop(layer.key)
    unseen = {layer.key: layer for layer in layers if waiting.get(layer.key, 1)}
    yield from ((layer, None) for layer in unseen.values())


def _cache_writers(model: ir.Model, layers: Sequence[Layer]) -> set[Layer]:
    """The last layers before each present."""
    results = {layer.node.outputs[0] for layer in layers}
    pending = list(ModelInterface(model).cache.presents.values())
    seen = set(pending)
    while pending:
        value = pending.pop()
        if value not in results and (node := value.producer()) and node.op_type != "Shape":
            pending += (new := {one for one in node.inputs if one is not None} - seen)
            seen |= new
    return {layer for layer in layers if layer.node.outputs[0] in seen}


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


def _moments(layer: Layer, inputs: Sequence[Array], writes_cache: bool) -> Moments:
    k = layer.rows.shape[1]
    rows = [(x.T if layer.is_turned else x).reshape(-1, k) for x in inputs]
    firsts: list[Array] = []
    for at, text in enumerate(rows if writes_cache else ()):
        length = inputs[at].shape[1] if inputs[at].ndim == 3 else len(text)  # a batch holds several texts
        if length > 1:
            firsts += list(text[::length].copy())
            rows[at] = text.reshape(-1, length, k)[:, 1:].reshape(-1, k)
    products, together = np.zeros((k, k)), max(1, _ROWS_AT_ONCE // max(1, *map(len, rows)))
    for start in range(0, len(rows), together):
        x = np.concatenate(rows[start : start + together], dtype=np.float32)
        products += x.T @ x
    if not np.isfinite(np.trace(products) + np.sum(firsts, dtype=np.float64)):
        raise WorkbenchError(f"On the calibration's examples, the input of {layer.name} holds NaN or Inf.")
    return Moments(products, sum(map(len, rows)), tuple(firsts))
