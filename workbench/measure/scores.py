"""What two models score on a task, and whether the second is good enough."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from workbench.display import PlottedResult
from workbench.errors import unknown
from workbench.measure.results import FORMAT_VERSION, plain
from workbench.runtime.environment import Environment

CURVE_POINTS = 120
DIVERGENCE = "KL divergence"
NO_LIMIT = 1e9  # as a tolerance or a drop that is allowed; JSON has no infinity
_Z_95 = 1.96


@dataclass(frozen=True)
class Score:
    """For a score of agreement, `before` is the original's with itself."""

    name: str
    before: float
    after: float
    unit: str = ""  # "%" for a score from 0 to 100
    interval: tuple[float, float] | None = None  # of after - before, over examples like these; 95%
    lower_is_better: bool = False

    @property
    def drop(self) -> float:
        """How much worse the second model is, as a share of the original's score."""
        if self.name == DIVERGENCE:  # by which the perplexity on the original's own text rises
            return math.expm1(min(self.after, 100))
        worse_by = (self.after - self.before) * (1 if self.lower_is_better else -1)
        if not self.before:
            return math.copysign(math.inf, worse_by) if worse_by else 0.0
        return worse_by / abs(self.before)


@dataclass(frozen=True)
class Change:
    """An example on which the two models part."""

    example: str
    before: str
    after: str
    expected: str | None = None


@dataclass(frozen=True)
class Curve:
    """The first score over the first `counts` examples. Where it still moves, there are too few."""

    counts: tuple[int, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]


@dataclass(frozen=True, repr=False)
class Evaluation(PlottedResult):
    """Two models on the user's own data. The first of `scores` decides the verdict."""

    task: str
    model: str
    passes: tuple[str, ...]
    scores: tuple[Score, ...]
    max_drop: float
    examples: int | None  # None where the user's function does not tell
    counted: str  # what an example is, such as "question"
    method: str
    environment: Environment
    changes: tuple[Change, ...] = ()
    curve: Curve | None = None
    notes: tuple[str, ...] = ()

    @property
    def provider(self) -> str:
        return self.environment.provider

    @property
    def verdict(self) -> Literal["pass", "fail"]:
        return "pass" if round(self.scores[0].drop, 12) <= self.max_drop else "fail"

    @property
    def reason(self) -> str:
        """For the verdict, in words."""
        score = self.scores[0]
        name = score.name[:1].upper() + score.name[1:]
        limit = f", and {100 * self.max_drop:g}% is allowed" * (self.max_drop < NO_LIMIT)
        if score.name == DIVERGENCE:
            return (
                f"On the original's own text, the KL divergence is {score.after:.2g}, and the next token is "
                f"the same at {self.scores[1].after:.1f}% of the places. That means {_share(score.drop)} "
                f"more perplexity{limit}."
            )
        if score.before == score.after:
            return f"{name} is unchanged."
        by = "" if not score.before else f"{_share(abs(score.drop))} "
        sentence = f"{name} is {by}better." if score.drop < 0 else f"{name} is {by}worse{limit}."
        if score.interval and abs(score.drop) > self.max_drop and score.interval[0] < 0 < score.interval[1]:
            sentence += f" With so few {self.counted}s that may be chance."
        return sentence

    def score(self, name: str) -> Score:
        """The score of this name, in any letter case."""
        by_name = {score.name.lower(): score for score in self.scores}
        if name.lower() not in by_name:
            raise unknown("score", name, by_name)
        return by_name[name.lower()]

    def to_dict(self) -> dict[str, Any]:
        content = plain(dataclasses.asdict(self))
        return {"version": FORMAT_VERSION, "provider": self.provider, "verdict": self.verdict, **content}


def _share(share: float) -> str:
    return "under 0.01%" if share < 1e-4 else f"{share:,.{2 if share < 0.1 else 1}%}"


class Paired:
    """One figure for each example, from each model. Pairing cancels how hard an example is."""

    def __init__(self, before: npt.ArrayLike, after: npt.ArrayLike) -> None:
        self.before, self.after = np.asarray(before, np.float64), np.asarray(after, np.float64)

    def __len__(self) -> int:
        return len(self.before)

    @classmethod
    def percent(cls, before: npt.ArrayLike, after: npt.ArrayLike) -> "Paired":
        return cls(100 * np.asarray(before), 100 * np.asarray(after))

    @classmethod
    def agreement(cls, same: npt.ArrayLike) -> "Paired":
        return cls.percent(np.ones(np.shape(same)), same)

    def mean(self, name: str, unit: str = "") -> Score:
        """The interval is the normal approximation, and says nothing where no example differs."""
        gaps, interval = self.after - self.before, None
        if len(gaps) > 1 and gaps.any():
            margin = _Z_95 * gaps.std(ddof=1) / math.sqrt(len(gaps))
            interval = float(gaps.mean() - margin), float(gaps.mean() + margin)
        return Score(name, float(self.before.mean()), float(self.after.mean()), unit, interval)

    def curve(self) -> Curve:
        counts = np.unique(np.linspace(len(self) / 20, len(self), CURVE_POINTS).clip(1).round().astype(int))
        before, after = (values.cumsum()[counts - 1] / counts for values in (self.before, self.after))
        return Curve(tuple(counts.tolist()), tuple(before.tolist()), tuple(after.tolist()))
