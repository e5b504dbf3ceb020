"""When two series of timings that take turns have had enough rounds."""

from collections.abc import Sequence

import numpy as np

ROUNDS_PER_GROUP = 6  # sessions may be opened anew between groups
FEWEST_GROUPS = 4
PRECISE = 0.015  # an interval that reaches no further from its middle needs no more rounds
PLAIN = 0.3  # a difference beyond this is not down to where a session's memory lies


def log_ratios(
    first: Sequence[float], second: Sequence[float]
) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    """Round by round, which cancels whatever slowed both down."""
    count = min(len(first), len(second))
    return np.asarray(np.log(np.maximum(first[:count], 1e-9) / np.maximum(second[:count], 1e-9)))


def _by_group(first: Sequence[float], second: Sequence[float]) -> tuple[float, float] | None:
    """The mean log ratio and the reach of its 95% interval, or None with too few groups.

    Rounds of one group are alike, so each group counts once, by its median.
    """
    ratios = log_ratios(first, second)
    if (count := len(ratios) // ROUNDS_PER_GROUP) < FEWEST_GROUPS:
        return None
    groups = np.median(ratios[: count * ROUNDS_PER_GROUP].reshape(count, -1), axis=1)
    students_t = 1.96 + 2.37 / (count - 1) + 3.9 / (count - 1) ** 2  # to within 1%
    return float(groups.mean()), float(students_t * groups.std(ddof=1) / np.sqrt(count))


def is_plain(first: Sequence[float], second: Sequence[float]) -> bool:
    return bool(abs(np.median(log_ratios(first, second))) > PLAIN)


def is_settled(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether more rounds would add little."""
    found = _by_group(first, second)
    return is_plain(first, second) or (found is not None and found[1] < max(PRECISE, abs(found[0]) / 4))
