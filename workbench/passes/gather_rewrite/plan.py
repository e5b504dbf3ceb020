"""From a pattern of indices to the steps that pick the same elements. Pure, like `lattice`.

Steps act on the gathered axis alone, seen as a small block of axes of its own. A lattice becomes: view the
axis as a grid with one dimension a loop, cut the grid, permute it, repeat where a stride is 0, view it flat.

>>> from workbench.passes.gather_rewrite.lattice import factor
>>> steps_for(factor([0, 3, 1, 4, 2, 5]), shape=(6,), length=6)
[View(shape=(2, 3)), Permute(shape=(3, 2), order=(1, 0)), View(shape=(6,))]
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.passes.gather_rewrite.lattice import IndexLoop, Lattice, Pattern, Pieces, joined

MAX_SLICES = 16  # the 3 x 3 patches of an image take nine

Shape = tuple[int, ...]


class Bounds(NamedTuple):
    """As in a Python slice."""

    axis: int
    start: int
    stop: int | None
    step: int


@dataclass(frozen=True)
class View:
    shape: Shape  # in every step, that of the block afterwards


@dataclass(frozen=True)
class Cut:
    shape: Shape
    bounds: tuple[Bounds, ...]


@dataclass(frozen=True)
class Permute:
    shape: Shape
    order: tuple[int, ...]


@dataclass(frozen=True)
class Repeat:
    shape: Shape


@dataclass(frozen=True)
class Join:
    """Always a first step. Each part starts from the block as it was."""

    shape: Shape
    axis: int
    parts: tuple[tuple["Operation", ...], ...]


Operation = View | Cut | Permute | Repeat | Join


def steps_for(
    pattern: Pattern, *, shape: Shape, length: int | None, stepped: bool = True
) -> list[Operation] | None:
    """Steps that end in a block of `shape`, or None where they would take more than `MAX_SLICES` chains.

    With no `length`, the axis is known only to be long enough for the indices.
    Unless `stepped`, every cut has step 1, as in opset 9.
    """
    try:
        return _Planner(length, stepped).steps(pattern, shape)
    except _TooManySlices:
        return None


def every_step(steps: Sequence[Operation]) -> Iterator[Operation]:
    for step in steps:
        if isinstance(step, Join):
            for part in step.parts:
                yield from every_step(part)
        yield step


class _TooManySlices(Exception):
    pass


class _Split(NamedTuple):
    """A lattice is no single grid, but may be once this loop is cut into runs of these lengths."""

    loop: int
    counts: list[int]


class _Planner:
    def __init__(self, length: int | None, stepped: bool) -> None:
        self._length, self._stepped = length, stepped
        self._chains = 0

    def steps(self, pattern: Pattern, shape: Shape, reach: int | None = None) -> list[Operation]:
        """`reach` is how much of an axis of unknown length the indices prove to exist."""
        if isinstance(pattern, Pieces):
            parts = tuple(tuple(self.steps(part, pattern.shape_of(part))) for part in pattern.parts)
            return self._viewed([Join(pattern.shape, pattern.axis, parts)], shape)
        reach = reach or self._length or (-pattern.lowest if pattern.offset < 0 else pattern.highest + 1)
        found = self._grid(pattern, reach)
        if not isinstance(found, _Split):
            self._chains += 1
            if self._chains > MAX_SLICES:
                raise _TooManySlices
            return self._viewed(found, shape)
        counts = tuple(loop.count for loop in pattern.loops)
        if not all(loop.stride for loop in pattern.loops):  # repeat once, not in each part
            once = tuple(count if stride else 1 for count, stride in pattern.loops)
            distinct = joined(pattern.offset, [loop for loop in pattern.loops if loop.stride])
            return self._viewed([*self.steps(distinct, once, reach), Repeat(counts)], shape)
        flat = found.loop == 0 and len(shape) == 1
        chains, done = [], 0
        for count in found.counts:
            loops = list(pattern.loops)
            loops[found.loop] = IndexLoop(count, loops[found.loop].stride)
            part = joined(pattern.offset + done * loops[found.loop].stride, loops)
            part_shape = (part.size,) if flat else tuple(loop.count for loop in loops)
            chains.append(tuple(self.steps(part, part_shape, reach)))
            done += count
        return self._viewed([Join(shape if flat else counts, found.loop, tuple(chains))], shape)

    def _grid(self, lattice: Lattice, length: int) -> list[Operation] | _Split:
        loops = list(lattice.loops)
        if not self._stepped:
            for position, (count, stride) in enumerate(loops):
                if stride < 0:
                    return _split(position, count, 1)
        smallest = min((abs(loop.stride) for loop in loops if loop.stride), default=0)
        if not loops or (smallest > 1 and not self._stepped):
            loops.append(IndexLoop(1, 1))  # a stride becomes the first column of a grid
        elif not smallest:
            index = Lattice(lattice.offset, ())
            return [*self._viewed(self.steps(index, (1,), length), (1,)), Repeat((lattice.size,))]
        moving = [position for position, loop in enumerate(loops) if loop.stride]
        stored = sorted(moving, key=lambda position: -abs(loops[position].stride))
        if split := _overlap(loops, stored):
            return split
        origin = -length if lattice.offset < 0 else 0
        found = self._carve(loops, stored, lattice.lowest - origin, length, origin)
        if isinstance(found, _Split):
            return found
        steps, sizes, cuts = found

        # The grid has a dimension of 1 wherever the result repeats, so that no further view is needed.
        def spread(numbers: Sequence[int]) -> Shape:
            placed = dict(zip(moving, numbers, strict=True))
            return tuple(placed.get(position, 1) for position in range(len(loops)))

        counts = spread([loops[position].count for position in stored])
        bounds = tuple(cut._replace(axis=moving[cut.axis]) for cut in cuts)
        if self._length is None and not steps:  # one loop: cut first, as nothing else can be done
            steps = [Cut((math.prod(counts),), tuple(cuts)), View(counts)]
        else:
            steps = [*self._viewed(steps, spread(sizes)), *([Cut(counts, bounds)] if bounds else [])]
        if stored != moving:
            source = dict(zip(stored, moving, strict=True))
            order = tuple(source.get(position, position) for position in range(len(loops)))
            steps.append(Permute(tuple(counts[axis] for axis in order), order))
        if len(moving) < len(loops):
            steps.append(Repeat(tuple(loop.count for loop in loops)))
        return steps

    def _carve(
        self, loops: list[IndexLoop], stored: list[int], base: int, length: int, origin: int
    ) -> tuple[list[Operation], list[int], list[Bounds]] | _Split:
        """Steps after which the axis is a grid, its sizes, and the cuts that leave the lattice.

        Where the strides do not divide the axis, a window that they do divide is cut out first.
        """
        ordered = [loops[position] for position in stored]
        if self._length is None and len(ordered) == 1:
            return [], [length], [_bounds(0, base + origin, *ordered[0])]
        steps: list[Operation] = []
        rows: list[int] = []
        while not (
            (self._length or steps) and (found := _fit(ordered[len(rows) :], base, length, self._stepped))
        ):
            count, stride = ordered[len(rows)].count, abs(ordered[len(rows)].stride)
            if length == count * stride and (self._length or steps):
                steps = self._viewed(steps, (*rows, count, stride))
                rows, length = [*rows, count], stride
                continue
            start = min(base, length - count * stride)
            if start < 0:  # the last row is short
                return _Split(
                    stored[len(rows)], [count - 1, 1][:: 1 if ordered[len(rows)].stride > 0 else -1]
                )
            window = _bounds(len(rows), start + (0 if steps else origin), count * stride, 1)
            base, length = base - start, count * stride
            steps.append(Cut((*rows, length), (window,)))
        grid = [*((count, 0, 1) for count in rows), *found]
        cuts = [
            _bounds(axis, first, loop.count, step if loop.stride > 0 else -step)
            for axis, (loop, (size, first, step)) in enumerate(zip(ordered, grid, strict=True))
            if loop.count < size or loop.stride < 0
        ]
        return steps, [size for size, _, _ in grid], cuts

    def _viewed(self, steps: list[Operation], shape: Shape) -> list[Operation]:
        kept = steps[:-1] if steps and isinstance(steps[-1], View) else steps
        return kept if shape == (kept[-1].shape if kept else (self._length,)) else [*kept, View(shape)]


def _fit(loops: list[IndexLoop], base: int, length: int, stepped: bool) -> list[tuple[int, int, int]] | None:
    """A grid of `length` with one dimension a loop: the size, first index and step of each."""
    grid = []
    for depth, (count, stride) in enumerate(loops, 1):
        pitch = 1 if depth == len(loops) else math.gcd(length, stride)
        size, first, step = length // pitch, base // pitch, abs(stride) // pitch
        if first + (count - 1) * step >= size or (step > 1 and not stepped):
            return None
        grid.append((size, first, step))
        base, length = base % pitch, pitch
    return grid


def _overlap(loops: list[IndexLoop], stored: list[int]) -> _Split | None:
    """Where the inner loops reach past an outer one's stride, the cheaper way to part them."""

    def span(positions: list[int]) -> int:
        return 1 + sum((loops[position].count - 1) * abs(loops[position].stride) for position in positions)

    for depth in reversed(range(len(stored) - 1)):
        outer, inner = stored[depth : depth + 2]
        room = abs(loops[outer].stride)
        if span(stored[depth + 1 :]) > room:
            run = max(0, room - span(stored[depth + 2 :])) // abs(loops[inner].stride) + 1
            if loops[outer].count * run <= loops[inner].count:
                return _split(outer, loops[outer].count, 1)
            return _split(inner, loops[inner].count, run)
    return None


def _split(loop: int, count: int, run: int) -> _Split:
    if count > run * MAX_SLICES:
        raise _TooManySlices
    return _Split(loop, [min(run, count - done) for done in range(0, count, run)])


def _bounds(axis: int, lowest: int, count: int, step: int) -> Bounds:
    """Stopping just past index -1, or just before index 0, would wrap round: those ends are left open."""
    highest = lowest + (count - 1) * abs(step)
    if step > 0:
        return Bounds(axis, lowest, None if highest == -1 else highest + 1, step)
    return Bounds(axis, highest, None if lowest == 0 else lowest - 1, step)
