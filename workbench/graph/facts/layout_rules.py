"""The shapes of operators that make, move or pick elements."""

import math
from typing import Any

import onnx_ir as ir

from workbench.graph.facts.site import Site, Unknown, always, needed, rule
from workbench.graph.facts.sizes import Dim, Shape, exact_quotient, product

FAR = 2**31 - 1  # exporters write this, or more, for "to the end"


def shape_window(site: Site) -> Shape:
    """The sizes that a Shape node gives."""
    return site.shape()[site.attribute("start", 0) : site.attribute("end")]


def slice_bounds(site: Site) -> list[tuple[int, Dim | None, Dim | None, Dim | None]]:
    """Axis, start, end and step, for each axis that a Slice cuts."""
    starts, ends = needed(site.listed(1, "starts")), needed(site.listed(2, "ends"))
    axes = site.ints(3, "axes") or range(len(starts))
    return list(zip(axes, starts, ends, site.listed(4) or [1] * len(starts), strict=True))


def as_slice(size: int, start: int, end: int, step: int) -> slice:
    """Python's slice, except that going backwards from before the first element still takes that one."""
    if step < 0 and end in (FAR, 2**63 - 1):
        raise Unknown  # ONNX Runtime reads these as "to the beginning", and the standard does not
    return slice(max(start, -size) if step < 0 else start, end, step)


def _or_fresh(site: Site, dims: list[Any]) -> Shape:
    return tuple(site.scope.fresh() if dim is None else dim for dim in dims)


@rule("Shape", always(ir.DataType.INT64))
def _shape(site: Site) -> Shape:
    return (site.scope.fresh() if site.known(0).shape is None else len(shape_window(site)),)


@rule("Size", always(ir.DataType.INT64))
def _size(site: Site) -> Shape:
    return ()


def _fill_type(site: Site) -> ir.DataType:
    fill = site.attribute("value")
    return ir.DataType.FLOAT if fill is None else ir.DataType(fill.dtype)


@rule("ConstantOfShape", _fill_type)
def _constant_of_shape(site: Site) -> Shape:
    return _or_fresh(site, needed(site.listed(0)))


@rule("Range")
def _range(site: Site) -> Shape:
    start, limit, delta = (site.elements(index).item() for index in range(3))
    if start is None or limit is None or not isinstance(delta, int):
        if all(site.known(index).fixed for index in range(3)):
            start, limit, delta = (float(site.constant(index).item()) for index in range(3))
            return (max(0, math.ceil((limit - start) / delta)),)
        return (site.scope.fresh(),)
    return (site.scope.steps(limit - start if delta > 0 else start - limit, abs(delta)),)


@rule("Reshape")
def _reshape(site: Site) -> Shape:
    source, dims = site.known(0).shape, needed(site.listed(1, "shape"))
    for axis, dim in enumerate(dims):
        if dim == 0 and not site.attribute("allowzero", 0):
            dims[axis] = None if source is None else source[axis]
        elif dim is not None and not site.scope.never_negative(dim):
            dims[axis] = None
    if source is not None and dims.count(None) == 1:
        count, rest = product(source), product(dim for dim in dims if dim is not None)
        missing = exact_quotient(count, rest)
        if missing is None and rest != 0:
            missing = site.scope.derived("quotient", count, rest)
        dims[dims.index(None)] = missing
    return _or_fresh(site, dims)


@rule("Flatten")
def _flatten(site: Site) -> Shape:
    shape, axis = site.known(0).shape, site.attribute("axis", 1)
    return site.scope.fresh_shape(2) if shape is None else (product(shape[:axis]), product(shape[axis:]))


@rule("Squeeze")
def _squeeze(site: Site) -> Shape:
    shape, axes = site.shape(), site.ints(1, "axes")
    if not axes:
        if axes is not None or not all(isinstance(dim, int) for dim in shape):
            raise Unknown  # any symbol may be 1; runtimes disagree about an empty list
        return tuple(dim for dim in shape if dim != 1)
    dropped = {range(len(shape))[axis] for axis in axes}
    return tuple(dim for axis, dim in enumerate(shape) if axis not in dropped)


@rule("Unsqueeze")
def _unsqueeze(site: Site) -> Shape:
    dims, axes = list(site.shape()), needed(site.ints(1, "axes"))
    positions = range(len(dims) + len(axes))
    for axis in sorted(positions[axis] for axis in axes):
        dims.insert(axis, 1)
    return tuple(dims)


