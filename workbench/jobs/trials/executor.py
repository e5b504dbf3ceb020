"""What a `Measurer` gives an executor, which measures for it, and what it gets back."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from workbench.errors import WorkbenchError
from workbench.jobs.trials.request import TrialRequest
from workbench.measure.accuracy import Accuracy
from workbench.measure.results import Comparison
from workbench.measure.tolerance import Tolerance
from workbench.model import Model
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.runtime.environment import Environment


@dataclass(frozen=True, eq=False)
class Inputs:
    """The user's arrays, as the model takes them."""

    arrays: Mapping[str, Any]
    digest: str


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckedTrial(TrialRequest):
    """A trial whose passes, sizes and inputs have been read and checked."""

    before: Model
    after: Model | tuple[Pass, ...]
    dims: dict[str, int]
    arrays: Inputs | None  # in place of `inputs`
    verified: Comparison | None = None  # an earlier result, whose accuracy still holds
    usual: Tolerance | None = None  # for a model that has travelled, and left its steps behind

    @property
    def passes(self) -> tuple[str, ...]:
        if isinstance(self.after, Model):
            return self.after.passes_since(self.before)
        return tuple(map(str, self.after))

    def unmeasured(self, where: Environment, reason: str) -> Comparison:
        return unmeasured(self.before, self.passes, self.dims, where, reason)


def unmeasured(
    model: Model, passes: tuple[str, ...], dims: dict[str, int], where: Environment, reason: str
) -> Comparison:
    return Comparison(model.name, model.fingerprint, passes, dims, where, Accuracy("error", reason), None)


TimingGroup = Sequence[CheckedTrial]
"""Trials that take turns on one clock. Most groups hold one."""


@dataclass(frozen=True)
class GroupResult:
    comparisons: tuple[Comparison, ...]  # one for each trial of the group
    is_sound: bool  # false where the machine failed, so that another try might end otherwise


@dataclass(frozen=True)
class Device:
    """Results may stand beside each other only where this is the same."""

    environment: Environment
    code: str  # a digest of the code that rewrites and measures there

    @property
    def identity(self) -> tuple[str, ...]:
        where = self.environment
        return where.provider, where.device, *map("=".join, sorted(where.versions.items())), self.code


class Executor(Protocol):
    """This machine, or a cluster."""

    @property
    def width(self) -> int:
        """How many groups run at once."""

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know of the executor as it is today."""

    def likely_device(self, progress: Progress) -> Device:
        """As far as that is known without starting anything slow."""

    def device(self, progress: Progress) -> Device: ...

    def run(
        self, groups: Sequence[TimingGroup], progress: Progress
    ) -> Generator[tuple[int, GroupResult | WorkbenchError], None, None]:
        """Each group's position and its end, once, as they finish."""

    def close(self) -> None: ...
