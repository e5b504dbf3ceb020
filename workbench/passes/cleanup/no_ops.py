"""Nodes whose result is one of their inputs."""

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.passes.cleanup.cleaner import Cleaner, can_stand_in
from workbench.passes.operands import is_stored

_KEEP_ORDER = ("Expand", "Flatten", "Reshape", "Squeeze", "Tile")
_VARIADIC = ("Concat", "Max", "Mean", "Min", "Sum")
# The operand that changes nothing, and the positions in which that holds. It is compared exactly.
_NEUTRAL = {
    "Add": (0, (1, 0)),
    "And": (True, (1, 0)),
    "Div": (1, (1,)),
    "Mul": (1, (1, 0)),
    "Or": (False, (1, 0)),
    "Pow": (1, (1,)),
    "Sub": (0, (1,)),
}
_OTHERS = ("Cast", "CastLike", "Dropout", "Identity", "Pad", "Slice", "Split", "Transpose", "Where")
OP_TYPES = frozenset({*_KEEP_ORDER, *_VARIADIC, *_NEUTRAL, *_OTHERS})


def bypass(node: ir.Node, cleaner: Cleaner) -> str | None:
    if node.domain or node.op_type not in OP_TYPES or not node.inputs or node.inputs[0] is None:
        return None
    source, result = _passed_on(node, node.inputs[0], cleaner), node.outputs[0]
    if source is None:
        return None
    if node.op_type == "Identity" and result.is_graph_output() and not can_stand_in(source, result):
        return None
    cleaner.forward(node, source)
    return "Removed: it changes nothing"


def _passed_on(node: ir.Node, x: ir.Value, cleaner: Cleaner) -> ir.Value | None:
    op_type, facts, result = node.op_type, cleaner.facts, node.outputs[0]
    if op_type in _NEUTRAL:
        return _beside_neutral(node, cleaner)
    if op_type == "Where":
        return _chosen(node, cleaner)
    if op_type in _KEEP_ORDER:
        unchanged = same_shape(x, result, cleaner)
    elif op_type in _VARIADIC:
        unchanged = len(node.inputs) == 1
    elif op_type in ("Cast", "CastLike"):
        unchanged = facts.dtype(x) is not None and facts.dtype(x) == facts.dtype(result)
    elif op_type == "Slice":
        steps = [1] if walk.optional_input(node, 4) is None else cleaner.ints(node, 4)
        unchanged = steps is not None and min(steps, default=1) > 0 and same_shape(x, result, cleaner)
    elif op_type == "Transpose":
        perm = node.attributes.get_ints("perm")
        unchanged = perm is not None and list(perm) == sorted(perm)
    elif op_type == "Pad":
        pads = cleaner.ints(node, 1, "pads")
        unchanged = pads is not None and not any(pads)
    elif op_type == "Split":
        unchanged = len(node.outputs) == 1
    elif op_type == "Dropout":
        training = walk.optional_input(node, 2) is not None and cleaner.ints(node, 2) != [0]
        unchanged = cleaner.edit.opset >= 7 and not training and not any(map(walk.is_used, node.outputs[1:]))
    else:
        unchanged = True
    return x if unchanged else None


def _beside_neutral(node: ir.Node, cleaner: Cleaner) -> ir.Value | None:
    neutral, positions = _NEUTRAL[node.op_type]
    for position in positions:
        operand, other = walk.required_input(node, position), walk.required_input(node, 1 - position)
        if _is_all(operand, neutral, cleaner) and (
            cleaner.facts.shape(operand) == () or same_shape(other, node.outputs[0], cleaner)
        ):
            return other
    return None


def _chosen(node: ir.Node, cleaner: Cleaner) -> ir.Value | None:
    condition, yes, no = (walk.required_input(node, index) for index in range(3))
    always = yes is no or _is_all(condition, True, cleaner)
    chosen = yes if always else no if _is_all(condition, False, cleaner) else None
    return chosen if chosen is not None and same_shape(chosen, node.outputs[0], cleaner) else None


def _is_all(value: ir.Value, number: float, cleaner: Cleaner) -> bool:
    """Also of a tensor that is filled at run time, to a size that may vary."""
    if cleaner.facts.dtype(value) is None or value in cleaner.unfoldable:
        return False
    if filler := cleaner.producer(value, "ConstantOfShape"):
        fill = filler.attributes.get_tensor("value")
        return bool((0 if fill is None else fill.numpy().item()) == number)
    if spread := cleaner.producer(value, "Expand"):
        value = walk.required_input(spread, 0)
    if not is_stored(value):
        return False
    array = cleaner.facts.constant(value)
    return array is not None and array.size > 0 and array.flat[0] == number and bool(np.all(array == number))


def same_shape(a: ir.Value, b: ir.Value, cleaner: Cleaner) -> bool:
    shape = cleaner.facts.shape(a)
    return shape is not None and shape == cleaner.facts.shape(b)
