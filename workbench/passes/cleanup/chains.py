"""Two nodes in a row that one can replace, and operands that are not needed."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import END
from workbench.passes.cleanup.cleaner import Cleaner, set_inputs
from workbench.passes.cleanup.no_ops import same_shape

_MERGED = "Merged with the node before it"
_UNDONE = "Removed: it undoes the node before it"
_MOST_PARTS = 64  # a growing Concat that is merged at every step would take quadratic time


def shorten(node: ir.Node, cleaner: Cleaner) -> str | None:
    rule = None if node.domain else _RULES.get(node.op_type)
    return rule(node, cleaner) if rule else None


def _only_feeds(inner: ir.Node) -> bool:
    return len(inner.outputs[0].uses()) == 1 and not inner.outputs[0].is_graph_output()


def _transposes(node: ir.Node, cleaner: Cleaner) -> str | None:
    inner = cleaner.producer(node.inputs[0], "Transpose")
    if inner is None:
        return None
    first, second = _perm(inner, cleaner), _perm(node, cleaner)
    if (
        first is None
        or second is None
        or sorted(first) != sorted(second)
        or max(first, default=0) >= len(first)
    ):
        return None
    perm = [first[axis] for axis in second]
    if perm == sorted(perm):
        cleaner.forward(node, inner.inputs[0])
        return _UNDONE
    if not _only_feeds(inner):
        return None
    node.replace_input_with(0, inner.inputs[0])
    node.attributes["perm"] = ir.AttrInt64s("perm", perm)
    return _MERGED


def _perm(node: ir.Node, cleaner: Cleaner) -> list[int] | None:
    if (perm := node.attributes.get_ints("perm")) is not None:
        return list(perm)
    shape = cleaner.facts.shape(walk.required_input(node, 0))
    return None if shape is None else list(reversed(range(len(shape))))


def _casts(node: ir.Node, cleaner: Cleaner) -> str | None:
    """Only where the first Cast loses nothing: one through a narrower type is there to round."""
    inner = cleaner.producer(node.inputs[0], "Cast")
    if inner is None:
        return None
    source = walk.required_input(inner, 0)
    first, middle, last = map(cleaner.facts.dtype, (source, inner.outputs[0], node.outputs[0]))
    if first is None or middle is None or last is None or ir.DataType.STRING in (first, middle, last):
        return None
    if not _holds(middle, first):
        return None
    if first == last:
        cleaner.forward(node, source)
        return _UNDONE
    if first != ir.DataType.BOOL and first.is_integer() != middle.is_integer():
        return None  # an integer that does not fit wraps round, where a float may not
    node.replace_input_with(0, source)
    return _MERGED


def _holds(wide: ir.DataType, narrow: ir.DataType) -> bool:
    old, new = narrow.numpy(), wide.numpy()
    if old.isbuiltin != 1 or new.isbuiltin != 1:
        return narrow == ir.DataType.BFLOAT16 and wide in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    return bool(np.can_cast(old, new)) and (old.kind == "b" or new.itemsize > old.itemsize)


def _cast_like(node: ir.Node, cleaner: Cleaner) -> str | None:
    dtype = cleaner.facts.dtype(walk.required_input(node, 1))
    if dtype is None:
        return None
    options = {name: attribute.value for name, attribute in node.attributes.items()}
    cleaner.forward(node, cleaner.edit.before(node).op("Cast", node.inputs[0], to=int(dtype), **options))
    return "Replaced by a Cast"


def _self_inverse(node: ir.Node, cleaner: Cleaner) -> str | None:
    inner = cleaner.producer(node.inputs[0], node.op_type)
    if inner is None:
        return None
    cleaner.forward(node, inner.inputs[0])
    return _UNDONE


def _idempotent(node: ir.Node, cleaner: Cleaner) -> str | None:
    if cleaner.producer(node.inputs[0], node.op_type) is None:
        return None
    cleaner.forward(node, node.inputs[0])
    return "Removed: it changes nothing"


def _concats(node: ir.Node, cleaner: Cleaner) -> str | None:
    shape, axis = cleaner.facts.shape(node.outputs[0]), node.attributes.get_int("axis")
    if not shape or axis is None or cleaner.facts.elements(node.outputs[0]) is not None:
        return None
    parts: list[ir.Value | None] = []
    for value in node.inputs:
        inner = cleaner.producer(value, "Concat")
        same_axis = inner is not None and (inner.attributes.get_int("axis", 1) - axis) % len(shape) == 0
        own = None if value is None else cleaner.facts.shape(value)
        if inner is not None and same_axis and _only_feeds(inner) and len(inner.inputs) < _MOST_PARTS:
            parts += inner.inputs
        elif not own or len(own) != len(shape) or own[axis % len(own)] != 0:
            parts.append(value)
    if not parts or parts == list(node.inputs):
        return None
    set_inputs(node, parts)
    return "Given only the parts that it needs"


def _slices(node: ir.Node, cleaner: Cleaner) -> str | None:
    inner = cleaner.producer(node.inputs[0], "Slice")
    if inner is None or not _only_feeds(inner):
        return None
    first, second = _cuts(inner, cleaner), _cuts(node, cleaner)
    if first is None or second is None:
        return None
    cuts = first | second
    for axis in first.keys() & second.keys():
        (start, end, step), (skip, stop, stride) = first[axis], second[axis]
        if min(start, end, skip, stop) < 0 or min(step, stride) < 1:
            return None  # what these count from depends on the size
        cuts[axis] = (min(start + skip * step, END), min(end, start + stop * step), min(step * stride, END))
    starts, ends, steps = zip(*cuts.values(), strict=True)
    source = walk.required_input(inner, 0)
    cleaner.forward(node, cleaner.edit.before(node).slice(source, starts, ends, list(cuts), steps))
    return _MERGED


def _cuts(node: ir.Node, cleaner: Cleaner) -> dict[int, tuple[int, int, int]] | None:
    shape = cleaner.facts.shape(walk.required_input(node, 0))
    starts, ends = cleaner.ints(node, 1, "starts"), cleaner.ints(node, 2, "ends")
    if not shape or not starts or not ends:
        return None
    has_axes = "axes" in node.attributes or walk.optional_input(node, 3) is not None
    axes = cleaner.ints(node, 3, "axes") if has_axes else list(range(len(starts)))
    steps = [1] * len(starts) if walk.optional_input(node, 4) is None else cleaner.ints(node, 4)
    if axes is None or steps is None or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    return {
        axis % len(shape): cut for axis, cut in zip(axes, zip(starts, ends, steps, strict=True), strict=True)
    }


def _broadcasts(node: ir.Node, cleaner: Cleaner) -> str | None:
    """An Expand to the shape that another operand has is done by broadcasting anyway."""
    for index, value in enumerate(node.inputs):
        inner = cleaner.producer(value, "Expand")
        others = (other for other in node.inputs if other is not None and other is not value)
        if inner is not None and any(same_shape(other, node.outputs[0], cleaner) for other in others):
            node.replace_input_with(index, inner.inputs[0])
            return "Left to broadcast, in place of an Expand"
    return None


def _where(node: ir.Node, cleaner: Cleaner) -> str | None:
    if inner := cleaner.producer(node.inputs[0], "Not"):
        set_inputs(node, [inner.inputs[0], node.inputs[2], node.inputs[1]])
        return _MERGED
    return _broadcasts(node, cleaner)


def _sequence_item(node: ir.Node, cleaner: Cleaner) -> str | None:
    inner, position = cleaner.producer(node.inputs[0], "SequenceConstruct"), cleaner.ints(node, 1)
    if inner is None or not position or not -len(inner.inputs) <= position[0] < len(inner.inputs):
        return None
    cleaner.forward(node, inner.inputs[position[0]])
    return _UNDONE


_RULES: dict[str, Callable[[ir.Node, Cleaner], str | None]] = {
    **dict.fromkeys(("Add", "And", "Div", "Mul", "Or", "Sub"), _broadcasts),
    **dict.fromkeys(("Abs", "Ceil", "Floor", "Relu", "Round"), _idempotent),
    **dict.fromkeys(("Neg", "Not"), _self_inverse),
    "Cast": _casts,
    "CastLike": _cast_like,
    "Concat": _concats,
    "SequenceAt": _sequence_item,
    "Slice": _slices,
    "Transpose": _transposes,
    "Where": _where,
}
