"""Folding what surrounds a Conv or a MatMul into it: padding, batch norm, scale and bias."""

from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.graph.walk import made_by
from workbench.passes.fuse.fusing import KERNEL_TYPES, Fusing, Rule, is_finite
from workbench.passes.matching import Fusion, either_way, only_reader

_LAYERS = ("Conv", "ConvTranspose", "Gemm")


def _padding(conv: ir.Node, fusing: Fusing) -> Fusion | None:
    pad = made_by(conv.inputs[0], "Pad")
    if pad is None or only_reader(pad.outputs[0], "Conv") is None or not _pads_with_zeros(pad, fusing):
        return None
    kernel, given = fusing.facts.shape(walk.required_input(conv, 1)), fusing.ints(pad, 1, "pads")
    if not kernel or not given or conv.attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    rank = len(kernel)
    axes = list(range(rank)) if walk.optional_input(pad, 3) is None else fusing.ints(pad, 3)
    if axes is None or len(given) != 2 * len(axes) or pad.outputs[0] in conv.inputs[1:]:
        return None
    pads = np.zeros((2, rank), np.int64)
    pads[:, [axis % rank for axis in axes]] = np.reshape(given, (2, -1))
    if pads.min() < 0 or pads[:, :2].any():
        return None
    total = pads[:, 2:].ravel() + conv.attributes.get_ints("pads", [0] * 2 * (rank - 2))
    attributes = {**conv.attributes, "auto_pad": None, "pads": total.tolist()}

    def write(build: Builder) -> ir.Value:
        return build.op("Conv", pad.inputs[0], *conv.inputs[1:], **attributes)

    return Fusion("Took in the Pad before it", [pad, conv], conv.outputs[0], write)


def _pads_with_zeros(pad: ir.Node, fusing: Fusing) -> bool:
    fill = walk.optional_input(pad, 2)
    zero = fill is None or ((array := fusing.facts.constant(fill)) is not None and not array.any())
    return (
        zero
        and pad.attributes.get_string("mode", "constant") == "constant"
        and not pad.attributes.get_float("value")
    )


def _batch_norm(node: ir.Node, fusing: Fusing) -> Fusion | str | None:
    layer = _layer_before(walk.required_input(node, 0), node)
    training = node.attributes.get_int("training_mode") or any(value.name for value in node.outputs[1:])
    if layer is None or training or not node.attributes.get_int("spatial", 1):
        return None
    found = [fusing.weight(value) for value in node.inputs[1:]]
    statistics = [array.astype(np.float64) for array in found if array is not None and array.ndim == 1]
    if len(statistics) != 4:
        return "Its statistics are not constants."
    gamma, beta, mean, variance = statistics
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return _affine(layer, node, scale, beta - mean * scale, fusing)


def _scale_or_shift(node: ir.Node, fusing: Fusing) -> Fusion | None:
    for x, operand in either_way(node)[: 2 if node.op_type in ("Add", "Mul") else 1]:
        if node.op_type == "Add" and (gemm := _gemm(x, operand, node, fusing)):
            return gemm
        layer, shape = _layer_before(x, node), fusing.facts.shape(x)
        if layer is None or not shape or (numbers := _per_channel(operand, len(shape), fusing)) is None:
            continue
        if not isinstance(shape[1], int) or numbers.size not in (1, shape[1]):
            continue
        numbers = np.broadcast_to(numbers, shape[1])
        if node.op_type in ("Add", "Sub"):
            found = _affine(layer, node, None, numbers if node.op_type == "Add" else -numbers, fusing)
        elif len(walk.required_input(layer, 1).uses()) > 1:
            return None  # one Mul is not worth a second copy of the weights
        else:
            with np.errstate(all="ignore"):
                found = _affine(layer, node, numbers if node.op_type == "Mul" else 1 / numbers, None, fusing)
        return found if isinstance(found, Fusion) else None
    return None


def _layer_before(value: ir.Value, reader: ir.Node) -> ir.Node | None:
    return made_by(value, *_LAYERS) if only_reader(value, reader.op_type) else None


def _per_channel(value: ir.Value, rank: int, fusing: Fusing) -> Array | None:
    shape = fusing.facts.shape(value)
    if shape is None or len(shape) > rank:
        return None
    aligned = (1,) * (rank - len(shape)) + shape
    array = fusing.weight(value) if all(dim == 1 for dim in (aligned[0], *aligned[2:])) else None
    return None if array is None else array.astype(np.float64).ravel()


