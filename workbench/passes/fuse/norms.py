"""Writing a norm as one operator, with its scale and shift, and the skip connection and bias before it."""

import itertools
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.walk import made_by
from workbench.passes.fuse.fusing import KERNEL_TYPES, Fusing, Rule
from workbench.passes.fuse.norm_spellings import Norm, read_norm
from workbench.passes.matching import (
    Fusion,
    either_way,
    only_reader,
    other_operand,
    read_elsewhere,
    substitute,
)

# By whether the norm takes the mean off.
_STANDARD = {True: ("LayerNormalization", 17), False: ("RMSNormalization", 23)}
_SKIP = {True: "SkipLayerNormalization", False: "SkipSimplifiedLayerNormalization"}


def _match_spelled(root: ir.Node, fusing: Fusing) -> Fusion | str | None:
    norm = read_norm(root, fusing)
    if not isinstance(norm, Norm):
        return norm
    if fusing.facts.dtype(norm.result) not in KERNEL_TYPES:
        return "The fused norms take float32 and float16 only."
    if reason := read_elsewhere(norm.nodes, norm.result):
        return reason
    if not all(isinstance(dim, int) and dim > 0 for dim in norm.shape[norm.axis :]):
        return _instance_norm(norm, fusing)
    norm = _with_weights(norm, fusing)
    op_type, since = _STANDARD[norm.centred]
    if fused := _with_skip(norm, fusing):
        return fused
    if fusing.opset >= since:
        return _standard(norm, fusing)
    if not fusing.contrib:
        return f"{op_type} is a standard operator from opset {since}. Use target=ort, or a newer opset."
    return _doubled(norm, fusing)


def _match_operator(node: ir.Node, fusing: Fusing) -> Fusion | None:
    x, scale, shift = walk.required_input(node, 0), walk.optional_input(node, 1), walk.optional_input(node, 2)
    shape, dtype = fusing.facts.shape(x), fusing.facts.dtype(x)
    if not shape or scale is None or dtype not in KERNEL_TYPES or any(map(walk.is_used, node.outputs[1:])):
        return None
    axis, epsilon = (
        node.attributes.get_int("axis", -1) % len(shape),
        node.attributes.get_float("epsilon", 1e-5),
    )
    norm = Norm(
        x, shape, axis, node.op_type == "LayerNormalization", epsilon, node.outputs[0], [node], scale, shift
    )
    weights = [value for value in (scale, shift) if value is not None]
    fit = all(_fits(value, norm, fusing) and fusing.facts.dtype(value) == dtype for value in weights)
    return _with_skip(norm, fusing) if fit and epsilon >= 0 and isinstance(shape[-1], int) else None


def _with_weights(norm: Norm, fusing: Fusing) -> Norm:
    if (mul := _next_step(norm, "Mul", fusing)) is not None:
        norm = replace(
            norm, scale=other_operand(mul, norm.result), result=mul.outputs[0], nodes=[*norm.nodes, mul]
        )
    if norm.centred and (add := _next_step(norm, "Add", fusing)) is not None:
        norm = replace(
            norm, shift=other_operand(add, norm.result), result=add.outputs[0], nodes=[*norm.nodes, add]
        )
    return norm


def _next_step(norm: Norm, op_type: str, fusing: Fusing) -> ir.Node | None:
    node = only_reader(norm.result, op_type)
    if node is None or fusing.edit.skips(node) or (weight := other_operand(node, norm.result)) is norm.result:
        return None
    return node if _fits(weight, norm, fusing) else None


def _fits(weight: ir.Value, norm: Norm, fusing: Fusing) -> bool:
    """Whether it varies along the normalised axes alone. A constant can be brought into shape."""
    shape, wanted = fusing.facts.shape(weight), norm.shape[norm.axis :]
    if shape is None or shape == wanted or len(shape) > len(norm.shape):
        return shape == wanted
    pairs = itertools.zip_longest(shape[::-1], wanted[::-1], fillvalue=1)
    return all(dim in (1, size) for dim, size in pairs) and fusing.weight(weight) is not None


def _weights(norm: Norm, build: Builder, fusing: Fusing, flat: bool) -> list[ir.Value]:
    """The scale, and the shift if there is one, in the shape of the normalised axes or flat."""
    sizes = [dim for dim in norm.shape[norm.axis :] if isinstance(dim, int)]
    wanted, dtype = (int(np.prod(sizes)),) if flat else tuple(sizes), fusing.facts.dtype(norm.result)
    found = []
    for weight in (norm.scale, *([] if norm.shift is None else [norm.shift])):
        is_ready = weight is not None and fusing.facts.shape(weight) == wanted
        array = np.ones(()) if weight is None else fusing.weight(weight)
        if weight is not None and is_ready and (array is None or weight.producer() is None):
            found.append(weight)
        elif array is not None:
            spread = np.broadcast_to(array, (1,) * norm.axis + tuple(sizes))
            found.append(build.constant(spread.reshape(wanted), dtype, "weight"))
        elif weight is not None:
            found.append(build.reshape(weight, wanted))
    return found


