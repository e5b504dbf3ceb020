"""Finding softmaxes and log-sum-exps, as one operator or spelled out."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts, product
from workbench.graph.walk import made_by
from workbench.passes.flash_decoding.operators import CASTS, RESHAPES, first, readers

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Softmax:
    node: ir.Node  # the Softmax, or the Exp of one that is spelled out
    scores: ir.Value
    axes: Axes | None  # None where the rank is unknown
    weights: ir.Value
    late_total: ir.Value | None = None  # where the weights are not yet divided by their sum: that sum


def read_softmax(node: ir.Node, facts: Facts, opset: int) -> Softmax | None:
    if node.op_type == "Softmax":
        return Softmax(node, first(node), _softmax_axes(node, facts, opset), node.outputs[0])
    exponent, powers = first(node), node.outputs[0]
    if logarithm := made_by(exponent, "LogSoftmax"):
        return Softmax(node, first(logarithm), _softmax_axes(logarithm, facts, opset), powers)
    if difference := made_by(exponent, "Sub"):
        scores, subtracted = first(difference), walk.required_input(difference, 1)
        for total, axes in log_sum_exps(scores, facts):
            if _is_spread(subtracted, total, scores, axes, facts):
                return Softmax(node, scores, axes, powers)
    for total, axes in _reductions(powers, "ReduceSum", facts):
        for quotient in readers(powers, "Div", "Mul"):
            divisor = divisor_of(quotient, powers)
            if divisor is not None and _is_spread(divisor, total, powers, axes, facts):
                return Softmax(node, exponent, axes, quotient.outputs[0])
        return Softmax(node, exponent, axes, powers, late_total=total)
    return None


def divisor_of(node: ir.Node, dividend: ir.Value) -> ir.Value | None:
    """What the node divides `dividend` by."""
    if walk.is_op(node, "Div"):
        return node.inputs[1] if first(node) is dividend else None
    inverses = (made_by(value, "Reciprocal") for value in node.inputs if value is not dividend)
    return next((first(inverse) for inverse in inverses if inverse and walk.is_op(node, "Mul")), None)


def shifted_axes(node: ir.Node, facts: Facts) -> Axes | None:
    """For `x - max(x)`, which no softmax over them notices: the axes of that maximum."""
    if not walk.is_op(node, "Sub"):
        return None
    scores, subtracted = first(node), walk.required_input(node, 1)
    peaks = _reductions(scores, "ReduceMax", facts)
    return next((axes for peak, axes in peaks if _is_spread(subtracted, peak, scores, axes, facts)), None)


def log_sum_exps(scores: ir.Value, facts: Facts) -> Iterator[tuple[ir.Value, Axes]]:
    """The values that hold a log-sum-exp of `scores`, with the axes that it is taken over."""
    yield from _plain_log_sum_exps(scores, facts)
    for shift in readers(scores, "Sub"):
        if first(shift) is not scores or (axes := shifted_axes(shift, facts)) is None:
            continue
        peak = unviewed(walk.required_input(shift, 1))
        for logarithm in (
            value for value, over in _plain_log_sum_exps(shift.outputs[0], facts) if over == axes
        ):
            for view in _views(logarithm):
                for add in readers(view, "Add"):
                    other = walk.required_input(add, 1 - add.inputs.index(view))
                    if unviewed(other) is peak and facts.shape(other) == facts.shape(view):
                        yield add.outputs[0], axes


def unviewed(value: ir.Value) -> ir.Value:
    while node := made_by(value, "Identity", *RESHAPES):
        value = first(node)
    return value


def with_casts(value: ir.Value) -> list[ir.Value]:
    return [value, *(cast.outputs[0] for cast in readers(value, *CASTS) if first(cast) is value)]


def _plain_log_sum_exps(scores: ir.Value, facts: Facts) -> Iterator[tuple[ir.Value, Axes]]:
    yield from _reductions(scores, "ReduceLogSumExp", facts)
    for exp in readers(scores, "Exp"):
        yield from _reductions(exp.outputs[0], "ReduceLogSum", facts)
        for total, axes in _reductions(exp.outputs[0], "ReduceSum", facts):
            yield from ((log.outputs[0], axes) for view in _views(total) for log in readers(view, "Log"))


def _views(value: ir.Value) -> list[ir.Value]:
    return [value, *(node.outputs[0] for node in readers(value, *RESHAPES) if first(node) is value)]


def _softmax_axes(node: ir.Node, facts: Facts, opset: int) -> Axes | None:
    rank = len(facts.shape(first(node)) or ())
    if not rank:
        return None
    axis = node.attributes.get_int("axis", -1 if opset >= 13 else 1) % rank
    return (axis,) if opset >= 13 else tuple(range(axis, rank))


def _reductions(value: ir.Value, op_type: str, facts: Facts) -> Iterator[tuple[ir.Value, Axes]]:
    rank = len(facts.shape(value) or ())
    for node in readers(value, op_type):
        given = walk.optional_input(node, 1)
        axes = node.attributes.get_ints("axes") if given is None else facts.constant(given)
        if rank and axes is not None and len(axes):
            yield node.outputs[0], tuple(sorted(int(axis) % rank for axis in axes))


def _is_spread(value: ir.Value, reduced: ir.Value, whole: ir.Value, axes: Axes, facts: Facts) -> bool:
    """Whether `value` is `reduced`, shaped so that each row of `whole` meets its own number."""
    while expand := made_by(value, "Expand"):
        value = first(expand)
    shape, own = facts.shape(whole), facts.shape(value)
    if shape is None or own is None or unviewed(value) is not unviewed(reduced):
        return False
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return own == kept[len(kept) - len(own) :] and product(own) == product(kept)
