"""Operators that only move elements. Most of them change an index, and compute nothing."""

import itertools

from workbench.graph.facts import Dim, exact_quotient, product
from workbench.graph.facts.layout_rules import FAR, as_slice
from workbench.graph.facts.sizes import never_one
from workbench.ops.region.expressions import Element, Expression, Unsupported
from workbench.ops.region.indices import Index
from workbench.ops.region.lower.call import Call, replaced, rule
from workbench.ops.region.tensors import Lowering, Tensor, kind_of

VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")  # they launch nothing


@rule("Identity")
def _identity(call: Call) -> Tensor:
    return call.low.reshaped(call[0], call[0].shape)


@rule("Reshape")
def _reshape(call: Call) -> Tensor:
    low, x, shape = call.low, call[0], call.sizes(1) or []
    copies = not call.attribute("allowzero", 0)
    for axis, size in enumerate(shape):
        if size == 0 and copies:
            shape[axis] = x.shape[axis]
        elif size != -1:
            low.require_equal(low.negative(size), 0)
    if -1 in shape:
        rest = product(size for size in shape if size != -1)
        shape[shape.index(-1)] = exact_quotient(x.count, rest) or low.divide(x.count, rest)
    return low.reshaped(x, shape)


@rule("Flatten")
def _flatten(call: Call) -> Tensor:
    shape, axis = call[0].shape, call.attribute("axis", 1)
    return call.low.reshaped(call[0], [product(shape[:axis]), product(shape[axis:])])


@rule("Squeeze")
def _squeeze(call: Call) -> Tensor:
    shape, axes = call[0].shape, call.numbers(1, "axes")
    if axes is None and all(isinstance(size, int) for size in shape):
        axes = [axis for axis, size in enumerate(shape) if size == 1]
    elif not axes:
        raise Unsupported("It does not say which axes it removes.")
    gone = {range(len(shape))[axis] for axis in axes}
    for axis in gone:
        call.low.require_equal(shape[axis], 1)
    return call.low.reshaped(call[0], [size for axis, size in enumerate(shape) if axis not in gone])


@rule("Unsqueeze")
def _unsqueeze(call: Call) -> Tensor:
    shape, axes = list(call[0].shape), call.numbers(1, "axes") or []
    for axis in sorted(range(len(shape) + len(axes))[axis] for axis in axes):
        shape.insert(axis, 1)
    return call.low.reshaped(call[0], shape)


def transposed(low: Lowering, x: Tensor, order: list[int]) -> Tensor:
    back = [order.index(axis) for axis in range(len(x.shape))]

    def keeps_order(ones: frozenset[Dim]) -> bool:
        moved = [axis for axis in order if x.shape[axis] not in {1, *ones}]
        return moved == sorted(moved)

    choices = [frozenset[Dim](), *(frozenset([size]) for size in x.shape if not never_one(size))]
    shape, ones = [x.shape[axis] for axis in order], next(filter(keeps_order, choices), None)
    return low.view(x, shape, lambda index: tuple(index[axis] for axis in back), ones)


@rule("Transpose")
def _transpose(call: Call) -> Tensor:
    return transposed(call.low, call[0], list(call.attribute("perm", range(len(call[0].shape))[::-1])))


@rule("Expand")
def _expand(call: Call) -> Tensor:
    low, wanted = call.low, tuple(call.sizes(1) or ())
    for size in wanted:
        low.require_equal(low.negative(size), 0)
    shape = low.common_shape([call[0].shape, wanted])
    low.expanded(low.tensor(call[0].dtype, wanted), shape)  # which checks these sizes too
    return low.expanded(call[0], shape)


@rule("Tile")
def _tile(call: Call) -> Tensor:
    low, x, repeats = call.low, call[0], call.sizes(1) or []
    for count in repeats:
        low.require_equal(low.negative(count), 0)
    shape = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    return low.view(
        x,
        shape,
        lambda index: tuple(
            i if n == 1 else low.remainder(i, s) for i, s, n in zip(index, x.shape, repeats, strict=True)
        ),
    )


def strided(low: Lowering, x: Tensor, axis: int, start: Dim, count: Dim, step: int = 1) -> Tensor:
    return low.view(x, replaced(x.shape, axis, count), lambda i: replaced(i, axis, start + step * i[axis]))


@rule("Slice")
def _slice(call: Call) -> Tensor:
    low, x, starts = call.low, call[0], call.sizes(1) or []
    axes, steps = call.numbers(3) or range(len(starts)), call.numbers(4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, call.sizes(2) or [], steps, strict=True):
        x = strided(low, x, range(len(x.shape))[axis], *_range_of(low, x.shape[axis], start, end, step), step)
    return x


