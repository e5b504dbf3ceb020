"""What a pass did not show."""

import enum
from dataclasses import dataclass


class CaveatKind(enum.StrEnum):
    """The value is what is printed beside the verdict, and what JSON holds."""

    UNOPTIMIZED_ONLY = "on the CPU with optimisations off only"
    COARSE = "coarse"
    BLANK_OUTPUTS = "blank outputs"
    ANSWERS_CHANGED = "answers changed"
    LARGE_ERROR = "large error"
    UNREACHED_WEIGHTS = "unreached weights"
    UNREACHED_BRANCH = "unreached branch"
    FIXED_SIZES = "fixed sizes"
    EQUAL_AXES = "equal axes only"


@dataclass(frozen=True)
class Caveat:
    kind: str  # a CaveatKind, unless a later version stored it
    sentence: str
