"""Building nodes so that what several layers need is built once."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.facts import Dim
from workbench.graph.walk import made_by
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding import operators

ELEMENTWISE = frozenset(
    {
        "Add",
        "And",
        "Cast",
        "Div",
        "Equal",
        "Greater",
        "Less",
        "Max",
        "Min",
        "Mul",
        "Neg",
        "Not",
        "Or",
        "Sub",
        "Where",
    }
)
DEEPEST = 8

Built = dict[Hashable, Any]


class SharingBuilder(Builder):
    """Gives back a node of the same graph that already computes what is asked. Sort the graph afterwards."""

    def __init__(self, edit: Edit, built: Built, named_after: ir.Node, before: ir.Node) -> None:
        assert before.graph is not None
        super().__init__(
            before.graph,
            opset=edit.opset,
            names=edit.names,
            stem=named_after.name or "",
            before=before,
            constant_nodes=edit.model.ir_version < 4,
        )
        self.facts = edit.facts
        self._built: Built = built.setdefault(before.graph, {})

    def node(
        self, op_type: str, *inputs: ir.Value | None, domain: str = "", outputs: int = 1, **attributes: Any
    ) -> ir.Node:
        key = (domain, op_type, inputs, outputs, repr(attributes))
        if op_type == "Constant" or domain or key not in self._built:
            self._built[key] = super().node(op_type, *inputs, domain=domain, outputs=outputs, **attributes)
        node: ir.Node = self._built[key]
        return node

    def constant(
        self, data: npt.ArrayLike, dtype: ir.DataType | None = None, label: str = "const"
    ) -> ir.Value:
        array = np.asarray(data, dtype=None if dtype is None else dtype.numpy())
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._built:
            self._built[key] = super().constant(array, label=label)
        value: ir.Value = self._built[key]
        return value

    def as_type(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if self.facts.dtype(value) == dtype else self.cast(value, dtype)

    def size(self, value: ir.Value, axis: int) -> ir.Value:
        """An axis's size as an int64 scalar, read from the first tensor that was asked for that size."""
        shape = self.facts.shape(value)
        size: Dim | tuple[ir.Value, int] = (value, axis) if shape is None else shape[axis]
        if isinstance(size, int):
            return self.constant(size, ir.DataType.INT64)
        if size not in self._built:
            position = self.constant(axis, ir.DataType.INT64)
            self._built[size] = self.op("Gather", self.op("Shape", value), position)
        found: ir.Value = self._built[size]
        return found

    def exceeds(self, value: ir.Value, number: float) -> ir.Value:
        dtype = self.facts.dtype(value)
        if dtype == ir.DataType.BFLOAT16:  # which CUDA's Greater does not take
            value, dtype = self.cast(value, ir.DataType.FLOAT), ir.DataType.FLOAT
        return self.op("Greater", value, self.constant(number, dtype))

    def negated(self, condition: ir.Value) -> ir.Value:
        node = made_by(condition, "Not")
        return self.op("Not", condition) if node is None else operators.first(node)

    def narrowed(self, value: ir.Value, depth: int = DEEPEST) -> ir.Value:
        """A mask that broadcasts to `value`, without the Expands that went into it. Layers share it."""
        if ("narrowed", value) not in self._built:
            self._built["narrowed", value] = self._narrowed(value, depth)
        found: ir.Value = self._built["narrowed", value]
        return found

    def _narrowed(self, value: ir.Value, depth: int) -> ir.Value:
        node = value.producer()
        if node is None or node.domain or not depth or value is not node.outputs[0]:
            return value
        if node.op_type == "Expand" or operators.copies(node, self.facts):
            return self.narrowed(operators.first(node), depth - 1)
        inputs = list(node.inputs)
        if node.op_type in ELEMENTWISE:
            inputs = [self.narrowed(walk.required_input(node, i), depth - 1) for i in range(len(inputs))]
        elif node.op_type not in ("Slice", *operators.RESHAPES):
            return value
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        key = ("like", node.op_type, tuple(map(self._identity, inputs)), repr(attributes))
        if key not in self._built:
            shapes = [[v and self.facts.shape(v) for v in values] for values in (inputs, node.inputs)]
            self._built[key] = (
                value if shapes[0] == shapes[1] else self.op(node.op_type, *inputs, **attributes)
            )
        found: ir.Value = self._built[key]
        return found

    def _identity(self, value: ir.Value | None) -> Hashable:
        """The same for two values that are sure to be equal."""
        if value is None:
            return None
        contents: Hashable = operators.scalar(value, self.facts)
        if (elements := self.facts.elements(value)) is not None and None not in elements:
            contents = elements
        return value if contents is None else (self.facts.dtype(value), self.facts.shape(value), contents)
