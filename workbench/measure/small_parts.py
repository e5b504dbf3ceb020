"""The parts of an output that are far smaller than the rest, such as a detector's scores beside its boxes.

The error of the whole output says nothing about them, so each is measured against its own size.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench.graph.arrays import Array

FACTOR = 5  # such a part may be off by this many tolerances
_GAP = 16  # between the size of a part's largest slice and that of the next larger one
_FEWEST_ELEMENTS = 3
_MOST_ELEMENTS = 1 << 20  # of a larger output, evenly spaced slices are looked at
_SMALLEST_SCALE = 1e-5  # below this, fp16 has few digits left


@dataclass(frozen=True)
class SmallPart:
    axis: int
    first: int  # index along that axis
    count: int  # of slices, which need not be neighbours
    rel_l2: float

    @property
    def in_words(self) -> str:
        """What follows the output's name in a sentence."""
        more = f" and {self.count - 1:,} more" * (self.count > 1)
        where = f"index {self.first}{more} of axis {self.axis}"
        return f"is off by {self.rel_l2:.1e} in its small values, at {where}"


def small_parts(got: Array, want: Array, fill: float) -> tuple[SmallPart, ...]:
    """Which parts there are depends on `want` alone. Values below `fill` are a mask's, and left out."""
    if want.size <= _FEWEST_ELEMENTS:
        return ()
    longest, step = int(np.argmax(want.shape)), math.ceil(want.size / _MOST_ELEMENTS)
    sample = (*[slice(None)] * longest, slice(None, None, step))
    got, want = (side[sample].astype(np.float64) for side in (got, want))
    with np.errstate(all="ignore"):
        usable = np.isfinite(want) & (want > fill)
        squares, errors = (np.where(usable, np.square(side), 0) for side in (want, got - want))
        floor = _SMALLEST_SCALE**2 * min(1.0, squares.max())
        parts = []
        for axis, size in enumerate(want.shape):
            others = tuple(other for other in range(want.ndim) if other != axis)
            means = squares.mean(others)
            for indices in _below_gaps(means):
                if len(indices) * (want.size // size) >= _FEWEST_ELEMENTS:
                    rel_l2 = math.sqrt(
                        errors.mean(others)[indices].mean() / max(means[indices].mean(), floor)
                    )
                    first = int(indices.min()) * (step if axis == longest else 1)
                    parts.append(SmallPart(axis, first, len(indices), rel_l2))
    return tuple(parts)


def _below_gaps(mean_squares: Array) -> Iterator[Array]:
    """The indices of each run of like sizes, except the largest. Slices of zeros belong to none."""
    order = np.argsort(mean_squares)
    order = order[mean_squares[order] > 0]
    rising = mean_squares[order]
    yield from np.split(order, np.flatnonzero(rising[1:] > _GAP**2 * rising[:-1]) + 1)[:-1]
