"""What becomes of a value further on: whether only a softmax sees it, and which of its digits matter."""

import numpy as np
import onnx_ir as ir

from workbench import ops
from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.passes.fp16.operators import CHEAP, MOVES
from workbench.passes.operands import is_stored

_KEEP_MASKED = MOVES | {"Add", "Cast", "ConstantOfShape", "Max", "Min", "Mul", "Sum"}
_MOVE_FIRST_INPUT = MOVES - {"Concat", "Where"}
_MASK_INPUTS = {"Attention": (3, 5), "GroupQueryAttention": (10,), "MultiHeadAttention": (5,)}
NEED_DIGITS = frozenset({"Ceil", "Cos", "Floor", "Mod", "Range", "Round", "Sin", "Tan"})
_COORDINATES = {"CropAndResize": 1, "GridSample": 1, "MaxRoiPool": 1, "NonMaxSuppression": 0, "RoiAlign": 1}
_LOGARITHMS = ("Log", "ReduceLogSum")
_TEND_TO_ZERO = ("Sigmoid", "Softmax", "Softplus")
_COARSE = 0.01  # an error of a score, which changes its weight by 1%
_HIDES = 9000  # a constant beyond this is a mask
_HOMOGENEOUS = 4  # a product over this few elements moves points, and is no layer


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
    for value in (*inner, *root.inputs, *root.initializers.values()):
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


def large_scores(root: ir.Graph, facts: Facts, saturating: set[ir.Value]) -> set[ir.Value]:
    """Biases that grow with the position, and the scores that hold one. A softmax needs their fractions."""
    found = {value for value in saturating if is_stored(value) and _rounds_coarsely(value, facts)}
    for node in walk.nodes(root):
        read = node.inputs[:1] if node.op_type in _MOVE_FIRST_INPUT else node.inputs
        passes_on = not found.isdisjoint(read) and (walk.is_op(node, "Cast") or is_cheap(node, facts))
        if passes_on or walk.is_op(node, "CumSum", "Range"):
            found.update(value for value in node.outputs if facts.dtype(value) != ir.DataType.BOOL)
    return {value for value in found & saturating if facts.dtype(value) == ir.DataType.FLOAT}


def _rounds_coarsely(table: ir.Value, facts: Facts) -> bool:
    array = facts.constant(table) if facts.dtype(table) == ir.DataType.FLOAT else None
    if array is None or array.size == 1:
        return False
    scores = array[np.abs(array) < _HIDES]
    return bool((np.abs(scores - scores.astype(np.float16)) > _COARSE).any())


def coordinates(root: ir.Graph, facts: Facts) -> set[ir.Value]:
    """Boxes and sampling grids, and the values from which cheap arithmetic works them out."""
    found: set[ir.Value | None] = set()
    for node in reversed(list(walk.nodes(root))):
        if node.op_type in _COORDINATES:
            found.add(walk.optional_input(node, _COORDINATES[node.op_type]))
        elif not found.isdisjoint(node.outputs) and moves_points(node, facts):
            found.update(value for value in node.inputs if value and facts.dtype(value) == ir.DataType.FLOAT)
    return {value for value in found if value is not None}


def moves_points(node: ir.Node, facts: Facts) -> bool:
    if walk.is_op(node, "MatMul"):
        depth = (facts.shape(walk.required_input(node, 0)) or (None,))[-1]
        return isinstance(depth, int) and depth <= _HOMOGENEOUS
    return walk.is_op(node, "Cast") or is_cheap(node, facts)


def before_logarithms(root: ir.Graph, facts: Facts) -> set[ir.Node]:
    """Each logarithm, and the nodes that make its operand. Float16 would round a small one to 0.

    The search ends at the first node that is not cheap, which is among them if it is a softmax or its kin.
    """
    nodes: set[ir.Node] = set()
    operands: set[ir.Value | None] = set()
    for node in reversed(list(walk.nodes(root))):
        is_needed = not operands.isdisjoint(node.outputs)
        if walk.is_op(node, *_LOGARITHMS) or (
            is_needed and (is_cheap(node, facts) or node.op_type == "Cast")
        ):
            nodes.add(node)
            operands.update(v for v in node.inputs if v and facts.dtype(v) == ir.DataType.FLOAT)
        elif is_needed and (node.op_type in _TEND_TO_ZERO or _weighs_energies(node, facts)):
            nodes.add(node)
    return nodes


def _weighs_energies(node: ir.Node, facts: Facts) -> bool:
    """A product with weights that are never negative, such as a mel filter bank."""
    stored = (value for value in node.inputs if value and walk.is_op(node, "MatMul") and is_stored(value))
    return any((array := facts.constant(value)) is not None and not (array < 0).any() for value in stored)


def is_cheap(node: ir.Node, facts: Facts) -> bool:
    """An outer product counts, such as that of positions and frequencies."""
    if walk.is_op(node, "MatMul"):
        return (facts.shape(walk.required_input(node, 0)) or ())[-1:] == (1,)
    if walk.is_op(node, "Einsum"):
        operands, _, result = node.attributes.get_string("equation", "").partition("->")
        return set(operands) - {","} <= set(result)
    return not node.domain and node.op_type in CHEAP
