"""Shape arithmetic: each distinct size, and each distinct list of sizes, is computed once."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim
from workbench.passes.cleanup.cleaner import Cleaner
from workbench.passes.cleanup.duplicates import signature

_ARITHMETIC = ("Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub")


def note_inputs(graph: ir.Graph, cleaner: Cleaner) -> None:
    for value in graph.inputs:
        for axis, dim in enumerate(cleaner.facts.shape(value) or ()):
            if not isinstance(dim, int):
                cleaner.in_reach.axes.setdefault(dim, (value, axis))


def share(node: ir.Node, cleaner: Cleaner) -> str | None:
    facts, in_reach = cleaner.facts, cleaner.in_reach
    if len(node.outputs) != 1 or facts.dtype(result := node.outputs[0]) != ir.DataType.INT64:
        return None
    shape, elements = facts.shape(result), facts.elements(result)
    dims = tuple(dim for dim in elements or () if dim is not None)
    if shape is None or len(shape) > 1 or not elements or len(dims) < len(elements):
        return None
    if result.is_graph_output() or facts.is_constant(result):
        return None
    found = in_reach.sizes.get((shape, dims))
    if found is None and _is_roundabout(node, dims, cleaner):
        # The shortest way may turn out to be this very node, which is then found here.
        in_reach.nodes.setdefault(
            signature(node.op_identifier(), node.inputs, node.attributes.values()), node
        )
        found = _SizeWriter(node, cleaner).write(dims, scalar=shape == ())
    if found is None or found is result or not _is_alive(found):
        found = result
    in_reach.sizes[shape, dims] = found
    for index, dim in enumerate(dims if shape else ()):
        if not isinstance(dim, int):
            in_reach.listed.setdefault(dim, (found, index))
    if found is result:
        return None
    cleaner.forward(node, found)
    return "Replaced by a shared size"


def _is_alive(value: ir.Value) -> bool:
    producer = value.producer()
    return value.is_initializer() or (producer is not None and producer.graph is not None)


def _is_roundabout(node: ir.Node, dims: Sequence[Dim], cleaner: Cleaner) -> bool:
    """Whether the sizes are all in reach, and reading them there is likely to take fewer nodes."""
    in_reach = cleaner.in_reach
    for dim in dims:
        if not (
            isinstance(dim, int)
            or dim in in_reach.axes
            or dim in in_reach.listed
            or ((), (dim,)) in in_reach.sizes
        ):
            return False
    if node.op_type == "Shape":
        measured = walk.required_input(node, 0)
        only_measured = all(reader.op_type == "Shape" for reader in measured.consumers())
        return only_measured and measured.producer() is not None and not measured.is_graph_output()
    if node.op_type == "Concat":
        return any(cleaner.producer(value, "Concat") for value in node.inputs)
    return len(dims) > 1 or node.op_type not in _ARITHMETIC or dims[0] in in_reach.axes


class _SizeWriter:
    """Reads sizes where they first appear, with nodes that are there already if it can."""

    def __init__(self, node: ir.Node, cleaner: Cleaner) -> None:
        self._node, self._cleaner, self._in_reach = node, cleaner, cleaner.in_reach

    def write(self, dims: Sequence[Dim], scalar: bool) -> ir.Value:
        if all(isinstance(dim, int) for dim in dims):  # a later node has shown what these sizes must be
            return self._cleaner.constant(np.array(dims[0] if scalar else dims, np.int64), "ints")
        if len(dims) == 1:
            return self._one(dims[0], scalar)
        parts: list[ir.Value] = []
        for is_number, run in itertools.groupby(dims, lambda dim: isinstance(dim, int)):
            if is_number:
                parts.append(self._cleaner.int_list([dim for dim in run if isinstance(dim, int)]))
            else:
                parts += (self._one(dim, scalar=False) for dim in run)
        return self._op("Concat", *parts, axis=0)

    def _one(self, dim: Dim, scalar: bool) -> ir.Value:
        in_reach, cleaner = self._in_reach, self._cleaner
        key = (() if scalar else (1,), (dim,))
        if key in in_reach.sizes and _is_alive(in_reach.sizes[key]):
            return in_reach.sizes[key]
        if dim in in_reach.axes and cleaner.edit.opset >= 15 and not scalar:
            tensor, axis = in_reach.axes[dim]
            found = self._op("Shape", tensor, start=axis, end=axis + 1)
        elif dim in in_reach.axes and dim not in in_reach.listed:
            tensor, axis = in_reach.axes[dim]
            found = self._pick(self._op("Shape", tensor), axis, scalar)
        elif dim in in_reach.listed:
            found = self._pick(*in_reach.listed[dim], scalar)
        elif cleaner.edit.opset >= 13:
            found = self._op("Unsqueeze", in_reach.sizes[(), (dim,)], cleaner.int_list([0]))
        else:
            found = self._op("Unsqueeze", in_reach.sizes[(), (dim,)], axes=[0])
        in_reach.sizes[key] = found
        return found

    def _pick(self, sizes: ir.Value, index: int, scalar: bool) -> ir.Value:
        if self._cleaner.facts.shape(sizes) == (1,):
            return self._op("Squeeze", sizes) if scalar else sizes
        position = self._cleaner.constant(np.array(index if scalar else [index], np.int64), "index")
        return self._op("Gather", sizes, position, axis=0)

    def _op(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        key = signature(("", op_type, ""), inputs, ir.convenience.convert_attributes(attributes))
        node = self._in_reach.nodes.get(key)
        if node is None or node.graph is None:
            node = self._cleaner.edit.before(self._node).node(op_type, *inputs, **attributes)
            self._in_reach.nodes[key] = node
        return node.outputs[0]
