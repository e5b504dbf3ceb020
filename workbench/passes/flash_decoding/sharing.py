"""Building nodes so that what several layers need is built once."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph.builder import Builder
from workbench.graph.facts import Dim
from workbench.graph.walk import made_by
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding import operators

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
        store = super().constant
        return self.once((array.dtype, array.shape, array.tobytes()), lambda: store(array, label=label))

    def once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        if key not in self._built:
            self._built[key] = make()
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
        return self.once(
            size, lambda: self.op("Gather", self.op("Shape", value), self.constant(axis, ir.DataType.INT64))
        )

    def exceeds(self, value: ir.Value, number: float) -> ir.Value:
        dtype = self.facts.dtype(value)
        if dtype == ir.DataType.BFLOAT16:  # which CUDA's Greater does not take
            value, dtype = self.cast(value, ir.DataType.FLOAT), ir.DataType.FLOAT
        return self.op("Greater", value, self.constant(number, dtype))

    def negated(self, condition: ir.Value) -> ir.Value:
        node = made_by(condition, "Not")
        return self.op("Not", condition) if node is None else operators.first(node)
