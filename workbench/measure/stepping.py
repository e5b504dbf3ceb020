"""Running a model a few nodes at a time, to see every tensor without holding them all.

Each piece is a session of its own, which loads only the weights that it reads. So the whole costs about one
load and one run, and memory holds one piece and the tensors that later nodes still need.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from workbench.errors import RunError
from workbench.graph import maps, pieces, walk
from workbench.graph.editing import Names, remove_dead
from workbench.graph.reading import read_unchecked
from workbench.runtime import tensors
from workbench.runtime.sessions import Target
from workbench.runtime.tensors import Feed

PIECE_BYTES = 256 << 20  # for its results, judged by the largest tensor so far; and again for its weights
FIRST_PIECE_NODES, MOST_PIECE_NODES = 8, 96


class Stepper:
    """Steps through `model`, which was loaded from the target's file and which it may change."""

    def __init__(self, model: ir.Model, target: Target, feed: Feed) -> None:
        self.model, self.order = model, pieces.schedule(model.graph)
        self._target = replace(target, path=Path(f"{target.path}.piece.onnx"), optimized=False)
        self._places = {node: place for place, node in enumerate(self.order)}
        self._readers = Counter(value for node in self.order for value in pieces.computed_reads(node))
        self._live = {value: feed[value.name or ""] for value in model.graph.inputs if value.name in feed}
        self._done: set[ir.Node | None] = set()
        self._largest = max(map(_bytes, self._live.values()), default=0)

    def advance(self, nodes: Iterable[ir.Node]) -> Iterator[dict[ir.Value, Any]]:
        """Run these nodes, and those before them that they need. Gives each piece's results."""
        wanted = (value for node in nodes for value in node.outputs)
        needed = pieces.ancestors(wanted, lambda value: value.producer() in self._done)
        waiting = sorted(needed, key=self._places.__getitem__, reverse=True)
        while waiting:
            room = min(
                MOST_PIECE_NODES if self._done else FIRST_PIECE_NODES, PIECE_BYTES // (self._largest + 1)
            )
            chosen = [waiting.pop()]
            weights = _weight_bytes(chosen[0])
            while (
                waiting
                and len(chosen) < room
                and (weights := weights + _weight_bytes(waiting[-1])) <= PIECE_BYTES
            ):
                chosen.append(waiting.pop())
            yield from self._as_far_as_it_runs(chosen)

    def assume(self, arrays: Mapping[ir.Value, Any]) -> None:
        """Take these for results, and never run the nodes that give them."""
        self._live |= arrays
        self._done.update(value.producer() for value in arrays)

    def values(self, wanted: Iterable[ir.Value]) -> dict[ir.Value, Any]:
        """The contents of a few inputs or results, from a stepper that has not yet moved."""
        chosen = set(wanted)
        found = {value: array for value, array in self._live.items() if value in chosen}
        for results in self.advance(node for value in chosen if (node := value.producer())):
            found |= {value: array for value, array in results.items() if value in chosen}
        return found

    def _as_far_as_it_runs(self, nodes: list[ir.Node]) -> Iterator[dict[ir.Value, Any]]:
        """The results just before a node that fails are the ones that explain it."""
        try:
            yield self._run(nodes)
        except RunError:
            if len(nodes) == 1:
                raise
            yield from self._as_far_as_it_runs(nodes[: len(nodes) // 2])
            yield from self._as_far_as_it_runs(nodes[len(nodes) // 2 :])

    def _run(self, nodes: list[ir.Node]) -> dict[ir.Value, Any]:
        read = [value for node in nodes for value in pieces.computed_reads(node)]
        feed = {value: self._live[value] for value in read if value in self._live}
        outputs = [value for node in nodes for value in node.outputs if value.name and walk.is_used(value)]
        for value, array in feed.items():
            declare(value, array)
        options = ort.SessionOptions()
        options.log_severity_level, options.enable_cpu_mem_arena = 4, False  # a result would keep it all
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            onnx.save(maps.serialize(pieces.piece(self.model, nodes, feed, outputs)), self._target.path)
            by_name = tensors.run(self._target.open(options), {v.name or "": a for v, a in feed.items()})
        finally:
            self._target.path.unlink(missing_ok=True)
        results = {value: by_name[value.name or ""] for value in outputs}
        self._done.update(nodes)
        self._readers.subtract(read)
        self._largest = max(self._largest, *map(_bytes, results.values()))
        self._live = {value: array for value, array in (self._live | results).items() if self._readers[value]}
        return results


def as_it_runs(target: Target, feed: Feed) -> ir.Model:
    """The target's model, with the branch that each If takes on this feed in that If's place.

    A merged decoder has its whole body in one.
    """
    model = read_unchecked(target.path)
    graph = model.graph
    for name in feed.keys() & graph.initializers.keys():  # a default that the user has overridden
        graph.initializers.pop(name).const_value = None
    while True:
        remove_dead(graph)
        for value in (value for node in graph for value in node.outputs):
            value.shape = None  # what a file records may be stale
        conditions = {node: walk.required_input(node, 0) for node in graph if walk.is_op(node, "If")}
        if not conditions:
            return model
        found = Stepper(model, target, feed).values(conditions.values())
        own = (*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs))
        names = Names(value.name for value in own)
        for node, condition in conditions.items():
            stored = None if condition in found else walk.stored_tensor(condition)
            pieces.inline_branch(
                node, bool(np.all(found[condition] if stored is None else stored.numpy())), names
            )


def declare(value: ir.Value, array: Any) -> None:
    """Give the value the type and shape of what it holds. An optional keeps what the file says."""
    if isinstance(value.type, ir.OptionalType):
        return
    if isinstance(array, np.ndarray):
        value.type, value.shape = ir.TensorType(_element_type(array)), ir.Shape(array.shape)
    elif isinstance(array, list) and (not isinstance(array[0], dict) if array else value.type is None):
        maker = value.producer()
        empty = ir.DataType(maker.attributes.get_int("dtype", 1) if maker else 1)  # as SequenceEmpty has it
        value.type = ir.SequenceType(ir.TensorType(_element_type(array[0]) if array else empty))
        value.shape = None


def _element_type(array: np.ndarray[Any, Any]) -> ir.DataType:
    return ir.DataType.STRING if array.dtype.kind in "OUS" else ir.DataType.from_numpy(array.dtype)


def _bytes(array: Any) -> int:
    return sum(map(_bytes, array)) if isinstance(array, list) else getattr(array, "nbytes", 0)


def _weight_bytes(node: ir.Node) -> int:
    return sum(value.const_value.nbytes for value in pieces.reads(node) if value.const_value is not None)
