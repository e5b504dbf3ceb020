"""Judging an exercise: each requirement is tried alone, and a failure says what was seen."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from IPython.display import display

from workbench.lessons.page import RIGHT, WRONG, callout
from workbench.reports.markup import tag


class Unmet(Exception):
    """The answer does not meet a requirement. The message says what it did."""


@dataclass(frozen=True)
class Grade:
    faults: Mapping[str, str | None]  # by requirement: what went wrong, or None where it is met

    @property
    def solved(self) -> bool:
        return all(fault is None for fault in self.faults.values())

    def __repr__(self) -> str:
        lines = (f"✓ {text}" if f is None else f"✗ {text}. {f}" for text, f in self.faults.items())
        return "\n".join([self._verdict, *lines])

    def _repr_html_(self) -> str:
        lines, told = [], {None, ""}
        for text, fault in self.faults.items():
            lines.append(tag("div", "✓ " if fault is None else "✗ ", text))
            if fault not in told:  # one slip often fails every requirement
                lines.append(tag("div", tag("i", fault), style="margin-left:1.2em"))
                told.add(fault)
        return callout(RIGHT if self.solved else WRONG, tag("b", self._verdict), *lines)

    @property
    def _verdict(self) -> str:
        return "Solved." if self.solved else "Not yet."


def judge(requirements: Mapping[str, Callable[[], None]]) -> Grade:
    """A requirement is met if its function raises nothing."""
    return Grade({text: _fault(attempt) for text, attempt in requirements.items()})


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Unmet(fault)


def written(value: object) -> str:
    """A value in short, without NumPy's type names."""
    if isinstance(value, np.ndarray | np.generic):
        return written(value.tolist())
    if isinstance(value, list | tuple):
        items = ", ".join([*map(written, value[:16]), *["…"] * (len(value) > 16)])
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def grade(claims: Mapping[str, object]) -> None:
    """Tick off claims that are already decided."""
    display(Grade({claim: None if holds else "" for claim, holds in claims.items()}))


def _fault(attempt: Callable[[], None]) -> str | None:
    try:
        with np.errstate(all="ignore"):  # an overflow shows in the result
            attempt()
    except Unmet as unmet:
        return str(unmet)
    except Exception as error:  # the reader's code can raise anything
        line = traceback.extract_tb(error.__traceback__)[-1].line
        return f"It raised {type(error).__name__}: {error}" + (f", at: {line}" if line else "")
    return None
