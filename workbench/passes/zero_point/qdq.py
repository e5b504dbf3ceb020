"""Moving QuantizeLinear and DequantizeLinear between uint8 and int8.

(q - z) * s is unchanged when q and z both move by 128, and so is where QuantizeLinear saturates.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array
from workbench.passes.edit import Edit
from workbench.passes.record import SKIPPED
from workbench.passes.zero_point.layer import DT, type_name
from workbench.passes.zero_point.storage import TensorStore

# These only move or pick the elements of their first input, and take both types.
_MOVERS = (
    *("Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
_COSTS = {
    DT.UINT8: "QuantizeLinear and DequantizeLinear now use uint8, which TensorRT does not take. On x86, "
    "listing the weights in skip keeps them int8, which is often faster. Measure both forms.",
    DT.INT8: "QuantizeLinear and DequantizeLinear now use int8. On x86, ONNX Runtime computes in float "
    "around an int8 tensor that has several readers. Measure both forms.",
}
_MIXED = (
    "Some quantised tensors kept their type. ONNX Runtime fuses an operator only if its tensors' types agree."
)


def is_quantize(node: ir.Node | None) -> bool:
    return node is not None and node.op_type == "QuantizeLinear" and node.domain in ("", "com.microsoft")


def is_dequantize(node: ir.Node | None) -> bool:
    return node is not None and node.op_type == "DequantizeLinear" and node.domain in ("", "com.microsoft")


@dataclass(frozen=True)
class QuantizedTensor:
    """One quantised tensor, from its QuantizeLinear or its constant to all that dequantise it."""

    values: list[ir.Value]
    zero_points: dict[ir.Node, Array]
    constant: Array | None


def convert_pairs(edit: Edit, store: TensorStore, dtype: ir.DataType) -> None:
    """Each quantised tensor counts once, at its QuantizeLinear or at the node that reads the constant."""
    old = DT.INT8 if dtype == DT.UINT8 else DT.UINT8
    dequantizers = [
        n for n in walk.nodes(edit.model.graph) if is_dequantize(n) and walk.is_used(n.outputs[0])
    ]
    heads = dict.fromkeys(_head(node) for node in dequantizers if _type(node, edit) == old)
    regions = {head: _region(head, old, edit) for head in heads}
    for head, region in regions.items():
        if isinstance(region, str):
            edit.decline(head, region)
            continue
        if region.constant is not None:
            head.replace_input_with(0, store.tensor(head, "quantized", _shifted(region.constant)))
        for value in region.values:
            if value.type is not None:
                value.type = ir.TensorType(dtype)
        for node, points in region.zero_points.items():
            node.resize_inputs(3)
            node.replace_input_with(2, store.tensor(node, "zero_point", _shifted(points)))
            if is_quantize(node):  # ONNX Runtime retypes int8 pairs itself, and then trips over this
                node.attributes.pop("output_dtype", None)
        what = "zero points" if region.constant is None else "values and zero points"
        edit.record(head, f"{type_name(old)} to {type_name(dtype)}: {what} moved by 128")
        edit.note(_COSTS[dtype])
    if len({isinstance(region, str) for region in regions.values()}) > 1:
        edit.note(_MIXED)
    edit.facts.forget()


def _shifted(array: Array) -> Array:
    return np.asarray(array.view(np.uint8) ^ 0x80).view(np.int8 if array.dtype == np.uint8 else np.uint8)


def _head(dequantizer: ir.Node) -> ir.Node:
    node = dequantizer
    while (source := walk.required_input(node, 0).producer()) and walk.is_op(source, *_MOVERS):
        node = source
    return source if source and is_quantize(source) else node


def _type(dequantizer: ir.Node, edit: Edit) -> ir.DataType | None:
    head = _head(dequantizer)
    source = walk.optional_input(head, 2 if is_quantize(head) else 0)
    if source is None:
        return DT(head.attributes.get_int("output_dtype", 0) or DT.UINT8)
    points = walk.optional_input(dequantizer, 2)
    return edit.facts.dtype(source) or (None if points is None else edit.facts.dtype(points))


def _region(head: ir.Node, dtype: ir.DataType, edit: Edit) -> QuantizedTensor | str:
    constant = None
    if not is_quantize(head):
        source = walk.required_input(head, 0)
        if dtype == DT.INT8 and edit.facts.is_constant(source) and _meets_uint8(head, edit):
            return "int8 weights beside uint8 activations are the fastest form on x86, so they stay."
        if (constant := edit.facts.constant(source)) is None:
            maker = source.producer()
            origin = f"comes from {maker.op_type}" if maker else "is an input"
            return f"{source.name} {origin}, which fixes its type. Only pairs and constants are converted."
    values: list[ir.Value] = []
    zero_points = {}
    pending = [head]
    while pending:
        node = pending.pop()
        if edit.skips(node):
            return SKIPPED if node is head else f"{node.name} reads it, and is listed in skip."
        if is_quantize(node) or is_dequantize(node):
            if (points := _zero_points(node, dtype, edit)) is None:
                return f"The zero point of {node.name} is not a constant of type {type_name(dtype)}."
            zero_points[node] = points
        if is_dequantize(node):
            continue
        for value in node.outputs[: 1 if node.op_type == "MaxPool" else None]:
            if value.is_graph_output():
                return f"{value.name} is an output, so its type must stay."
            values.append(value)
            for reader, index in value.uses():
                if index == 0 and (is_dequantize(reader) or walk.is_op(reader, *_MOVERS)):
                    pending.append(reader)
                elif not walk.is_op(reader, "Shape", "Size"):
                    return f"{reader.name} ({reader.op_type}) reads the integers, so their type must stay."
    return QuantizedTensor(values, zero_points, constant)


def _meets_uint8(weights: ir.Node, edit: Edit) -> bool:
    for reader in weights.outputs[0].consumers():
        if walk.is_op(reader, "Conv", "Gemm", "MatMul"):
            source = walk.required_input(reader, 0).producer()
            if source and is_dequantize(source) and _type(source, edit) == DT.UINT8:
                return True
    return False


def _zero_points(node: ir.Node, dtype: ir.DataType, edit: Edit) -> Array | None:
    if (given := walk.optional_input(node, 2)) is not None:
        points = edit.facts.constant(given)
        return points if points is not None and points.dtype == dtype.numpy() else None
    shape = edit.facts.shape(walk.required_input(node, 1))
    sizes = [size for size in shape or () if isinstance(size, int)]
    return np.zeros(sizes, dtype.numpy()) if shape is not None and len(sizes) == len(shape) else None