def _affine(
    layer: ir.Node, last: ir.Node, scale: Array | None, shift: Array | None, fusing: Fusing
) -> Fusion | str | None:
    """`layer` with its output channels multiplied by `scale`, then moved by `shift`."""
    stored, given = walk.required_input(layer, 1), walk.optional_input(layer, 2)
    dtype, shape = fusing.facts.dtype(stored), fusing.facts.shape(layer.outputs[0])
    if dtype not in (*KERNEL_TYPES, ir.DataType.DOUBLE) or dtype is None or not shape:
        return None
    kernel, old = fusing.weight(stored), np.zeros(1) if given is None else fusing.weight(given)
    if kernel is None or old is None:
        return "The weights of the layer before it are quantised or not constant."
    if any(numbers is not None and numbers.shape != shape[1:2] for numbers in (scale, shift)):
        return None
    old = old.astype(np.float64) * layer.attributes.get_float("beta", 1.0)
    with np.errstate(all="ignore"):
        bias = (old * (1 if scale is None else scale) + (0 if shift is None else shift)).astype(kernel.dtype)
        if scale is not None:
            kernel = _scaled(kernel, scale, layer)
    if not is_finite(bias, kernel):
        return "The folded weights would overflow."

    def write(build: Builder) -> ir.Value:
        operands = [layer.inputs[0], stored if scale is None else build.constant(kernel, label="weight")]
        if given is not None or shift is not None:
            operands.append(build.constant(bias, label="bias"))
        attributes: dict[str, Any] = {**layer.attributes, "beta": None}
        fused = build.node(layer.op_type, *operands, **attributes)
        fused.name, layer.name = layer.name, fused.name  # it is still that layer, for `skip` and for reports
        return fused.outputs[0]

    return Fusion(f"Folded into the {layer.op_type} before it", [layer, last], last.outputs[0], write)


def _scaled(kernel: Array, scale: Array, layer: ir.Node) -> Array:
    factors = scale.astype(np.promote_types(kernel.dtype, np.float32))
    if layer.op_type == "ConvTranspose":  # [groups * inputs, outputs of a group, ...]
        groups = layer.attributes.get_int("group", 1)
        scaled = kernel.reshape(groups, len(kernel) // groups, kernel.shape[1], -1) * factors.reshape(
            groups, 1, -1, 1
        )
    elif layer.op_type == "Gemm" and not layer.attributes.get_int("transB"):
        scaled = kernel * factors
    else:
        scaled = kernel.reshape(len(kernel), -1) * factors[:, None]
    return np.asarray(scaled.reshape(kernel.shape), kernel.dtype)


def _gemm(product: ir.Value, bias: ir.Value, add: ir.Node, fusing: Fusing) -> Fusion | None:
    matmul, facts = made_by(product, "MatMul"), fusing.facts
    if matmul is None or bias is product or only_reader(product, "Add") is None:
        return None
    operands = [walk.required_input(matmul, index) for index in (0, 1)]
    if (
        any(len(facts.shape(value) or ()) != 2 for value in operands)
        or facts.dtype(product) not in KERNEL_TYPES
    ):
        return None
    shape, offsets = facts.shape(product), facts.shape(bias)
    if shape is None or offsets is None or len(offsets) > 2:
        return None
    if any(dim not in (1, size) for dim, size in zip(offsets[::-1], shape[::-1], strict=False)):
        return None
    nodes, flags = [matmul, add], dict[str, Any]()
    for index, flag in enumerate(("transA", "transB")):
        flip = made_by(operands[index], "Transpose")
        if flip and tuple(flip.attributes.get_ints("perm", (1, 0))) == (1, 0) and not fusing.edit.skips(flip):
            operands[index], flags[flag] = walk.required_input(flip, 0), 1

    def write(build: Builder) -> ir.Value:
        fused = build.node("Gemm", *operands, bias, **flags)
        fused.name, matmul.name = matmul.name, fused.name
        return fused.outputs[0]

    return Fusion("Fused with its MatMul into Gemm", nodes, add.outputs[0], write)


def _outer_product(matmul: ir.Node, fusing: Fusing) -> Fusion | None:
    """As of positions and rotary frequencies. A Mul can join a region, and is never rounded to TF32."""
    operands = [walk.required_input(matmul, index) for index in (0, 1)]
    left, right = (fusing.facts.shape(value) or () for value in operands)
    if min(len(left), len(right)) < 2 or (left[-1], right[-2]) != (1, 1):
        return None
    return Fusion("A product of one term", [matmul], matmul.outputs[0], lambda b: b.op("Mul", *operands))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Add", "Div", "Mul", "Sub"), _scale_or_shift),
    "BatchNormalization": _batch_norm,
    "Conv": _padding,
    "MatMul": _outer_product,
}
