"""The two tests that decide whether one time is shorter than another: a paired and an unpaired one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.runtime.rounds import log_ratios

# Two sessions of one file differ by about this much, which no number of rounds averages out.
SESSION_NOISE = 0.02

Interval = tuple[float, float]
Verdict = Literal["faster", "slower", "same"]


@dataclass(frozen=True)
class Gain:
    """A speed-up, and the 95% interval that the timings alone give it."""

    speedup: float
    low: float
    high: float

    @property
    def interval(self) -> Interval:
        """As it is reported: wider by what differs between two sessions of one file."""
        return self.low / (1 + SESSION_NOISE), self.high * (1 + SESSION_NOISE)

    @property
    def verdict(self) -> Verdict:
        low, high = self.interval
        return "faster" if low > 1 else "slower" if high < 1 else "same"

    def inverse(self) -> "Gain":
        return Gain(1 / self.speedup, 1 / self.high, 1 / self.low)

    def times(self, other: "Gain") -> "Gain":
        """One gain on top of another, which was measured apart from it."""
        return _product([self, other], power=1)


NO_GAIN = Gain(1.0, 1.0, 1.0)


def paired(before: Sequence[float], after: Sequence[float]) -> Gain:
    """For rounds that took turns: the median of their ratios, which a drifting machine hardly moves."""
    ratios = log_ratios(before, after)
    low, high = median_interval(ratios.tolist())
    return Gain(math.exp(np.median(ratios)), math.exp(low), math.exp(high))


def unpaired(before_ms: float, before: Interval, after_ms: float, after: Interval) -> Gain:
    """For two times that were measured apart, each with its interval. Intervals that overlap are a tie."""
    speedup = before_ms / after_ms
    return Gain(speedup, min(before[0] / after[1], speedup), max(before[1] / after[0], speedup))


def geometric_mean(gains: Iterable[Gain]) -> Gain:
    """Of gains that were measured apart, such as those at several shapes."""
    listed = list(gains)
    return _product(listed, power=1 / len(listed))


def median_interval(samples: Sequence[float]) -> Interval:
    """Holds the true median 95 times in 100. The count of samples below it is binomial for any noise."""
    ordered, count = sorted(samples), len(samples)
    rank = max(0, math.floor((count - 1.96 * math.sqrt(count)) / 2))
    return ordered[rank], ordered[-1 - rank]


def _product(gains: Sequence[Gain], power: float) -> Gain:
    middle = sum(math.log(gain.speedup) for gain in gains)
    below = math.hypot(*(math.log(gain.speedup / gain.low) for gain in gains))
    above = math.hypot(*(math.log(gain.high / gain.speedup) for gain in gains))
    return Gain(*(math.exp(power * value) for value in (middle, middle - below, middle + above)))
