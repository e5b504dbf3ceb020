"""Writing new nodes, spelled as the model's opset wants them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph.editing import Names

Ints = Sequence[int] | ir.Value
END = np.iinfo(np.int64).max  # a Slice's "to the end"; negated, "to the beginning"


class Builder:
    """Adds nodes to `graph`, in front of `before` or else at the end, named after `stem`.

    Constants become initializers, unless `constant_nodes` is set: a function's body can hold none.
    """

    def __init__(
        self,
        graph: ir.Graph,
        *,
        opset: int,
        names: Names,
        stem: str,
        before: ir.Node | None = None,
        constant_nodes: bool = False,
    ) -> None:
        self.graph, self.opset = graph, opset
        self._names, self._stem, self._before, self._constant_nodes = names, stem, before, constant_nodes
        self._int_lists: dict[tuple[int, ...], ir.Value] = {}

    def node(
        self, op_type: str, *inputs: ir.Value | None, domain: str = "", outputs: int = 1, **attributes: Any
    ) -> ir.Node:
        """Add a node. Attributes that are None are left out."""
        given = {key: value for key, value in attributes.items() if value is not None}
        name = self._fresh(op_type)
        node = ir.node(op_type, inputs, given, domain=domain, num_outputs=outputs, name=name)
        for index, output in enumerate(node.outputs):
            output.name = self._names.fresh(f"{name}_{index}")
        if self._before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self._before, node)
        return node

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Add a node with one output, and return that."""
        return self.node(op_type, *inputs, **attributes).outputs[0]

    def constant(
        self, data: npt.ArrayLike, dtype: ir.DataType | None = None, label: str = "const"
    ) -> ir.Value:
        tensor = ir.Tensor(np.asarray(data, dtype=None if dtype is None else dtype.numpy(), order="C"))
        if self._constant_nodes:
            value = self.op("Constant", value=tensor)
        else:
            value = ir.Value(name=self._fresh(label), const_value=tensor)
            self.graph.register_initializer(value)
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.dims)
        return value

    def ints(self, numbers: Ints) -> ir.Value:
        """A 1-D int64 tensor."""
        if isinstance(numbers, ir.Value):
            return numbers
        key = tuple(map(int, numbers))
        if key not in self._int_lists:
            self._int_lists[key] = self.constant(key, ir.DataType.INT64, "ints")
        return self._int_lists[key]

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        return self.op("Cast", x, to=int(dtype))

    def reshape(self, x: ir.Value, shape: Ints) -> ir.Value:
        """A 0 in `shape` copies the input's dimension at that position."""
        return self.op("Reshape", x, self.ints(shape))

    def transpose(self, x: ir.Value, perm: Sequence[int]) -> ir.Value:
        return self.op("Transpose", x, perm=list(map(int, perm)))

    def expand(self, x: ir.Value, shape: Ints) -> ir.Value:
        return self.op("Expand", x, self.ints(shape))

    def concat(self, parts: Sequence[ir.Value], axis: int = 0) -> ir.Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def squeeze(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._with_axes("Squeeze", x, axes, input_since=13)

    def unsqueeze(self, x: ir.Value, axes: Sequence[int]) -> ir.Value:
        return self._with_axes("Unsqueeze", x, axes, input_since=13)

    def reduce(self, op_type: str, x: ir.Value, axes: Sequence[int], keepdims: bool = True) -> ir.Value:
        since = 13 if op_type == "ReduceSum" else 18
        return self._with_axes(op_type, x, axes, input_since=since, keepdims=int(keepdims))

    def slice(
        self, x: ir.Value, starts: Ints, ends: Ints, axes: Sequence[int], steps: Sequence[int] = ()
    ) -> ir.Value:
        """Before opset 10, Slice takes neither steps nor computed bounds."""
        stepped = any(step != 1 for step in steps)
        if self.opset >= 10:
            return self.op("Slice", x, *map(self.ints, (starts, ends, axes, steps)[: 4 if stepped else 3]))
        if stepped or isinstance(starts, ir.Value) or isinstance(ends, ir.Value):
            raise ValueError(f"Slice cannot say this in opset {self.opset}")
        return self.op("Slice", x, starts=list(map(int, starts)), ends=list(map(int, ends)), axes=list(axes))

    def split(self, x: ir.Value, sizes: Sequence[int], axis: int) -> Sequence[ir.Value]:
        if self.opset >= 13:
            return self.node("Split", x, self.ints(sizes), outputs=len(sizes), axis=axis).outputs
        return self.node("Split", x, outputs=len(sizes), axis=axis, split=list(map(int, sizes))).outputs

    def _with_axes(
        self, op_type: str, x: ir.Value, axes: Sequence[int], input_since: int, **attributes: Any
    ) -> ir.Value:
        if self.opset >= input_since:
            return self.op(op_type, x, self.ints(axes), **attributes)
        return self.op(op_type, x, axes=list(map(int, axes)), **attributes)

    def _fresh(self, label: str) -> str:
        return self._names.fresh(f"{self._stem}/{label}" if self._stem else label)
