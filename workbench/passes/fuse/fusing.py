"""What the fusions share: reading a graph, and putting one node in the place of several."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph import walk, wiring
from workbench.graph.builder import Builder
from workbench.graph.editing import remove_unused
from workbench.graph.walk import made_by
from workbench.passes.edit import Edit
from workbench.passes.operands import constant_ints, unpacks
from workbench.passes.record import SKIPPED

CONTRIB = "com.microsoft"
KERNEL_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)  # what the fused kernels take on the CPU and on CUDA
_DEEPEST_CONSTANT = 16

Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Fusion:
    """A match. `write` adds the new nodes before the one that gives `result`, and returns its stand-in."""

    description: str
    nodes: Sequence[ir.Node]  # all that the fusion takes in
    result: ir.Value
    write: Callable[[Builder], ir.Value]


Rule = Callable[[ir.Node, "Fusing"], Fusion | str | None]


class Fusing:
    def __init__(self, edit: Edit, contrib: bool) -> None:
        self.edit, self.facts, self.opset, self.contrib = edit, edit.facts, edit.opset, contrib
        self.shared: dict[Hashable, Any] = {}  # what one fusion has built that the next can use

    def offer(self, node: ir.Node, rule: Rule) -> None:
        found = rule(node, self)
        if isinstance(found, Fusion) and (skipped := next(filter(self.edit.skips, found.nodes), None)):
            self.edit.decline(skipped, SKIPPED)
        elif isinstance(found, str):
            self.edit.decline(node, found)
        elif found is not None:
            last = found.result.producer()
            assert last is not None
            new = found.write(self.edit.before(last))
            if (fused := new.producer()) is not None:
                self.edit.point_at(node, fused)
            self.edit.record(node, found.description)
            self.substitute(found.result, new)

    def substitute(self, old: ir.Value, new: ir.Value) -> None:
        self.edit.replace(old, new)
        remove_unused(old.producer())  # so that the next match counts readers right

    def contrib_node(self, build: Builder, op_type: str, *inputs: ir.Value | None, **options: Any) -> ir.Node:
        self.edit.import_domain(CONTRIB)
        return build.node(op_type, *inputs, domain=CONTRIB, **options)

    def weight(self, value: ir.Value | None) -> Array | None:
        """A constant that may be stored anew: not one that is unpacked from quantised data, or skipped."""
        if value is None or not self.facts.is_constant(value):
            return None
        pending, visited = [value], 0
        while pending:
            node = pending.pop().producer()
            if node is None or walk.is_op(node, "Constant", "Shape"):
                continue
            visited += 1
            if visited > _DEEPEST_CONSTANT or self.edit.skips(node) or unpacks(node, self.facts):
                return None
            pending += (source for source in node.inputs if source is not None)
        return self.facts.constant(value)

    def scalar(self, value: ir.Value | None, beside: ir.Value) -> float | None:
        """The number in a constant of one element which, broadcast with `beside`, adds no axis."""
        shape = None if value is None or not self.facts.is_constant(value) else self.facts.shape(value)
        if value is None or shape is None or any(dim != 1 for dim in shape):
            return None
        array = self.facts.constant(value) if len(shape) <= len(self.facts.shape(beside) or ()) else None
        return None if array is None else float(array.item())

    def ints(self, node: ir.Node, index: int, attribute: str = "") -> list[int] | None:
        return constant_ints(node, index, attribute, self.facts)

    def added_bias(self, value: ir.Value) -> tuple[ir.Node, ir.Value, ir.Value] | None:
        """Where `value` is x + b, with b a constant as long as the last axis: the Add, x and b."""
        add, shape = made_by(value, "Add"), self.facts.shape(value)
        if add is None or not shape or self.edit.skips(add):
            return None
        for x, bias in either_way(add):
            fits = self.facts.shape(bias) == shape[-1:] and self.facts.shape(x) == shape
            if fits and self.facts.is_constant(bias):
                return add, x, bias
        return None


def only_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads `value`, if it is in the same graph and one of these operators."""
    reader = wiring.only_reader(value)
    if reader is None or value.is_graph_output() or reader.graph is not value.graph:
        return None
    return reader if walk.is_op(reader, *op_types) else None


def either_way(node: ir.Node) -> tuple[tuple[ir.Value, ir.Value], ...]:
    a, b = walk.required_input(node, 0), walk.required_input(node, 1)
    return (a, b), (b, a)


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value:
    return walk.required_input(node, 1 if node.inputs[0] is value else 0)


def leak(nodes: Sequence[ir.Node], result: ir.Value) -> str | None:
    """The reason to decline, where a step on the way to `result` is needed elsewhere."""
    inside = set(nodes)
    for value in (value for node in nodes for value in node.outputs if value is not result):
        if value.is_graph_output() or any(reader not in inside for reader in wiring.readers(value)):
            return "A step inside it is also read elsewhere, so fusing would compute that twice."
    return None


def tolerance(dtype: ir.DataType | None) -> float:
    """How far a constant may be from the one that a formula calls for: about what printing it loses."""
    return 2e-3 if dtype == ir.DataType.FLOAT16 else 2e-5


def is_finite(*arrays: Array) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
