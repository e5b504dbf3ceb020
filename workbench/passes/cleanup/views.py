"""Nodes that change only a tensor's shape: chains of them become one, and computed targets constants."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import END
from workbench.graph.facts import Shape
from workbench.passes.cleanup.cleaner import Cleaner
from workbench.passes.matching import extra_axes

_VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
OP_TYPES = frozenset({*_VIEWS, "Expand", "Slice", "Transpose"})

_MERGED = "Merged with the view before it"
_CONSTANT = "Given a constant shape"


def simplify(node: ir.Node, cleaner: Cleaner) -> str | None:
    if node.domain or node.op_type not in OP_TYPES or cleaner.edit.opset < 5:
        return None
    if cleaner.facts.elements(node.outputs[0]) is not None:
        return None  # a list of sizes, which has rules of its own
    if node.op_type == "Expand":
        return _constant_expansion(node, cleaner)
    if node.op_type == "Slice":
        return _constant_ends(node, cleaner)
    merged = _merge(node, cleaner) if _is_view(node, cleaner) else None
    return merged or (_constant_target(node, cleaner) if node.op_type == "Reshape" else None)


def _is_view(node: ir.Node, cleaner: Cleaner) -> bool:
    """A Transpose is one if it moves only axes of size 1."""
    if node.op_type != "Transpose":
        return node.op_type in _VIEWS
    shape, perm = cleaner.facts.shape(walk.required_input(node, 0)), node.attributes.get_ints("perm")
    if shape is None or perm is None or sorted(perm) != list(range(len(shape))):
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _merge(node: ir.Node, cleaner: Cleaner) -> str | None:
    inner = cleaner.producer(node.inputs[0], *_VIEWS, "Transpose")
    if inner is None or not _is_view(inner, cleaner):
        return None
    root = walk.required_input(inner, 0)
    old, new = cleaner.facts.shape(root), cleaner.facts.shape(node.outputs[0])
    if old is not None and old == new:
        cleaner.forward(node, root)
        return "Removed: it undoes the node before it"
    if node.op_type == "Reshape" and _copies_no_size(node, cleaner):
        node.replace_input_with(0, root)
        _constant_target(node, cleaner)
        return _MERGED
    if new is None:
        return None
    build = cleaner.edit.before(node)
    if old is not None and (axes := extra_axes(new, old)):
        merged = build.unsqueeze(root, axes)
    elif old is not None and (axes := extra_axes(old, new)):
        merged = build.squeeze(root, axes)
    elif (target := _target(old, new, _inferred_axis(node, cleaner))) is not None:
        merged = build.reshape(root, cleaner.int_list(target))
    else:
        return None
    cleaner.forward(node, merged)
    return _MERGED


def _copies_no_size(reshape: ir.Node, cleaner: Cleaner) -> bool:
    """Without `allowzero`, a 0 in the target, even a computed one, is the size of the nearest input."""
    target = cleaner.ints(reshape, 1)
    return bool(reshape.attributes.get_int("allowzero")) or (target is not None and 0 not in target)


def _inferred_axis(node: ir.Node, cleaner: Cleaner) -> int | None:
    if node.op_type != "Reshape" or node.attributes.get_int("allowzero"):
        return None
    target = cleaner.facts.elements(walk.required_input(node, 1))
    return target.index(-1) if target and -1 in target else None


def _target(old: Shape | None, new: Shape, inferred: int | None) -> list[int] | None:
    """A constant Reshape target that gives `new`.

    A -1 beside a 0 fails on an empty batch, so it is written only where the model had one at that axis.
    """
    if any(isinstance(dim, int) and dim <= 0 for dim in new):
        return None
    copied = old or ()
    target = [
        dim if isinstance(dim, int) else 0 if copied[axis : axis + 1] == (dim,) else -1
        for axis, dim in enumerate(new)
    ]
    if target.count(-1) > 1 or (-1 in target and 0 in target and target.index(-1) != inferred):
        return None
    return target


def _constant_target(node: ir.Node, cleaner: Cleaner) -> str | None:
    facts = cleaner.facts
    new = facts.shape(node.outputs[0])
    if new is None or facts.is_constant(walk.required_input(node, 1)):
        return None
    target = _target(facts.shape(walk.required_input(node, 0)), new, _inferred_axis(node, cleaner))
    if target is None:
        return None
    node.replace_input_with(1, cleaner.int_list(target))
    node.attributes.pop("allowzero", None)
    return _CONSTANT


def _constant_expansion(node: ir.Node, cleaner: Cleaner) -> str | None:
    """A 1 in Expand's shape keeps the input's size."""
    facts, given = cleaner.facts, walk.required_input(node, 1)
    old, wanted = facts.shape(walk.required_input(node, 0)), facts.elements(given)
    if old is None or wanted is None or facts.is_constant(given):
        return None
    aligned = ((1,) * len(wanted) + old)[len(old) :]
    sizes = [1 if size == have else size for size, have in zip(wanted, aligned, strict=True)]
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) < len(sizes):
        return None
    node.replace_input_with(1, cleaner.int_list(numbers))
    return _CONSTANT


def _constant_ends(node: ir.Node, cleaner: Cleaner) -> str | None:
    """A Slice that ends at the size of its axis runs to the end."""
    facts, given = cleaner.facts, walk.optional_input(node, 2)
    if given is None or facts.is_constant(given) or facts.dtype(given) != ir.DataType.INT64:
        return None
    shape, ends, axes = (
        facts.shape(walk.required_input(node, 0)),
        facts.elements(given),
        cleaner.ints(node, 3),
    )
    steps = [1] if walk.optional_input(node, 4) is None else cleaner.ints(node, 4)
    if not (shape and ends and axes and steps) or min(steps) < 1 or len(axes) != len(ends):
        return None
    if not all(-len(shape) <= axis < len(shape) for axis in axes):
        return None
    bounds = [END if end == shape[axis] else end for end, axis in zip(ends, axes, strict=True)]
    numbers = [bound for bound in bounds if isinstance(bound, int)]
    if len(numbers) < len(bounds):
        return None
    node.replace_input_with(2, cleaner.int_list(numbers))
    return "Given constant bounds"
