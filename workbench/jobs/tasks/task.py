"""What every task is given, and what it gives."""

from dataclasses import dataclass
from typing import Any, Protocol

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.jobs.tasks.data import Arrays
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.measure.scores import Change, Curve, Score

MOST_SAMPLES = 128


@dataclass(frozen=True)
class Settings:
    before: Ports
    after: Ports
    tokenizer: PathLike | None = None
    output: str | None = None
    window: int | None = None
    stride: int | None = None
    limit: int | None = None

    def window_or(self, usual: int) -> int:
        """One length for both models, or their scores could not be compared."""
        longest = min(filter(None, (self.before.longest, self.after.longest)), default=None)
        if self.window and longest and self.window > longest:
            raise WorkbenchError(
                f"A window of {self.window} tokens is too long: the models take at most {longest}."
            )
        return self.window or min(usual, longest or usual)

    def stride_or(self, usual: int, window: int) -> int:
        if self.stride and self.stride > window:
            raise WorkbenchError(f"A stride of {self.stride} would skip tokens: the window is {window}.")
        return self.stride or max(1, usual)

    def output_like(self, *patterns: str) -> str:
        """The name of the output to read, which both models must have."""
        return self.after.output(self.before.output(self.output, *patterns))


@dataclass(frozen=True)
class Findings:
    scores: tuple[Score, ...]  # the first decides
    examples: int | None
    counted: str
    method: str
    changes: tuple[Change, ...] = ()
    curve: Curve | None = None
    notes: tuple[str, ...] = ()


class Task(Protocol):
    """It reads and checks its data when it is made, before any model runs."""

    def predict(self, subject: Subject) -> Any: ...

    def judge(self, before: Any, after: Any) -> Findings: ...


@dataclass(frozen=True)
class Samples:
    """Examples to calibrate on."""

    inputs: list[Arrays]  # one example each, without what follows from its tokens
    source: str  # in words


class DataTask(Task, Protocol):
    def set_aside(self, hold_out: bool) -> Samples:
        """Examples to calibrate on. With `hold_out` they are at most a part, which is then not judged."""


def parted(count: int, most: int, hold_out: bool) -> tuple[list[int], list[int]]:
    """The examples to calibrate on, spread evenly since files are often sorted, and those to judge on."""
    if hold_out and count < 2:
        raise WorkbenchError(
            "One example cannot be used for both calibration and scoring. Give more examples."
        )
    taken = min(most, count // 2 if hold_out else count)
    chosen = [at * count // taken for at in range(taken)]
    return chosen, sorted(set(range(count)).difference(chosen if hold_out else ()))
