"""What a search found."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from workbench.display import PlottedResult
from workbench.jobs.tune.sensitivity import Sensitivity
from workbench.measure.accuracy import Accuracy
from workbench.measure.results import FORMAT_VERSION, Comparison
from workbench.measure.scores import Evaluation
from workbench.model import Model
from workbench.pipeline import Pipeline, one_recipe
from workbench.recipes import Recipe
from workbench.runtime.environment import Environment

Outcome = Literal[
    "best", "no faster", "slower", "slower at one shape", "inaccurate", "too large", "does not run", "untimed"
]
UNCHECKED = {"verdict": "unchecked", "reason": "It was dropped before its accuracy mattered.", "outputs": []}


@dataclass(frozen=True)
class Candidate:
    """One model that the search tried. Over several shapes, times and speed-ups are geometric means."""

    passes: tuple[str, ...]
    label: str  # how it differs from the best
    outcome: Outcome
    latency_ms: float | None  # at the pace of the timing by which the best is reported
    speedup: float | None
    interval: tuple[float, float] | None
    accuracy: Accuracy | None  # None where it was not checked
    error: float | None  # the drop in the task's score if it was scored, or else the largest of any output
    size_bytes: int  # of the weights
    lossy: bool
    timings: int  # the timings that it ran in
    failure: str | None = None  # why it could not be timed
    on_front: bool = False
    file_bytes: int = 0

    def to_dict(self) -> dict[str, Any]:
        plain = dataclasses.asdict(self)
        return {**plain, "accuracy": plain["accuracy"] or dict(UNCHECKED)}


@dataclass(frozen=True)
class Contribution:
    """The best recipe against itself without one pass."""

    text: str
    speedup: float | None  # None where that was not timed
    interval: (
        tuple[float, float] | None
    )  # None also where the other passes do its work, and the speed-up is 1


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(PlottedResult):
    """`best` has no passes where nothing was clearly faster than the original."""

    model: Model  # with the best recipe applied
    best: Candidate
    trials: tuple[Candidate, ...]  # the best, and then the others from the fastest
    comparisons: tuple[Comparison, ...]  # of the best with the original, at each shape
    contributions: tuple[Contribution, ...]
    sensitivities: tuple[Sensitivity, ...]
    objective: str  # which time was made short
    tolerance: float | None
    shapes: tuple[dict[str, int], ...]
    environment: Environment | None  # None where time ran out before anything ran
    seconds: float  # that the search took
    time_budget: float
    notes: tuple[str, ...]
    finished: bool = True
    saved: Path | None = None
    max_drop: float | None = None
    max_bytes: int | None = None
    task: str | None = None  # on which lossy recipes were scored
    evaluation: Evaluation | None = None  # of the best, if it is lossy
    # Of a whole model, by file name. `best` and `trials` are the main graph's, and `recipe` is for all.
    other_graphs: dict[str, "Tuning"] = dataclasses.field(default_factory=dict)

    @property
    def error_measure(self) -> str:
        """What a trial's `error` is."""
        return "drop in the task's score" if self.task else "relative L2 error"

    @property
    def fits(self) -> bool:
        size = sum(one.best.file_bytes for one in (self, *self.other_graphs.values()))
        return self.max_bytes is None or size <= self.max_bytes

    @property
    def recipe(self) -> Recipe:
        return self.recipe_with(self.best.passes)

    def recipe_with(self, passes: Sequence[str]) -> Recipe:
        """With a trial's passes for the main graph, and its own best ones for each other graph."""
        if not isinstance(self.model, Pipeline):
            return Recipe(passes)
        main, *others = self.model.folder.graphs
        best = {name: one.best.passes for name, one in self.other_graphs.items()}
        return one_recipe({main: passes, **dict.fromkeys(others, ()), **best})

    @property
    def front(self) -> tuple[Candidate, ...]:
        """The trials that no other matches in latency, error and size at once."""
        return tuple(trial for trial in self.trials if trial.on_front)

    @property
    def verified(self) -> bool:
        if any(one.best.passes and not one.verified for one in self.other_graphs.values()):
            return False
        return bool(self.best.accuracy and self.best.accuracy.verdict == "pass" and self.fits)

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "model": self.model.name,
            "output": self.saved and str(self.saved),
            "provider": self.environment and self.environment.provider,
            "environment": self.environment and dataclasses.asdict(self.environment),
            **{key: getattr(self, key) for key in ("objective", "tolerance", "time_budget", "seconds")},
            **{key: getattr(self, key) for key in ("max_drop", "max_bytes", "task")},
            "evaluation": self.evaluation and self.evaluation.to_dict(),
            "shapes": list(self.shapes),
            "best": self.best.to_dict(),
            "trials": [trial.to_dict() for trial in self.trials],
            "comparisons": [comparison.to_dict() for comparison in self.comparisons],
            "contributions": list(map(dataclasses.asdict, self.contributions)),
            "sensitivities": list(map(dataclasses.asdict, self.sensitivities)),
            "notes": list(self.notes),
            "recipe": list(map(str, self.recipe.passes)),
            "other_graphs": {name: one.to_dict() for name, one in self.other_graphs.items()},
        }
