"""What the rules of `fuse` share: its target, and ways to read weights and biases."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.graph.facts import Facts
from workbench.graph.walk import made_by
from workbench.passes.edit import Edit
from workbench.passes.matching import Fusion, either_way, fuse
from workbench.passes.operands import constant_ints, unpacks

CONTRIB = "com.microsoft"
KERNEL_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)  # what the fused kernels take on the CPU and on CUDA
_DEEPEST_CONSTANT = 16


Rule = Callable[[ir.Node, "Fusing"], Fusion | str | None]


class Fusing:
    def __init__(self, edit: Edit, contrib: bool) -> None:
        self.edit, self.facts, self.opset, self.contrib = edit, edit.facts, edit.opset, contrib
        self.shared: dict[Hashable, Any] = {}  # what one fusion has built that the next can use

    def apply(self, rules: Mapping[str, Rule]) -> None:
        """One walk over the graph, which offers each node to the rule for its operator."""

        def match(node: ir.Node, facts: Facts) -> Fusion | str | None:
            return rules[node.op_type](node, self) if walk.is_op(node, *rules) else None

        for node, fusion in self.edit.matches(match):
            fuse(node, fusion, self.edit)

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


def tolerance(dtype: ir.DataType | None) -> float:
    """How far a constant may be from the one that a formula calls for: about what printing it loses."""
    return 2e-3 if dtype == ir.DataType.FLOAT16 else 2e-5


def is_finite(*arrays: Array) -> bool:
    return all(np.isfinite(array).all() for array in arrays)
