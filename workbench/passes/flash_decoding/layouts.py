"""Which index of an attention runs along which axis of a tensor, however its views cut and merge them."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.graph.facts import Dim, Shape, exact_quotient, product


@dataclass(eq=False)
class Index:
    """One loop of the computation, such as that over the heads. A Reshape may show it to be two."""

    size: Dim
    parts: "Axis" = ()
    stands_for: "Axis" = ()  # set where broadcasting decides at run time: the size is 1, or that of these
    expanded: bool = False  # whether it is an Expand that decides, which a call does not make up for


Axis = tuple[Index, ...]  # the slowest first; empty for a size of 1
Layout = tuple[Axis, ...]


def new_axis(size: Dim) -> Axis:
    return () if size == 1 else (Index(size),)


def finest(indices: Iterable[Index]) -> Axis:
    return tuple(leaf for index in indices for leaf in (finest(index.parts) if index.parts else (index,)))


def flat(layout: Iterable[Axis]) -> Axis:
    return finest(index for axis in layout for index in axis)


def meaning(indices: Iterable[Index]) -> Axis:
    """The attention's own indices that these are, or stand for."""
    return tuple(own for i in finest(indices) for own in (meaning(i.stands_for) if i.stands_for else (i,)))


def size_of(axis: Axis) -> Dim:
    return product(index.size for index in axis)


def matched(axis: Axis, size: Dim, expanded: bool = False) -> Axis:
    """The axis of an operand that has `size` where it is broadcast against `axis`."""
    if size == 1:
        return ()
    return axis if size == size_of(axis) else (Index(size, stands_for=axis, expanded=expanded),)


def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """The layout of the same elements under another shape, unless that cuts across an index."""
    left, sizes = deque(flat(layout)), deque(shape)
    front: list[Axis] = []
    back: list[Axis] = []
    while sizes and (axis := _take(left, sizes[0], from_back=False)) is not None:
        front.append(axis)
        sizes.popleft()
    while sizes and (axis := _take(left, sizes[-1], from_back=True)) is not None:
        back.insert(0, axis)
        sizes.pop()
    if len(sizes) == 1:  # whatever its size is called, it holds the rest
        return (*front, tuple(left), *back)
    return None if sizes or left else (*front, *back)


def cut(axis: Axis, sizes: Sequence[Dim]) -> Layout | None:
    return reshaped((axis,), tuple(sizes)) if product(sizes) == size_of(axis) else None


def _take(indices: deque[Index], size: Dim, from_back: bool) -> Axis | None:
    """Remove the indices that make up `size` from one end."""
    order = -1 if from_back else 1
    taken: list[Index] = []
    for index in list(indices)[::order]:
        if size == 1:
            break
        rest = 1 if size == index.size else exact_quotient(size, index.size)
        if rest is None:
            other = exact_quotient(index.size, size)
            if other is None or index.stands_for:
                return None
            index.parts = (Index(size), Index(other))[::order]
            index, rest = index.parts[::order][0], 1
        taken.append(index)
        size = rest
    if size != 1:
        return None
    remaining = [index for index in finest(indices) if index not in taken]
    indices.clear()
    indices.extend(remaining)
    return tuple(taken[::order])