def _range_of(low: Lowering, size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    """The first position, and how many there are."""

    def position(index: Dim) -> Dim:
        if isinstance(index, int) and abs(index) >= FAR:
            return size if index > 0 else 0
        return low.clamp(index + size * low.negative(index), size)

    if step > 0:
        first = position(start)
        return first, low.divide(low.clamp(position(end) - first) + step - 1, step)
    if isinstance(start, int) and isinstance(end, int) and end < FAR and step:
        if isinstance(size, int):
            chosen = range(size)[as_slice(size, start, end, step)]
            return chosen.start, len(chosen)
        if (start == -1 or start >= FAR) and end <= -FAR:
            return size - 1, low.divide(size - step - 1, -step)
    raise Unsupported("It goes backwards between bounds that are not fixed.")


@rule("Split")
def _split(call: Call) -> list[Tensor | None]:
    low, x, axis, count = call.low, call[0], call.axis(0), len(call.node.outputs)
    call.only("num_outputs", count)
    if not (sizes := call.sizes(1, "split")):
        each = low.divide(x.shape[axis] + count - 1, count)
        sizes = [*[each] * (count - 1), x.shape[axis] - each * (count - 1)]
    low.require_equal(sum(sizes), x.shape[axis])
    for size in sizes:
        low.require_equal(low.negative(size), 0)
    starts = itertools.accumulate(sizes, initial=0)
    return [strided(low, x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def joined(low: Lowering, parts: list[Tensor], axis: int) -> Tensor:
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    *starts, total = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    shape = replaced(parts[0].shape, axis, total)
    for part in parts:
        for own, first in zip(replaced(part.shape, axis), replaced(shape, axis), strict=True):
            low.require_equal(own, first)

    def choices(index: Index) -> list[tuple[Tensor, Index, Dim]]:
        """Each part, the index in it, and 1 if it is the one."""
        before = [0, *(low.negative(index[axis] - start) for start in starts[1:]), 1]
        return [
            (part, replaced(index, axis, index[axis] - start), before[n + 1] - before[n])
            for n, (part, start) in enumerate(zip(parts, starts, strict=True))
            if before[n + 1] != before[n]
        ]

    def locate(index: Index) -> Index:
        places = [(part.locate(at), chosen) for part, at, chosen in choices(index)]
        blended = (sum(place[n] * chosen for place, chosen in places) for n in range(len(source.shape)))
        return tuple(map(low.within, blended, source.shape))

    def compute(index: Index) -> Element:
        *others, (part, at, chosen) = choices(index)
        if not others:
            return low.read(part, at)
        result = low.value(part, at, chosen)
        for part, at, chosen in others:
            result = low.select(chosen, low.value(part, at, chosen), result)
        return result

    source = parts[0].source
    if all(part.source is source for part in parts):  # a roll: choose the index, and compute the element once
        return low.view(source, shape, locate)
    return low.computed(parts[0].dtype, shape, parts, compute)


@rule("Concat")
def _concat(call: Call) -> Tensor:
    return joined(call.low, call.given, call.axis())


@rule("Pad")
def _pad(call: Call) -> Tensor:
    low, x, pads = call.low, call[0], call.sizes(1) or []
    call.only("mode", "constant")
    fill = low.reshaped(call[2], ()) if call.optional(2) else low.computed(x.dtype, (), (), lambda _: 0)
    axes, shape, shifts = call.numbers(3) or range(len(x.shape)), list(x.shape), dict[int, Dim]()
    for given, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if (before, after) != (0, 0):
            axis = range(len(shape))[given]
            shifts[axis], shape[axis] = before, shape[axis] + before + after
            low.require_equal(low.negative(shape[axis]), 0)

    def compute(index: Index) -> Element:
        at = tuple(position - shifts.get(axis, 0) for axis, position in enumerate(index))
        inside = product(low.is_inside(at[axis], x.shape[axis]) for axis in shifts)
        return low.select(inside, low.value(x, at, inside), low.value(fill, ()))

    return low.computed(x.dtype, shape, [x, fill], compute)


@rule("Trilu")
def _trilu(call: Call) -> Tensor:
    low, x, (shift,), is_upper = call.low, call[0], call.sizes(1) or [0], call.only("upper", 1, 0)

    def compute(index: Index) -> Expression:
        above = index[-1] - index[-2] - shift
        return low.select(
            low.negative(above if is_upper else -above), low.as_kind(0, kind_of(x.dtype)), low.value(x, index)
        )

    return low.computed(x.dtype, x.shape, [x], compute)
