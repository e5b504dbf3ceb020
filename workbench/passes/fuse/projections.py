"""Layers that read the same input become one layer and a Split: Q, K and V, or gate and up.

That pays in a decoder, where a layer has one row to work on and its launch costs as much as its weights.
With many rows the Split's copy would cost more than it saves.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.interface import ModelInterface
from workbench.passes.fuse.fusing import Array, Fusing, only_reader
from workbench.passes.operands import is_stored

_LAYOUT = ("K", "bits", "block_size", "accuracy_level")


@dataclass(frozen=True)
class _Layer:
    node: ir.Node
    width: int
    stored: list[Array | None]  # its inputs after the first; for MatMulNBits, one row for each output column
    bias: Array | None  # of the Add that follows
    add: ir.Node | None

    @property
    def kind(self) -> object:
        """Layers of one kind can be stacked."""
        layouts = [None if a is None else (a.dtype, a.size // self.width) for a in self.stored]
        return self.node.op_type, *layouts, *(self.node.attributes.get_int(name) for name in _LAYOUT)


def merge_siblings(fusing: Fusing) -> None:
    if not ModelInterface(fusing.edit.model).is_decoder:
        return
    groups: dict[object, list[_Layer]] = {}
    for node in walk.nodes(fusing.edit.model.graph):
        if not fusing.edit.skips(node) and (layer := _layer(node, fusing)):
            groups.setdefault((node.graph, node.inputs[0], layer.kind), []).append(layer)
    for layers in groups.values():
        # On CUDA, any other Split first copies its sizes to the device.
        if len(layers) == 3 or (len(layers) > 1 and len({layer.width for layer in layers}) == 1):
            _merge(layers, fusing)


def _layer(node: ir.Node, fusing: Fusing) -> _Layer | None:
    is_dense = walk.is_op(node, "MatMul")
    if not (is_dense or nbits.is_nbits(node)) or walk.optional_input(node, nbits.G_IDX) is not None:
        return None
    if node.attributes.get_int("weight_prepacked"):
        return None  # such weights do not lie row by row
    operands, shape = node.inputs[1:], fusing.facts.shape(node.outputs[0])
    if not shape or not isinstance(width := shape[-1], int) or not width:
        return None
    if any(value is not None and (len(value.uses()) > 1 or not is_stored(value)) for value in operands):
        return None  # stacking would store a shared tensor twice
    stored = [None if value is None else fusing.facts.constant(value) for value in operands]
    if (
        stored[0] is None
        or (is_dense and stored[0].ndim != 2)
        or any(a is not None and a.size % width for a in stored)
    ):
        return None
    add = only_reader(node.outputs[0], "Add")
    found = fusing.added_bias(add.outputs[0]) if add else None
    bias = fusing.weight(found[2]) if found else None
    return _Layer(node, width, stored, bias, None if bias is None else add)


def _merge(layers: list[_Layer], fusing: Fusing) -> None:
    first, widths = layers[0].node, [layer.width for layer in layers]
    build, is_dense = fusing.edit.before(first), first.op_type == "MatMul"

    def stacked(index: int) -> ir.Value | None:
        parts = [array for layer in layers if (array := layer.stored[index]) is not None]
        if not parts or is_dense:
            return build.constant(np.concatenate(parts, axis=1), label="weight") if parts else None
        rows = np.concatenate([part.reshape(width, -1) for part, width in zip(parts, widths, strict=True)])
        return build.constant(rows.reshape(-1, *parts[0].shape[1:]), label="weight")

    operands = [stacked(index) for index in range(len(layers[0].stored))]
    attributes: dict[str, Any] = {**first.attributes, "N": None if is_dense else sum(widths)}
    merged = build.node(first.op_type, first.inputs[0], *operands, domain=first.domain, **attributes)
    result, biases = merged.outputs[0], [layer.bias for layer in layers if layer.bias is not None]
    if all_biased := len(biases) == len(layers):
        result = build.op("Add", result, build.constant(np.concatenate(biases), label="bias"))
    last_axis = len(fusing.facts.shape(first.outputs[0]) or ()) - 1
    for layer, part in zip(layers, build.split(result, widths, last_axis), strict=True):
        fusing.edit.point_at(layer.node, merged)
        fusing.edit.record(layer.node, f"One of {len(layers)} layers on the same input, stacked into one")
        fusing.substitute((layer.add if all_biased and layer.add else layer.node).outputs[0], part)
