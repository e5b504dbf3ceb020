"""Storing zero points in a chosen type, and handing them to MatMulNBits in one that it takes.

The nodes between the two read only constants, so ONNX Runtime folds them when it loads the model.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.passes.edit import Edit
from workbench.passes.zero_point.layer import DT, FLOATS, NBitsLayer

_ON_THE_WAY = ("Cast", "Add", "Concat", "Reshape", "MatMul")


def stored_form(value: ir.Value) -> ir.Value:
    """The tensor from which `TensorStore.zero_points` made `value`; `value` itself if it is no such thing."""
    source = value
    while (node := source.producer()) and walk.is_op(node, *_ON_THE_WAY):
        source = walk.required_input(node, 0)
    stored = walk.stored_tensor(source) is not None
    return source if stored and walk.is_op(value.producer(), "Cast") else value


def fits_bits(layer: NBitsLayer) -> bool:
    """Whether the zero points are whole, and in the weights' range."""
    return np.array_equal(layer.points, np.clip(np.rint(layer.points), 0, layer.top))


class TensorStore:
    """Puts tensors in the main graph, where every subgraph sees them, and equal ones only once."""

    def __init__(self, edit: Edit) -> None:
        self._edit = edit
        self._first = edit.model.graph[0]
        self._made: dict[tuple[Any, ...], ir.Value] = {}

    def tensor(self, node: ir.Node, label: str, array: Array) -> ir.Value:
        array = np.asarray(array, order="C")
        key = (array.dtype, array.shape, hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest())
        return self.once(key, lambda: self._builder(node).constant(array, label=label))

    def once(self, key: tuple[Any, ...], make: Callable[[], ir.Value]) -> ir.Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def zero_points(self, layer: NBitsLayer, dtype: ir.DataType, as_floats: bool) -> ir.Value:
        """The layer's zero points, stored as `dtype`, and given in the layer's type or else packed."""
        if dtype == DT.UINT8:  # ONNX Runtime reads one dimension or two, but MIGraphX only one
            return self.tensor(layer.node, "zero_points", nbits.pack(layer.points, layer.bits).reshape(-1))
        shift = 128 if dtype == DT.INT8 and layer.bits == 8 else 0
        stored = self.tensor(layer.node, "zero_points", (layer.points - shift).astype(dtype.numpy()))
        build = self._builder(layer.node)
        if as_floats and dtype == layer.dtype:
            return stored
        if as_floats:
            return self.once((stored, layer.dtype), lambda: build.cast(stored, layer.dtype))
        return self.once((stored, "bits", layer.bits), lambda: _packed(build, stored, layer, shift))

    def _builder(self, node: ir.Node) -> Builder:
        return self._edit.builder(self._edit.model.graph, node.name or "", self._first)


def _packed(build: Builder, points: ir.Value, layer: NBitsLayer, shift: int) -> ir.Value:
    """`nbits.pack` in operators that every opset has. Floats hold these small numbers exactly."""
    per_byte = 8 // layer.bits
    if (shift or per_byte > 1) and points.dtype not in FLOATS:
        points = build.cast(points, DT.FLOAT)
    if shift:
        points = build.op("Add", points, build.constant(shift, DT.FLOAT))
    if per_byte > 1:
        if padding := -layer.points.shape[1] % per_byte:
            zeros = build.constant(np.zeros((layer.n, padding)), DT.FLOAT, "padding")
            points = build.concat([points, zeros], axis=1)
        place_values = build.constant([1 << low for low in range(0, 8, layer.bits)], DT.FLOAT, "place_values")
        points = build.op("MatMul", build.reshape(points, [layer.n, -1, per_byte]), place_values)
    return build.cast(points, DT.UINT8)
