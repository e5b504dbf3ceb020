"""Spellings of com.microsoft operators that MIGraphX reads, and that mean the same to ONNX Runtime."""

from collections.abc import Callable

import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit

Change = Callable[[Edit], str]
"""Changes a node, and says how."""


def match(node: ir.Node, facts: Facts) -> list[Change] | None:
    if node.domain != nbits.DOMAIN:
        return None
    finders = _BY_OPERATOR.get(node.op_type, ())
    return [change for find in (*finders, _empty_inputs) if (change := find(node, facts))] or None


def rewrite(changes: list[Change], edit: Edit) -> str:
    return "; ".join(change(edit) for change in changes)


def _bias(node: ir.Node, facts: Facts) -> Change | None:
    if (bias := walk.optional_input(node, nbits.BIAS)) is None:
        return None

    def change(edit: Edit) -> str:
        build = edit.before(node)
        product = build.node(node.op_type, *node.inputs[: nbits.BIAS], domain=node.domain)
        product.attributes.update(node.attributes)
        _trim_inputs(product)
        edit.replace(node.outputs[0], build.op("Add", product.outputs[0], bias))
        return "the bias is an Add"

    return change


def _zero_points(node: ir.Node, facts: Facts) -> Change | None:
    points = walk.optional_input(node, nbits.ZERO_POINTS)
    array = None if points is None else facts.constant(points)
    if array is None or array.dtype != "uint8" or array.ndim == 1:
        return None

    def change(edit: Edit) -> str:
        flat = edit.before(node).constant(array.reshape(-1), label="zero_points")
        node.replace_input_with(nbits.ZERO_POINTS, flat)
        return "the zero points have one dimension"

    return change


def _bits(node: ir.Node, facts: Facts) -> Change | None:
    return None if "bits" in node.attributes else _setting(node, "bits", 4)


def _rotary_size(node: ir.Node, facts: Facts) -> Change | None:
    """With num_heads alone the whole head turns, and the table holds half of a head."""
    half = (facts.shape(walk.required_input(node, 2)) or (None,))[-1] if node.inputs[2:] else None
    if node.attributes.get_int("num_heads") and not node.attributes.get_int("rotary_embedding_dim"):
        return _setting(node, "rotary_embedding_dim", 2 * half) if isinstance(half, int) else None
    return None


def _setting(node: ir.Node, name: str, value: int) -> Change:
    def change(edit: Edit) -> str:
        node.attributes[name] = ir.AttrInt64(name, value)
        return f"{name} is written out"

    return change


def _empty_inputs(node: ir.Node, facts: Facts) -> Change | None:
    def change(edit: Edit) -> str:
        _trim_inputs(node)
        return "the empty inputs at its end are gone"

    return change if node.inputs and node.inputs[-1] is None else None


def _trim_inputs(node: ir.Node) -> None:
    node.resize_inputs(1 + max((at for at, value in enumerate(node.inputs) if value is not None), default=-1))


_BY_OPERATOR = {
    "MatMulNBits": (_zero_points, _bits, _bias),  # the last one copies the node
    "RotaryEmbedding": (_rotary_size,),
}
