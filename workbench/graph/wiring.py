"""Small edits and questions, in constant time.

onnx_ir's own take time in proportion to a value's readers, a node's inputs or a graph's outputs, which makes
a pass quadratic on a wide graph. This is the only file that uses that library's private attributes.
"""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

MANY_INPUTS = 32


def use_count(value: ir.Value) -> int:
    return len(value._uses)


def readers(value: ir.Value) -> Iterator[ir.Node]:
    """Each as often as it reads the value. For a search that stops early, and changes nothing meanwhile."""
    return (use.node for use in value._uses)


def only_reader(value: ir.Value) -> ir.Node | None:
    first = next(readers(value), None)
    return first if all(reader is first for reader in readers(value)) else None


def unlink(node: ir.Node) -> None:
    graph, node.graph = node.graph, None
    assert graph is not None
    graph._nodes.remove(node)


def prepare(node: ir.Node) -> None:
    """Call it on each node of a graph that is about to be edited."""
    if len(node.inputs) > MANY_INPUTS and not node.device_configurations:
        node.__class__ = _WideNode


class _WideNode(ir.Node):
    """Its inputs are a list while they are being replaced, and a tuple again when someone looks."""

    __slots__ = ()
    _inputs: Any

    @property  # type: ignore[misc]
    def inputs(self) -> Any:  # type: ignore[override]
        self._inputs = tuple(self._inputs)
        return self._inputs

    def replace_input_with(self, index: int, value: Any) -> None:
        if isinstance(self._inputs, tuple):
            self._inputs = list(self._inputs)
        old, self._inputs[index] = self._inputs[index], value
        if old is not None:
            old._remove_usage(self, index)
        if value is not None:
            value._add_usage(self, index)

    def resize_inputs(self, new_size: int, /) -> None:
        self._inputs = tuple(self._inputs)
        super().resize_inputs(new_size)


class Redirector:
    """Has all that reads one value read another, the graph's outputs included."""

    def __init__(self) -> None:
        self._positions: dict[ir.Value, int] = {}

    def __call__(self, old: ir.Value, new: ir.Value) -> None:
        while old is not new and old.is_graph_output():
            assert old.graph is not None
            outputs, position = old.graph.outputs, self._positions.get(old, 0)
            if position < len(outputs) and outputs[position] is old:
                outputs[position], self._positions[new] = new, position
            else:
                self._positions.update((value, at) for at, value in enumerate(outputs))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
