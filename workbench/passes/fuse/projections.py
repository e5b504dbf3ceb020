"""Layers that read the same input become one layer and a Split: Q, K and V, or gate and up.

In a decoder a layer has one row to work on, and its launch costs as much as its weights. In other models
only Q, K and V are stacked: their results are copied anyway, to be laid out by heads.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.graph.facts import Facts
from workbench.interface import ModelInterface
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.passes.fuse.fusing import Fusing
from workbench.passes.matching import only_reader, substitute
from workbench.passes.operands import is_stored

_LAYOUT = ("K", "bits", "block_size", "accuracy_level", "transB")


@dataclass(frozen=True, eq=False)
class _Layer:
    node: ir.Node
    width: int
    stored: list[Array | None]  # its weights; for MatMulNBits, all its inputs after the first
    bias: Array | None  # of a Gemm, or of the Add that follows
    result: ir.Value  # with the bias

    @property
    def kind(self) -> object:
        """Layers of one kind can be stacked."""
        layouts = [None if a is None else (a.dtype, a.size // self.width) for a in self.stored]
        return self.node.op_type, *layouts, *(self.node.attributes.get_int(name) for name in _LAYOUT)


def merge_siblings(fusing: Fusing) -> None:
    is_decoder = ModelInterface(fusing.edit.model).is_decoder
    siblings: dict[object, list[ir.Node]] = {}
    for node in walk.nodes(fusing.edit.model.graph):
        if _is_product(node) and not fusing.edit.skips(node):
            siblings.setdefault((node.graph, node.inputs[0]), []).append(node)
    for nodes in siblings.values():
        groups: dict[object, list[_Layer]] = {}
        for node in nodes if len(nodes) > 1 else ():
            if layer := _layer(node, fusing):
                groups.setdefault(layer.kind, []).append(layer)
        for layers in groups.values():
            for stack in _stacks(layers, is_decoder, fusing.facts):
                _merge(stack, fusing)


def _is_product(node: ir.Node) -> bool:
    return walk.is_op(node, "MatMul", "Gemm") or nbits.is_nbits(node)


def _stacks(layers: list[_Layer], is_decoder: bool, facts: Facts) -> list[list[_Layer]]:
    def fits(stack: list[_Layer]) -> bool:
        """On CUDA, any other Split first copies its sizes to the device."""
        is_even = len(stack) > 1 and len({layer.width for layer in stack}) == 1
        return len(stack) == 3 or (is_decoder and is_even)

    if fits(layers):
        return [layers]
    # In a parallel block, attention and the feed-forward part read one norm.
    attending = [layer for layer in layers if _reaches_attention(layer.result, facts)]
    others = [layer for layer in layers if layer not in attending]
    return list(filter(fits, (attending, others)))


def _reaches_attention(value: ir.Value, facts: Facts) -> bool:
    """Whether it does so before it meets another layer."""
    pending, seen = list(value.consumers()), set[ir.Node]()
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        is_product = _is_product(node)
        if is_product and facts.is_constant(walk.required_input(node, 1)):
            continue
        if is_product or FLASH_DECODE.is_call(node) or node.op_type.endswith("Attention"):
            return True
        if not walk.is_op(node, "Shape"):
            pending += (reader for output in node.outputs for reader in output.consumers())
    return False


def _layer(node: ir.Node, fusing: Fusing) -> _Layer | None:
    is_dense, result = not nbits.is_nbits(node), node.outputs[0]
    if walk.optional_input(node, nbits.G_IDX) is not None or node.attributes.get_int("weight_prepacked"):
        return None  # such weights do not lie row by row
    factors = [node.attributes.get_float(name, 1.0) for name in ("alpha", "beta")]
    if node.attributes.get_int("transA") or factors != [1, 1]:
        return None
    operands, shape = node.inputs[1 : 2 if is_dense else None], fusing.facts.shape(result)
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
    if is_dense and (given := walk.optional_input(node, 2)) is not None:
        bias = fusing.weight(given)
        return (
            _Layer(node, width, stored, bias, result) if bias is not None and bias.shape == (width,) else None
        )
    add = only_reader(result, "Add")
    found = fusing.added_bias(add.outputs[0]) if add else None
    bias = fusing.weight(found[2]) if found else None
    return _Layer(node, width, stored, bias, result if add is None or bias is None else add.outputs[0])


def _merge(layers: list[_Layer], fusing: Fusing) -> None:
    first, widths = layers[0].node, [layer.width for layer in layers]
    build, bias = fusing.edit.before(first), _stacked_bias(layers)
    operands = [_stacked(layers, index, build) for index in range(len(layers[0].stored))]
    if bias is not None and first.op_type == "Gemm":
        operands.append(build.constant(bias, label="bias"))
    attributes: dict[str, Any] = {**first.attributes, "N": sum(widths) if nbits.is_nbits(first) else None}
    merged = build.node(first.op_type, first.inputs[0], *operands, domain=first.domain, **attributes)
    result = merged.outputs[0]
    if bias is not None and first.op_type != "Gemm":
        result = build.op("Add", result, build.constant(bias, label="bias"))
    last_axis = len(fusing.facts.shape(first.outputs[0]) or ()) - 1
    for layer, part in zip(layers, build.split(result, widths, last_axis), strict=True):
        fusing.edit.point_at(layer.node, merged)
        fusing.edit.record(layer.node, f"One of {len(layers)} layers on the same input, stacked into one")
        substitute(layer.result, part, fusing.edit)


def _stacked(layers: list[_Layer], index: int, build: Builder) -> ir.Value | None:
    first = layers[0].node
    parts = [array for layer in layers if (array := layer.stored[index]) is not None]
    if not parts:
        return None
    if not nbits.is_nbits(first):
        axis = 0 if first.attributes.get_int("transB") else 1
        return build.constant(np.concatenate(parts, axis), label="weight")
    rows = np.concatenate([part.reshape(layer.width, -1) for part, layer in zip(parts, layers, strict=True)])
    return build.constant(rows.reshape(-1, *parts[0].shape[1:]), label="weight")


def _stacked_bias(layers: list[_Layer]) -> Array | None:
    """A layer without a bias, such as Whisper's K, gets zeros."""
    dtype = next((layer.bias.dtype for layer in layers if layer.bias is not None), None)
    if dtype is None:
        return None
    return np.concatenate([np.zeros(one.width, dtype) if one.bias is None else one.bias for one in layers])
