"""What becomes of a value further on: whether only a softmax sees it, and whether its last digits matter."""

import onnx_ir as ir

from workbench import ops
from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.passes.fp16.operators import CHEAP, MOVES

_KEEP_MASKED = MOVES | {"Add", "Cast", "ConstantOfShape", "Max", "Min", "Mul", "Sum"}
_MASK_INPUTS = {"Attention": (3, 5), "GroupQueryAttention": (10,), "MultiHeadAttention": (5,)}
NEED_DIGITS = frozenset({"Ceil", "Cos", "Floor", "Mod", "Range", "Round", "Sin", "Tan"})


def saturating(root: ir.Graph) -> set[ir.Value]:
    """The values in which one very negative number is as good as another."""
    found: set[ir.Value] = set()

    def saturates(reader: ir.Node, index: int) -> bool:
        if ops.is_mask(reader, index):
            return True
        if walk.is_op(reader, "Exp", "Shape", "Sigmoid", "Size", "Softmax"):
            return True
        if keeps_masked(reader, index):
            return all(value in found for value in reader.outputs if walk.is_used(value))
        return index in _MASK_INPUTS.get(reader.op_type, ())

    inner = (value for node in reversed(list(walk.nodes(root))) for value in node.outputs)
    for value in (*inner, *root.inputs):
        if not value.is_graph_output() and all(saturates(*use) for use in value.uses()):
            found.add(value)
    return found


def keeps_masked(node: ir.Node, index: int) -> bool:
    """Whether a very negative element of this input gives a very negative result, or none."""
    return not node.domain and (node.op_type in _KEEP_MASKED or (node.op_type, index) == ("Sub", 0))


def needing_digits(root: ir.Graph, facts: Facts) -> set[ir.Value]:
    """The values from which an angle, a size or an index is worked out by cheap arithmetic."""
    found: set[ir.Value | None] = set()
    for node in reversed(list(walk.nodes(root))):
        to = facts.dtype(node.outputs[0]) if walk.is_op(node, "Cast") else None
        passes_on = not found.isdisjoint(node.outputs) and (to is not None or is_cheap(node, facts))
        if passes_on or node.op_type in NEED_DIGITS or (to is not None and to.is_integer()):
            found.update(node.inputs)
        elif walk.is_op(node, "Resize", "Upsample"):
            found.update(node.inputs[1:])
    return {value for value in found if value is not None}


def is_cheap(node: ir.Node, facts: Facts) -> bool:
    """An outer product counts, such as that of positions and frequencies."""
    if walk.is_op(node, "MatMul"):
        return (facts.shape(walk.required_input(node, 0)) or ())[-1:] == (1,)
    if walk.is_op(node, "Einsum"):
        operands, _, result = node.attributes.get_string("equation", "").partition("->")
        return set(operands) - {","} <= set(result)
    return not node.domain and node.op_type in CHEAP
