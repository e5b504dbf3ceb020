"""How much faster one recipe is than another, from rounds in which they took turns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.measure.latency import SESSION_NOISE

Rounds = Sequence[Sequence[float]]  # for each shape, the milliseconds of each round


@dataclass(frozen=True)
class Gain:
    """A speed-up and its 95% interval. Over several shapes it is their geometric mean."""

    speedup: float
    low: float
    high: float

    @classmethod
    def between(cls, before: Rounds, after: Rounds) -> "Gain":
        """The median of the rounds' own ratios, which a machine that changes its pace hardly moves."""
        middles, below, above = [], [], []
        for old, new in zip(before, after, strict=True):
            ratios = np.sort(np.log(np.divide(old, new)))
            # The count of rounds below the true median is binomial, whatever the noise is like.
            rank = max(0, math.floor((len(ratios) - 1.96 * math.sqrt(len(ratios))) / 2))
            middles.append(float(np.median(ratios)))
            below.append(middles[-1] - ratios[rank])
            above.append(ratios[-1 - rank] - middles[-1])
        middle, shapes = float(np.mean(middles)), len(middles)
        return cls(
            math.exp(middle),
            math.exp(middle - math.hypot(*below) / shapes),
            math.exp(middle + math.hypot(*above) / shapes),
        )

    @property
    def interval(self) -> tuple[float, float]:
        """As it is reported: wider by what differs between two sessions of one file."""
        return self.low / (1 + SESSION_NOISE), self.high * (1 + SESSION_NOISE)

    @property
    def verdict(self) -> Literal["faster", "slower", "same"]:
        low, high = self.interval
        return "faster" if low > 1 else "slower" if high < 1 else "same"

    def inverse(self) -> "Gain":
        return Gain(1 / self.speedup, 1 / self.high, 1 / self.low)

    def times(self, other: "Gain") -> "Gain":
        """One gain on top of another, from races of their own."""
        speedup, pair = self.speedup * other.speedup, (self, other)
        below = math.hypot(*(math.log(gain.speedup / gain.low) for gain in pair))
        above = math.hypot(*(math.log(gain.high / gain.speedup) for gain in pair))
        return Gain(speedup, speedup / math.exp(below), speedup * math.exp(above))


NO_GAIN = Gain(1.0, 1.0, 1.0)