def _input(norm: Norm, build: Builder, fusing: Fusing) -> ir.Value:
    dtype = fusing.facts.dtype(norm.result)
    return norm.x if dtype is None or dtype == fusing.facts.dtype(norm.x) else build.cast(norm.x, dtype)


def _standard(norm: Norm, fusing: Fusing) -> Fusion:
    op_type, _ = _STANDARD[norm.centred]

    def write(build: Builder) -> ir.Value:
        operands = _input(norm, build, fusing), *_weights(norm, build, fusing, flat=False)
        return build.op(op_type, *operands, axis=norm.axis - len(norm.shape), epsilon=norm.epsilon)

    return Fusion(f"Fused into {op_type}", norm.nodes, norm.result, write)


def _suits_skip_kernel(norm: Norm) -> bool:
    return len(norm.shape) in (2, 3) and norm.axis == len(norm.shape) - 1


def _with_skip(norm: Norm, fusing: Fusing) -> Fusion | None:
    """The fused node stands where the Add did, since others may read the sum before the norm does."""
    facts, add, last = fusing.facts, made_by(norm.x, "Add"), norm.result.producer()
    if not fusing.contrib or add is None or last is None or add.graph is not last.graph:
        return None
    if (
        not _suits_skip_kernel(norm)
        or facts.dtype(norm.x) != facts.dtype(norm.result)
        or fusing.edit.skips(add)
    ):
        return None
    if any(facts.shape(value) != norm.shape for value in either_way(add)[0]):
        return None
    if any(w is not None and w.producer() and fusing.weight(w) is None for w in (norm.scale, norm.shift)):
        return None
    (x, skip), bias, nodes = either_way(add)[0], None, [add, *norm.nodes]
    for term, other in either_way(add):
        if term is not other and only_reader(term, "Add") and (found := fusing.added_bias(term)):
            (inner, x, bias), skip = found, other
            nodes.append(inner)
            break

    def write(_: Builder) -> ir.Value:
        build = fusing.edit.before(add)
        weights: list[ir.Value | None] = [*_weights(norm, build, fusing, flat=True)]
        if bias is not None:
            weights += [*[None] * (norm.centred and norm.shift is None), bias]
        needs_sum = norm.x.is_graph_output() or not set(nodes).issuperset(norm.x.consumers())
        fused = fusing.contrib_node(
            build, _SKIP[norm.centred], x, skip, *weights, epsilon=norm.epsilon, outputs=4 if needs_sum else 1
        )
        if needs_sum:
            fused.outputs[1].name = fused.outputs[2].name = ""
            substitute(norm.x, fused.outputs[3], fusing.edit)
        return fused.outputs[0]

    return Fusion(f"Fused into {_SKIP[norm.centred]}", nodes, norm.result, write)


def _doubled(norm: Norm, fusing: Fusing) -> Fusion:
    """A norm with no skip connection, in an opset that lacks the operator.

    ONNX Runtime would take it in the standard domain all the same, but ONNX's checker would not. The norm of
    x + x with four times the epsilon is the same number, and that has an operator in com.microsoft.
    """

    def write(build: Builder) -> ir.Value:
        whole = _input(norm, build, fusing)
        x = whole if _suits_skip_kernel(norm) else build.op("Flatten", whole, axis=norm.axis)
        weights = _weights(norm, build, fusing, flat=True)
        fused = fusing.contrib_node(build, _SKIP[norm.centred], x, x, *weights, epsilon=4 * norm.epsilon)
        return fused.outputs[0] if x is whole else _reshape_like(fused.outputs[0], whole, build, fusing)

    return Fusion(f"Fused into {_SKIP[norm.centred]}, as its own skip", norm.nodes, norm.result, write)


def _reshape_like(x: ir.Value, model: ir.Value, build: Builder, fusing: Fusing) -> ir.Value:
    shape = fusing.facts.shape(model) or ()
    target = [dim if isinstance(dim, int) else -1 for dim in shape]
    if target.count(-1) < 2 and 0 not in target:
        return build.reshape(x, target)
    return build.op("Reshape", x, build.op("Shape", model), allowzero=1 if fusing.opset >= 14 else None)


def _instance_norm(norm: Norm, fusing: Fusing) -> Fusion | str:
    """The one fused norm whose weights do not depend on the normalised size."""
    if not (norm.centred and norm.axis == 2 and isinstance(channels := norm.shape[1], int)):
        return "The size that it normalises over is not fixed. Set it with fix-dims first."
    if (dtype := fusing.facts.dtype(norm.result)) == ir.DataType.FLOAT16:
        return "InstanceNormalization overflows in float16 on CUDA. Set the normalised size with fix-dims."

    def write(build: Builder) -> ir.Value:
        key = ("unit weights", build.graph, dtype, channels)
        if key not in fusing.shared:
            fusing.shared[key] = [build.constant(np.full(channels, fill), dtype) for fill in (1, 0)]
        x = _input(norm, build, fusing)
        return build.op("InstanceNormalization", x, *fusing.shared[key], epsilon=norm.epsilon)

    return Fusion("Fused into InstanceNormalization", norm.nodes, norm.result, write)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Pow", "Sqrt"), _match_spelled),
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _match_operator
    ),
}
