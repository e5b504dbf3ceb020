"""How many answers a rewrite changed, where an output scores classes or tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

_TIE = 1e-5  # of a row's highest score


@dataclass(frozen=True)
class Answers:
    """An answer is the highest score of a row."""

    changed: int = 0
    total: int = 0

    def __add__(self, other: "Answers") -> "Answers":
        return Answers(self.changed + other.changed, self.total + other.total)

    @property
    def share(self) -> float:
        return self.changed / max(1, self.total)

    @property
    def in_words(self) -> str:
        share = f" ({self.share:.{0 if self.share >= 0.1 else 1}%})" * bool(self.changed)
        return f"{self.changed:,} of {self.total:,} answer{'s' * (self.total != 1)} changed{share}."


def count(got: npt.NDArray[Any], want: npt.NDArray[Any]) -> Answers:
    """Along the last axis. Choosing the other side of a tie in `want` is no change."""
    if want.ndim == 0 or want.shape[-1] < 2:
        return Answers()
    got, want = (side.astype(np.float32, copy=False) for side in (got, want))
    best, chosen = want.max(-1), np.take_along_axis(want, got.argmax(-1)[..., None], -1)[..., 0]
    with np.errstate(invalid="ignore"):
        return Answers(int((best - chosen > _TIE * np.abs(best)).sum()), best.size)