@rule("Transpose")
def _transpose(site: Site) -> Shape:
    perm = site.attribute("perm")
    if perm is None:
        return site.shape()[::-1]
    shape = site.known(0).shape or site.scope.fresh_shape(len(perm))
    return tuple(shape[axis] for axis in perm)


@rule("Expand")
def _expand(site: Site) -> Shape:
    return site.scope.broadcast([site.shape(), _or_fresh(site, needed(site.listed(1)))])


@rule("Tile")
def _tile(site: Site) -> Shape:
    repeats = _or_fresh(site, needed(site.listed(1)))
    return tuple(dim * count for dim, count in zip(site.shape(), repeats, strict=True))


@rule("Concat")
def _concat(site: Site) -> Shape:
    ranked = [known.shape for known in site.inputs if known is not None and known.shape is not None]
    # ONNX Runtime does not check the other axes of an empty part.
    filled = [shape for shape in ranked if 0 not in shape] or ranked
    dims = list(filled[-1])
    axis = site.axis(rank=len(dims))
    for shape in filled[:-1]:
        for other, (dim, size) in enumerate(zip(dims, shape, strict=True)):
            if other != axis:
                dims[other] = site.scope.equate(dim, size)
    complete = len(ranked) == len(site.inputs)
    dims[axis] = (
        sum(shape[axis] for shape in ranked if len(shape) == len(dims)) if complete else site.scope.fresh()
    )
    return tuple(dims)


def split_sizes(site: Site) -> list[Dim | None]:
    if sizes := site.listed(1, "split"):
        return sizes
    whole, parts = site.shape()[site.axis(0)], len(site.node.outputs)
    each = site.scope.steps(whole, parts)
    return [*[each] * (parts - 1), whole - each * (parts - 1)]


@rule("Split")
def _split(site: Site) -> list[Shape | None]:
    shape, axis = site.shape(), site.axis(0)
    return [(*shape[:axis], size, *shape[axis + 1 :]) for size in _or_fresh(site, split_sizes(site))]


@rule("Slice")
def _slice(site: Site) -> Shape:
    dims = list(site.shape())
    try:
        bounds = slice_bounds(site)
    except Unknown:
        return site.scope.fresh_shape(len(dims))
    for axis, start, end, step in bounds:
        if start is None or end is None or not isinstance(step, int):
            dims[axis] = site.scope.fresh()
        else:
            dims[axis] = _sliced(site, dims[axis], start, end, step)
    return tuple(dims)


def _sliced(site: Site, size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    scope = site.scope
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[as_slice(size, start, end, step)])

    def position(index: Dim) -> Dim | None:
        if isinstance(index, int) and abs(index) >= FAR:
            return size if index > 0 else 0
        if scope.never_negative(index):
            return scope.minimum(index, size)
        return scope.maximum(size + index, 0) if scope.never_negative(-1 - index) else None

    if step > 0 and (first := position(start)) is not None and (last := position(end)) is not None:
        return scope.steps(last - first, step)
    if step < 0 and isinstance(start, int) and isinstance(end, int):
        from_last = start == -1 or start >= FAR
        if from_last and end <= -FAR:
            return scope.steps(size, -step)
    return scope.derived("slice", size, start, end, step)


@rule("Gather")
def _gather(site: Site) -> Shape:
    shape, axis = site.shape(), site.axis(0)
    return (*shape[:axis], *site.shape(1), *shape[axis + 1 :])


@rule("GatherElements")
def _gather_elements(site: Site) -> Shape:
    return site.shape(1)


@rule("GatherND")
def _gather_nd(site: Site) -> Shape:
    *leading, depth = site.shape(1)
    return (*leading, *site.shape()[site.attribute("batch_dims", 0) + depth :])


@rule("Pad")
def _pad(site: Site) -> Shape:
    dims: list[Dim | None] = list(site.shape())
    try:
        pads, axes = needed(site.listed(1, "pads")), site.ints(3) or range(len(dims))
    except Unknown:
        return site.scope.fresh_shape(len(dims))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        dims[axis] = None if before is None or after is None else site.shape()[axis] + before + after
    return _or_fresh(site, dims)


@rule("NonZero", always(ir.DataType.INT64))
def _non_zero(site: Site) -> Shape:
    shape = site.known(0).shape
    return (len(shape) if shape else site.scope.fresh(), site.scope.fresh())
