"""A GatherND whose indices only count from 0, such as mask[arange(batch), arange(keys)], is a view.

The indices are computed in each run, so no pattern can be read off them. The nodes that make them prove it.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.facts import Dim, Facts
from workbench.passes.matching import copies

_VIEWS = ("Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Counter:
    """A tensor in which each element is its own position along one axis."""

    axis: int | None  # None where all elements are 0
    count: Dim
    limit: ir.Value | None = None  # holds the count, if that is no fixed number


@dataclass(frozen=True)
class CountedView:
    node: ir.Node
    cuts: dict[int, Counter]  # the axes of the data that may be longer than their counter
    dropped: list[int]  # axes of the data, of which only the first entry is read
    added: list[int]  # axes of the result, of size 1

    def write(self, build: Builder) -> ir.Value:
        x = walk.required_input(self.node, 0)
        for axis, counter in self.cuts.items():
            if isinstance(counter.count, int):
                x = build.slice(x, [0], [counter.count], [axis])
            else:
                assert counter.limit is not None
                x = build.slice(x, [0], build.reshape(counter.limit, [1]), [axis])
        x = build.squeeze(x, self.dropped) if self.dropped else x
        return build.unsqueeze(x, self.added) if self.added else x


def counted_view(node: ir.Node, facts: Facts) -> CountedView | None:
    if not walk.is_op(node, "GatherND") or node.attributes.get_int("batch_dims"):
        return None
    data, indices = (facts.shape(walk.required_input(node, index)) for index in (0, 1))
    joined = walk.made_by(node.inputs[1], "Concat")
    if not data or not indices or joined is None or not indices[-1] == len(joined.inputs) <= len(data):
        return None
    counters = [found for column in joined.inputs if column and (found := _counter(column, facts))]
    axes = [counter.axis for counter in counters if counter.axis is not None]
    added = [axis for axis in range(len(indices) - 1) if axis not in axes]
    if (
        joined.attributes.get_int("axis") not in (-1, len(indices) - 1)
        or len(counters) < len(joined.inputs)
        or any(facts.shape(column) != (*indices[:-1], 1) for column in joined.inputs if column)
        or axes != sorted(set(axes))
        or any(indices[axis] != 1 for axis in added)
    ):
        return None
    cuts = {axis: counter for axis, counter in enumerate(counters) if counter.count != data[axis]}
    return CountedView(node, cuts, [axis for axis, c in enumerate(counters) if c.axis is None], added)


def _counter(value: ir.Value, facts: Facts) -> Counter | None:
    steps: list[ir.Node] = []
    while not facts.is_constant(value) and (step := value.producer()) is not None:
        if not (walk.is_op(step, *_VIEWS, "Add", "Expand") or copies(step, facts)):
            break
        steps.append(step)
        value = walk.required_input(step, 0)
    counter = _source(value, facts)
    for step in reversed(steps):
        counter = counter and _through(step, counter, facts)
    return counter


def _source(value: ir.Value, facts: Facts) -> Counter | None:
    if facts.dtype(value) != ir.DataType.INT64:
        return None
    if (array := facts.constant(value)) is not None:
        if not array.any():
            return Counter(None, 1)
        for axis, count in enumerate(array.shape):
            if (np.moveaxis(array, axis, -1) == np.arange(count)).all():
                return Counter(axis, count)
    elif (counting := walk.made_by(value, "Range")) and (shape := facts.shape(value)):
        start, limit, step = (facts.elements(walk.required_input(counting, index)) for index in range(3))
        if (start, limit, step) == ((0,), shape, (1,)):
            return Counter(0, shape[0], counting.inputs[1])
    return None


def _through(node: ir.Node, counter: Counter, facts: Facts) -> Counter | None:
    """The counter that `node` gives, if its first input is `counter`."""
    old, new = facts.shape(walk.required_input(node, 0)), facts.shape(node.outputs[0])
    if old is None or new is None or facts.dtype(node.outputs[0]) != ir.DataType.INT64:
        return None
    if node.op_type == "Add" and facts.elements(walk.required_input(node, 1)) != (0,):
        return None
    if counter.axis is None or counter.count == 1:
        return Counter(None, 1)
    if node.op_type in _VIEWS:
        before, after = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
        if [old[axis] for axis in before] != [new[axis] for axis in after]:
            return None
        axis = after[before.index(counter.axis)]
    else:
        axis = counter.axis + len(new) - len(old)
    return Counter(axis, counter.count, counter.limit) if new[axis] == counter.count else None
