"""Reading Gather, GatherElements and GatherND as one thing: constant indices into one axis."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts

GATHERS = ("Gather", "GatherElements", "GatherND")

Sizes = tuple[int | None, ...]  # None is a size that is not known


@dataclass(frozen=True)
class GatherSelection:
    indices: npt.NDArray[Any]
    axis: int  # negative only where the rank is not known
    block: Sizes  # the axes that are indexed; GatherND may flatten several
    before: Sizes | None  # the axes on either side, if the rank is known
    after: Sizes | None
    crop: tuple[tuple[int, int], ...] = ()  # other axes of which only the first so many entries are read

    @property
    def length(self) -> int | None:
        return None if None in self.block else math.prod(filter(None, self.block)) * all(self.block)


def reads_a_size(node: ir.Node) -> bool:
    source = walk.required_input(node, 0).producer()
    while source is not None and walk.is_op(source, "Cast", "Identity", "Slice"):
        source = walk.required_input(source, 0).producer()
    return walk.is_op(source, "Shape")


def select(node: ir.Node, facts: Facts) -> GatherSelection | str:
    """What the node picks, or the reason why that cannot be known."""
    data, index_value = walk.required_input(node, 0), walk.required_input(node, 1)
    shape = facts.shape(data)
    sizes = (
        None
        if shape is None
        else tuple(size if isinstance(size, int) and size >= 0 else None for size in shape)
    )
    axis = node.attributes.get_int("axis", 0)
    if sizes is not None:
        if not -len(sizes) <= axis < len(sizes):
            return f"Its axis, {axis}, does not exist in data of rank {len(sizes)}."
        axis %= len(sizes)
    indices = facts.constant(index_value)
    if indices is None:
        if node.op_type == "GatherElements" and (line := _expanded_line(node, axis, facts)) is not None:
            return _along(line, axis, sizes)
        if index_value.is_graph_input() and index_value.is_initializer():
            return (
                f"{index_value.name} is also an input, so a caller may override it. Remove it from the "
                "inputs."
            )
        return "Its indices are not constant. If they depend only on sizes, apply fix-dims first."
    if indices.dtype not in (np.int32, np.int64):
        return f"Its indices are {indices.dtype}, but must be int32 or int64."
    if node.op_type == "Gather":
        return _along(indices, axis, sizes)
    if not indices.size:
        return "It has no indices, so there is nothing to gain."
    if node.op_type == "GatherElements":
        return _elements(indices, axis, sizes)
    return _tuples(indices, node.attributes.get_int("batch_dims", 0), sizes)


def _along(indices: npt.NDArray[Any], axis: int, sizes: Sizes | None, width: int = 1) -> GatherSelection:
    if sizes is None:
        return GatherSelection(indices, axis, (None,), None, None)
    return GatherSelection(indices, axis, sizes[axis : axis + width], sizes[:axis], sizes[axis + width :])


def _elements(indices: npt.NDArray[Any], axis: int, sizes: Sizes | None) -> GatherSelection | str:
    sizes = (None,) * indices.ndim if sizes is None else sizes
    if len(sizes) != indices.ndim or not -indices.ndim <= axis < indices.ndim:
        return f"Its indices, of rank {indices.ndim}, do not suit its data and axis."
    axis %= indices.ndim
    others = [other for other in range(indices.ndim) if other != axis]
    if any(size is not None and size < indices.shape[a] for a, size in enumerate(sizes) if a != axis):
        return "Its indices are larger than its data on an axis that is not gathered."
    line = _shared(indices, others)
    if line is None:
        return "Its indices differ from row to row, so it is not equal to a plain Gather."
    crop = tuple((other, indices.shape[other]) for other in others if sizes[other] != indices.shape[other])
    return GatherSelection(line, axis, (sizes[axis],), indices.shape[:axis], indices.shape[axis + 1 :], crop)


def _expanded_line(node: ir.Node, axis: int, facts: Facts) -> npt.NDArray[Any] | None:
    """The indices of `x.gather(axis, line.expand(...))`, where that provably spans x's other axes."""
    data, expanded = walk.required_input(node, 0), walk.required_input(node, 1)
    expand, shape, spanned = expanded.producer(), facts.shape(data), facts.shape(expanded)
    if expand is None or not walk.is_op(expand, "Expand") or not shape or not spanned:
        return None
    line = facts.constant(walk.required_input(expand, 0))
    if line is None or not line.size or line.ndim > len(shape):
        return None
    along_axis = (1,) * (len(shape) - line.ndim) + line.shape
    fits = (*shape[:axis], line.size, *shape[axis + 1 :]) == tuple(spanned) and along_axis[axis] == line.size
    return line.reshape(-1) if fits else None


def _tuples(indices: npt.NDArray[Any], batch: int, sizes: Sizes | None) -> GatherSelection | str:
    if not 0 <= batch < indices.ndim or (sizes is not None and batch + indices.shape[-1] > len(sizes)):
        return f"Its indices, of shape {list(indices.shape)}, do not suit its data and batch_dims."
    if sizes is not None and any(
        s not in (None, n) for s, n in zip(sizes[:batch], indices.shape, strict=False)
    ):
        return "Its indices and its data differ in their batch sizes."
    tuples = _shared(indices, list(range(batch)))
    if tuples is None:
        return "Its indices differ from batch to batch, so it is not equal to a plain Gather."
    width = tuples.shape[-1]
    if width == 1:
        return _along(tuples[..., 0], batch, sizes)
    block = [size for size in (sizes or ())[batch : batch + width] if size]
    if len(block) < width:
        return f"It indexes {width} axes at once, whose sizes are not known. Apply fix-dims first."
    flat = np.zeros(tuples.shape[:-1], np.int64)
    for position, size in enumerate(block):
        column = tuples[..., position]
        if column.min() < -size or column.max() >= size:
            return (
                f"An index is out of range for axis {batch + position}, of length {size}. Correct the "
                "exported model."
            )
        flat = flat * size + np.where(column < 0, column + size, column)
    return _along(flat, batch, sizes, width)


def _shared(indices: npt.NDArray[Any], axes: list[int]) -> npt.NDArray[Any] | None:
    """The indices without `axes`, if they do not vary along those."""
    corner = indices[(slice(8),) * indices.ndim]  # tried first, to give up at once
    first = tuple(slice(1) if axis in axes else slice(None) for axis in range(indices.ndim))
    if (corner == corner[first]).all() and (indices == indices[first]).all():
        return indices[first].squeeze(tuple(axes))
    return None
