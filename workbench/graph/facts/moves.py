"""Operators that only move elements, in NumPy. They serve numbers and symbolic sizes alike."""

from collections.abc import Callable

import numpy as np

from workbench.graph.arrays import Array
from workbench.graph.facts.layout_rules import as_slice, slice_bounds
from workbench.graph.facts.site import Site, needed, numbers

Read = Callable[[int], Array]  # an input's array, by position
Move = Callable[[Site, Read, tuple[int, ...]], Array]  # the last argument is the result's shape


def _slice(site: Site, read: Read, shape: tuple[int, ...]) -> Array:
    data = read(0)
    cuts = [slice(None)] * data.ndim
    for axis, *bounds in slice_bounds(site):
        cuts[axis] = as_slice(data.shape[axis], *numbers(bounds))
    return data[tuple(cuts)]


def _gather(site: Site, read: Read, shape: tuple[int, ...]) -> Array:
    data = read(0)
    return np.asarray(np.take(data, read(1).astype(np.int64, copy=False), site.axis(0)), dtype=data.dtype)


def _concat(site: Site, read: Read, shape: tuple[int, ...]) -> Array:
    return np.concatenate([read(index) for index in range(len(site.inputs))], site.axis())


MOVES: dict[str, Move] = {
    **dict.fromkeys(
        ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"),
        lambda site, read, shape: read(0).reshape(shape),
    ),
    "Concat": _concat,
    "Expand": lambda site, read, shape: np.broadcast_to(read(0), shape),
    "Gather": _gather,
    "Slice": _slice,
    "Tile": lambda site, read, shape: np.tile(read(0), needed(site.ints(1))),
    "Transpose": lambda site, read, shape: read(0).transpose(site.attribute("perm")),
}
