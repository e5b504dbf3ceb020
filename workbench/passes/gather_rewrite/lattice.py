"""Finding the pattern in a tensor of indices. Pure NumPy: nothing here knows of ONNX.

A lattice is what nested loops produce: index = offset + i * stride_1 + j * stride_2 + ...

>>> factor([0, 3, 1, 4, 2, 5])
Lattice(offset=0, loops=(IndexLoop(count=3, stride=1), IndexLoop(count=2, stride=3)))
>>> factor([1, 3, 5, 7]).describe("column")
'every 2nd column from 1'

Indices are read in blocks that start small and grow, so irregular ones are given up at once.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

Indices = npt.NDArray[np.integer[Any]]

MAX_PIECES = 4  # a roll has two, a reflected border three, a roll of rows and columns four
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 8, 1 << 16


class IndexLoop(NamedTuple):
    count: int  # type: ignore[assignment]  # hides tuple.count
    stride: int


@dataclass(frozen=True)
class Lattice:
    """Loops are outermost first. Each runs at least twice, and no two neighbours could be one."""

    offset: int
    loops: tuple[IndexLoop, ...]

    @property
    def size(self) -> int:
        return math.prod(loop.count for loop in self.loops)

    @property
    def lowest(self) -> int:
        return self.offset + sum(min(0, (count - 1) * stride) for count, stride in self.loops)

    @property
    def highest(self) -> int:
        return self.offset + sum(max(0, (count - 1) * stride) for count, stride in self.loops)

    def indices(self) -> npt.NDArray[np.int64]:
        """The indices again, with one axis a loop."""
        grid = np.array(self.offset, np.int64)
        for count, stride in self.loops:
            grid = grid[..., None] + np.arange(count) * stride
        return grid

    def describe(self, noun: str = "element") -> str:
        """The pattern in words."""
        loops, start = self.loops, self.offset
        if not loops:
            return f"{noun} {start}"
        if loops[-1].stride == 0 or loops[0].stride == 0:
            inside = loops[-1].stride == 0
            rest = Lattice(start, loops[:-1] if inside else loops[1:])
            if all(loop.stride for loop in rest.loops):
                each = "each " if inside and rest.loops else ""
                times = loops[-1 if inside else 0].count
                return f"{rest.describe(noun)}, {each}{times} times{'' if inside else ' over'}"
        if repeats := [loop.count for loop in loops if not loop.stride]:
            rest = joined(start, [loop for loop in loops if loop.stride])
            return f"{rest.describe(noun)}, upsampled by {_times(repeats)}"
        if len(loops) == 1:
            count, stride = loops[0]
            if abs(stride) == 1:
                return f"{noun}s {start} {'to' if stride > 0 else 'down to'} {start + (count - 1) * stride}"
            return f"every {_ordinal(abs(stride))} {noun} from {start}{'' if stride > 0 else ' backwards'}"
        return self._describe_grid(noun)

    def _describe_grid(self, noun: str) -> str:
        stored = sorted(self.loops, key=lambda loop: -abs(loop.stride))
        counts, strides = zip(*self.loops, strict=True)
        whole = joined(self.lowest, [IndexLoop(count, abs(stride)) for count, stride in stored])
        if len(whole.loops) == 1 and whole.loops[0].stride == 1:
            changes = [
                *(["transposed"] if stored != list(self.loops) else []),
                *(["flipped"] if min(strides) < 0 else []),
            ]
            shape = _times([loop.count for loop in stored])
            return f"{whole.describe(noun)} as {shape}, {' and '.join(changes)}"
        if len(counts) == 2 and strides[1] == 1 and strides[0] > 0:
            kind = "overlapping windows" if strides[0] < counts[1] else "runs"
            return f"{counts[0]} {kind} of {counts[1]} {noun}s, {strides[0]} apart, from {self.offset}"
        steps = ", ".join(map(str, strides))
        return f"a {_times(list(counts))} grid of {noun}s from {self.offset}, in steps of {steps}"


@dataclass(frozen=True)
class Pieces:
    """Indices that are no lattice, but a few laid side by side along `axis` of `shape`."""

    shape: tuple[int, ...]
    axis: int
    parts: tuple["Lattice | Pieces", ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def lowest(self) -> int:
        return min(part.lowest for part in self.parts)

    @property
    def highest(self) -> int:
        return max(part.highest for part in self.parts)

    def shape_of(self, part: "Lattice | Pieces") -> tuple[int, ...]:
        width = self.shape[self.axis] * part.size // self.size
        return (*self.shape[: self.axis], width, *self.shape[self.axis + 1 :])

    def lattices(self) -> list[Lattice]:
        return [
            one for part in self.parts for one in (part.lattices() if isinstance(part, Pieces) else [part])
        ]

    def describe(self, noun: str = "element") -> str:
        link = ", then " if self.axis == 0 else ", beside "
        return link.join(part.describe(noun) for part in self.parts)


Pattern = Lattice | Pieces


def joined(offset: int, loops: list[IndexLoop]) -> Lattice:
    """The lattice of any loops: those that run once go, and neighbours that continue each other merge."""
    kept: list[IndexLoop] = []
    for count, stride in loops:
        if count > 1:
            outer = kept.pop().count if kept and kept[-1].stride == count * stride else 1
            kept.append(IndexLoop(outer * count, stride))
    return Lattice(offset, tuple(kept))


def factor(indices: npt.ArrayLike, length: int | None = None) -> Lattice | None:
    """The lattice that lists the indices in order, whatever their shape, or None if there is none.

    Given the axis's `length`, negative indices count from its end. Otherwise they stay negative.
    """
    flat = np.asarray(indices).reshape(-1)
    if not flat.size:
        return None
    loops: list[IndexLoop] = []
    while flat.size > 1:
        loop = _first_run(flat, length)
        if flat.size % loop.count or not _rows_step_by(flat.reshape(-1, loop.count), loop.stride, length):
            return None
        loops.insert(0, loop)
        flat = flat[:: loop.count]
    return Lattice(int(_resolved(flat, length)[0]), tuple(loops))


def analyse(indices: npt.ArrayLike, length: int | None = None) -> Pattern | None:
    """A lattice, or else a few side by side, or None. With no `length`, no lattice crosses from -1 to 0."""
    found = _analyse(np.asarray(indices), length, MAX_PIECES)
    if isinstance(found, Pieces):
        # Any two numbers step evenly, so short pieces are no sign of a pattern. A roll is one, however short.
        parts = found.lattices()
        is_roll = len(parts) == 2 and all(abs(loop.stride) <= 1 for part in parts for loop in part.loops)
        if not is_roll and found.size < 3 * len(parts):
            return None
    return found


def _analyse(indices: Indices, length: int | None, allowance: int) -> Pattern | None:
    lattice = factor(indices, length)
    if lattice and (length is not None or not lattice.lowest < 0 <= lattice.highest):
        return lattice
    if allowance < 2 or not indices.size:
        return None
    for view, axis in _ways_to_cut(indices, length):
        first_line = tuple(slice(None) if a == axis else slice(1) for a in range(view.ndim))
        steps = np.diff(_resolved(view[(slice(8),) * view.ndim], length), axis=axis)
        if (steps != steps[first_line]).any():  # the lines differ already in one corner
            continue
        line = view[first_line].reshape(-1)
        ends = list(itertools.islice(_run_ends(line, length), allowance))
        if len(ends) > 1 and ends[-1] == line.size:
            parts = [
                _analyse(part, length, allowance // len(ends)) for part in np.split(view, ends[:-1], axis)
            ]
            if all(parts):
                return Pieces(view.shape, axis, tuple(filter(None, parts)))
    return None


def _ways_to_cut(indices: Indices, length: int | None) -> Iterator[tuple[Indices, int]]:
    flat = indices.reshape(-1)
    yield flat, 0
    if indices.ndim > 1:
        yield from ((indices, axis) for axis in range(indices.ndim))
    else:  # rolled rows, flattened: a row is two runs
        *_, width = itertools.islice(_run_ends(flat, length), 2)
        if flat.size % width == 0:
            yield flat.reshape(-1, width), 1


def _run_ends(line: Indices, length: int | None) -> Iterator[int]:
    """Where each run of evenly stepping indices ends."""
    start = 0
    while line.size - start > 1:
        count, stride = _first_run(line[start:], length)
        if count == 2 and abs(stride) > 1 and line.size - start > 2:
            following = _first_run(line[start + 1 :], length)
            if following.count > 2 or abs(following.stride) == 1:
                count = 1  # as in 4, 0, 1, 2: the second index belongs to the next run
        first = int(line[start])
        if length is None and (first < 0) != (first + (count - 1) * stride < 0):
            count = (-first - 1) // stride + 1 if first < 0 else first // -stride + 1
        start += count
        yield start
    if start < line.size:
        yield line.size


def _first_run(flat: Indices, length: int | None) -> IndexLoop:
    first, second = map(int, _resolved(flat[:2], length))
    for start, stop in _blocks(flat.size - 1):
        uneven = np.diff(_resolved(flat[start : stop + 1], length)) != second - first
        if uneven.any():
            return IndexLoop(start + int(uneven.argmax()) + 1, second - first)
    return IndexLoop(flat.size, second - first)


def _rows_step_by(rows: Indices, stride: int, length: int | None) -> bool:
    rest = rows[1:]  # the first row is the run itself
    return all(
        (np.diff(_resolved(rest[start:stop], length)) == stride).all()
        for start, stop in _blocks(len(rest), rows.shape[1])
    )


def _blocks(count: int, width: int = 1) -> Iterator[tuple[int, int]]:
    start, size = 0, _FIRST_BLOCK
    while start < count:
        stop = min(count, start + max(1, size // width))
        yield start, stop
        start, size = stop, min(4 * size, _LARGEST_BLOCK)


def _resolved(indices: Indices, length: int | None) -> npt.NDArray[np.int64]:
    wide = indices.astype(np.int64, copy=False)
    return np.where(wide < 0, wide + length, wide) if length and wide.min() < 0 else wide


def _times(sizes: list[int]) -> str:
    return " × ".join(map(str, sizes))


def _ordinal(number: int) -> str:
    ending = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"
