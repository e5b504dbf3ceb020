"""Following an operand back through views, repeats, casts and scales, to where it is cheapest to read."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts, Shape, exact_quotient
from workbench.ops.flash_decode.body import HALVES
from workbench.passes import matching
from workbench.passes.flash_decoding import operators
from workbench.passes.flash_decoding.layouts import Layout, cut, matched, reshaped
from workbench.passes.flash_decoding.operators import CASTS, RESHAPES, first

# Rough costs of a node: one that moves nothing, one that copies a tensor, one that multiplies its size.
VIEW, COPY, REPEAT = 1, 10, 100
FARTHEST = 24


@dataclass(frozen=True)
class Source:
    """The operand is `scale` times `value`, repeated along the indices that `layout` lacks."""

    value: ir.Value
    layout: Layout
    scale: float = 1.0
    saves: int = 0  # the cost of the nodes that need not run if the operand is read here


def trace(value: ir.Value, layout: Layout, facts: Facts, through_scales: bool = False) -> list[Source]:
    """The operand itself, and then each earlier form of it."""
    found, shared = [Source(value, layout)], False
    while len(found) < FARTHEST and (node := (last := found[-1]).value.producer()) is not None:
        earlier = _undo(node, last.layout, facts) or (
            _undo_scale(node, last.layout, facts) if through_scales else None
        )
        if earlier is None or last.value is not node.outputs[0]:
            break
        needed_by = {use.node for use in last.value.uses() if not operators.only_looks(*use)}
        shared = shared or len(needed_by) > 1 or last.value.is_graph_output()
        saves = 0 if shared and earlier.saves < REPEAT else earlier.saves
        found.append(Source(earlier.value, earlier.layout, last.scale * earlier.scale, last.saves + saves))
    return found


def _undo(node: ir.Node, layout: Layout, facts: Facts) -> Source | None:
    if node.domain or not node.inputs or (shape := facts.shape(value := first(node))) is None:
        return None
    earlier: Layout | None = None
    cost = REPEAT
    if matching.copies(node, facts):
        earlier, cost = layout, VIEW
    elif node.op_type in CASTS:
        if facts.dtype(value) in HALVES and facts.dtype(node.outputs[0]) == ir.DataType.FLOAT:
            earlier, cost = layout, COPY
    elif node.op_type == "Transpose":
        perm = operators.permutation(node, len(shape))
        earlier, cost = tuple(layout[perm.index(axis)] for axis in range(len(shape))), COPY
    elif node.op_type in RESHAPES:
        earlier, cost = reshaped(layout, shape), VIEW
    elif node.op_type == "Expand":
        kept = list(zip(layout[len(layout) - len(shape) :], shape, strict=True))
        if all(axis or size == 1 for axis, size in kept):
            earlier = tuple(matched(axis, size, expanded=True) for axis, size in kept)
    elif node.op_type == "Tile" or (node.op_type == "Concat" and len(set(node.inputs)) == 1):
        earlier = _before_repeats(node, layout, shape, facts, each_in_turn=False)
    elif node.op_type == "Gather" and _repeats_each(node, shape, facts):
        earlier = _before_repeats(node, layout, shape, facts, each_in_turn=True)
    return None if earlier is None else Source(value, earlier, saves=cost)


def _before_repeats(
    node: ir.Node, layout: Layout, shape: Shape, facts: Facts, each_in_turn: bool
) -> Layout | None:
    earlier = []
    for axis, before, after in zip(layout, shape, facts.shape(node.outputs[0]) or (), strict=True):
        times = exact_quotient(after, before)
        if times is None:
            return None
        parts = cut(axis, (before, times) if each_in_turn else (times, before))
        if parts is None and times != 1:
            return None
        earlier.append(axis if parts is None else parts[0 if each_in_turn else 1])
    return tuple(earlier)


def _repeats_each(gather: ir.Node, shape: Shape, facts: Facts) -> bool:
    """Whether the indices are 0, 0, 1, 1 and so on."""
    count, indices = shape[gather.attributes.get_int("axis", 0)], walk.required_input(gather, 1)
    if not isinstance(count, int) or not count or len(facts.shape(indices) or ()) != 1:
        return False
    array = facts.constant(indices)
    return array is not None and np.array_equal(array, np.arange(count).repeat(len(array) // count or 1))


def _undo_scale(node: ir.Node, layout: Layout, facts: Facts) -> Source | None:
    if not walk.is_op(node, "Mul", "Div"):
        return None
    for position in (1, 0) if node.op_type == "Mul" else (1,):
        number = operators.scalar(walk.required_input(node, position), facts)
        value = walk.required_input(node, 1 - position)
        if number and math.isfinite(number) and facts.shape(value) == facts.shape(node.outputs[0]):
            return Source(value, layout, number if node.op_type == "Mul" else 1 / number, COPY)
    return None
