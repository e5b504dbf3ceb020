"""The fewest views that bring a tensor from one layout to another."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import onnx_ir as ir

from workbench.graph.builder import Builder
from workbench.graph.facts import Dim, Facts, exact_quotient
from workbench.passes.flash_decoding.layouts import Axis, Index, Layout, finest, flat, meaning, size_of
from workbench.passes.flash_decoding.sources import COPY, REPEAT, VIEW
from workbench.passes.matching import extra_axes


@dataclass(frozen=True)
class RuntimeSize:
    """A size that is read at run time: the product of some tensors' axes, times a fraction."""

    axes: tuple[tuple[ir.Value, int], ...]
    times: int = 1
    over: int = 1


NeededSize = int | RuntimeSize


class SizeNotFound(Exception):
    """No tensor at hand shows a size."""


@dataclass(frozen=True)
class SizeFinder:
    """Finds sizes among the axes of some values."""

    values: Sequence[ir.Value]
    facts: Facts

    def measure(self, size: Dim) -> NeededSize:
        if isinstance(size, int):
            return size
        shown = [
            ((value, axis), dim)
            for value in self.values
            for axis, dim in enumerate(self.facts.shape(value) or ())
            if not isinstance(dim, int)
        ]
        for place, dim in sorted(shown, key=lambda item: item[1] != size):
            if isinstance(over := exact_quotient(dim, size), int) and over > 0:
                return RuntimeSize((place,), over=over)
        places: list[tuple[ir.Value, int]] = []
        rest: Dim = size
        for place, dim in shown:
            while (quotient := exact_quotient(rest, dim)) is not None:
                if isinstance(quotient, int):
                    return RuntimeSize((*places, place), times=quotient)
                places, rest = [*places, place], quotient
        raise SizeNotFound


def write_sizes(b: Builder, sizes: Sequence[NeededSize]) -> ir.Value:
    """The sizes as a 1-D tensor."""
    parts: list[list[int] | ir.Value] = []
    for needed in sizes:
        if isinstance(needed, RuntimeSize):
            size, *others = (
                b.op("Gather", b.op("Shape", value), b.ints([axis])) for value, axis in needed.axes
            )
            for other in (*others, *([b.ints([needed.times])] if needed.times != 1 else [])):
                size = b.op("Mul", size, other)
            parts.append(size if needed.over == 1 else b.op("Div", size, b.ints([needed.over])))
        elif parts and isinstance(parts[-1], list):
            parts[-1].append(needed)
        else:
            parts.append([needed])
    return b.concat([b.ints(part) for part in parts or [[]]])


@dataclass(frozen=True)
class Move:
    op_type: str
    numbers: tuple[NeededSize, ...]  # its axes, permutation or shape

    @property
    def cost(self) -> int:
        reads = sum(isinstance(number, RuntimeSize) for number in self.numbers)
        return {"Transpose": COPY, "Expand": 2 * REPEAT}.get(self.op_type, VIEW) + 2 * VIEW * reads


def write_moves(b: Builder, value: ir.Value, moves: Sequence[Move]) -> ir.Value:
    for move in moves:
        if move.op_type in ("Reshape", "Expand"):
            value = b.op(move.op_type, value, write_sizes(b, move.numbers))
        else:
            write = {"Squeeze": b.squeeze, "Unsqueeze": b.unsqueeze, "Transpose": b.transpose}[move.op_type]
            value = write(value, [number for number in move.numbers if isinstance(number, int)])
    return value


def plan_moves(
    source: Layout, target: Layout, may_broadcast: Sequence[bool], finder: SizeFinder
) -> list[Move] | None:
    """None where the source has an index that the target lacks, or a size cannot be found."""
    source, target = tuple(map(finest, source)), tuple(map(finest, target))
    mine = {meaning((index,))[0]: index for index in flat(source) if meaning((index,))}
    wanted: list[Axis] = []  # the target in the source's own indices, and those that are to be repeated
    lacking = set()
    for axis, optional in zip(target, may_broadcast, strict=True):
        covered = meaning(mine[index] for index in axis if index in mine)
        own = tuple(mine.get(index, index) for index in axis if index in mine or index not in covered)
        if meaning(own) != axis:
            return None
        wanted.append(() if optional and not covered else own)
        lacking |= {i for i in wanted[-1] if i not in mine.values() or (i.stands_for and len(own) > 1)}
        lacking |= {i for i in wanted[-1] if i.expanded and not optional}
    if not set(flat(source)) <= set(flat(wanted)):
        return None
    try:
        return _moves(source, tuple(wanted), frozenset(lacking), finder)
    except SizeNotFound:
        return None


def _moves(source: Layout, wanted: Layout, lacking: frozenset[Index], finder: SizeFinder) -> list[Move]:
    runs = _runs(wanted, source, lacking)
    present = tuple(run for run in runs if run[0] in flat(source))
    moves = []
    if flat(source) != flat(present):
        pieces = source
        if any(axis and axis not in present for axis in source):
            pieces = tuple(sorted(present, key=lambda run: flat(source).index(run[0])))
        units = [position for position, axis in enumerate(pieces) if not axis]
        direct = not lacking and len(pieces) == len(wanted) and tuple(filter(None, wanted)) == present
        arranged = wanted if direct else (*[()] * len(units), *present)
        perm = tuple(pieces.index(axis) if axis else units.pop(0) for axis in arranged)
        moves = [*_reshape(source, pieces, finder), Move("Transpose", perm)]
        source = arranged
    if lacking:
        sizes = tuple(finder.measure(size_of(meaning(run))) if run[0] in lacking else 1 for run in runs)
        moves += [
            *_reshape(source, tuple(run if run in present else () for run in runs), finder),
            Move("Expand", sizes),
        ]
        source = tuple(meaning(run) if run[0] in lacking else run for run in runs)
        wanted = tuple(meaning(axis) if lacking & set(axis) else axis for axis in wanted)
    return moves + _reshape(source, wanted, finder)


def _runs(wanted: Layout, source: Layout, alone: frozenset[Index]) -> Layout:
    """`wanted`, cut into the longest pieces that lie together in one axis of `source`."""
    neighbours = {pair for axis in source for pair in pairwise(axis) if not alone & set(pair)}
    runs: list[Axis] = []
    for axis in wanted:
        for position, index in enumerate(axis):
            if position and (axis[position - 1], index) in neighbours:
                runs[-1] += (index,)
            else:
                runs.append((index,))
    return tuple(runs)


def _reshape(source: Layout, target: Layout, finder: SizeFinder) -> list[Move]:
    if source == target:
        return []
    if tuple(filter(None, source)) == tuple(filter(None, target)):
        if (added := extra_axes(target, source, unit=())) is not None:
            return [Move("Unsqueeze", tuple(added))]
        if (dropped := extra_axes(source, target, unit=())) is not None:
            return [Move("Squeeze", tuple(dropped))]
    sizes: list[NeededSize] = []
    for position, axis in enumerate(target):
        size = size_of(axis)
        if not isinstance(size, int) and source[position : position + 1] == (axis,):
            sizes.append(0)
        else:
            sizes.append(finder.measure(size) if isinstance(size, int) or -1 in sizes else -1)
    return [Move("Reshape", tuple(sizes))]
