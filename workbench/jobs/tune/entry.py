"""What a search knows of one model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workbench.jobs.tune.space import Passes, Point
from workbench.measure.accuracy import Accuracy
from workbench.measure.caveats import CaveatKind
from workbench.measure.latency import Latency, summarize, with_graph_times
from workbench.measure.results import Comparison
from workbench.measure.scores import NO_LIMIT, Evaluation
from workbench.measure.stats import Gain, geometric_mean, paired
from workbench.model import Model
from workbench.runtime.host import Timing


@dataclass(eq=False)
class Entry:
    """One model, whichever recipes lead to it."""

    passes: Passes
    point: Point
    used: Sequence[str]  # the point's passes that rewrote something
    size: int  # of the weights
    is_lossy: bool
    file_size: int = 0
    is_too_large: bool = False
    evaluation: Evaluation | None = None
    accuracy: Accuracy | None = None  # at the shape where it is worst
    is_admitted: bool = False  # it was checked, and is inside the budget
    model: Model | None = None  # kept once it is admitted
    timings: int = 0  # how often it was timed, at all the shapes
    runs: list[Comparison] = field(default_factory=list)  # its last timing, at each shape
    failure: str | None = None  # why it could not be timed

    @property
    def is_rejected(self) -> bool:
        return bool(self.failure or self.is_too_large or (self.accuracy and not self.is_admitted))

    @property
    def error(self) -> float | None:
        """The drop in the task's score, where it was scored, and else the largest error of any output."""
        if self.evaluation:
            return min(max(self.evaluation.scores[0].drop, 0.0), NO_LIMIT)
        return largest_error(self.accuracy) if self.accuracy else None

    @property
    def latencies(self) -> list[Latency]:
        return [run.latency for run in self.runs if run.latency]

    def rounds(self, side: str = "after") -> list[tuple[float, ...]]:
        return [latency.rounds_ms[side] for latency in self.latencies if side in latency.rounds_ms]

    @property
    def gain(self) -> Gain | None:
        """Over the original, unless that does not run."""
        before = self.rounds("before")
        return gain_between(before, self.rounds()) if before and len(before) == len(self.runs) else None

    @property
    def loses_somewhere(self) -> bool:
        """Whether the original is faster at any one shape."""
        pairs = zip(self.rounds("before"), self.rounds(), strict=False)
        return any(paired(old, new).verdict == "slower" for old, new in pairs)

    def pooled_with(self, earlier: "Entry | None") -> "Entry":
        """A copy whose runs hold the rounds of an earlier copy's too."""
        if not (earlier and earlier.gain and self.gain):
            return replace(self)
        runs = zip(self.runs, earlier.latencies, self.latencies, strict=True)
        return replace(self, runs=[replace(run, latency=_pooled(old, new)) for run, old, new in runs])


def gain_between(before: Sequence[Sequence[float]], after: Sequence[Sequence[float]]) -> Gain:
    """From the rounds at each shape."""
    return geometric_mean(paired(old, new) for old, new in zip(before, after, strict=True))


def worst_within(budget: float | None, accuracies: Sequence[Accuracy], is_lossy: bool) -> Accuracy:
    return max((_bounded(accuracy, budget, is_lossy) for accuracy in accuracies), key=_badness)


def largest_error(accuracy: Accuracy) -> float | None:
    """Of any output, with the fused kernel or without."""
    errors = [error for output in accuracy.outputs for error in (output.rel_l2, output.stock_rel_l2)]
    return max(error or 0.0 for error in errors) if errors and None not in errors else None


def _bounded(accuracy: Accuracy, budget: float | None, is_lossy: bool) -> Accuracy:
    """A verdict makes allowance for the provider's own error. A budget makes none."""
    error = largest_error(accuracy)
    if budget is None or accuracy.verdict != "pass":
        return accuracy
    if error is None or error > budget:
        found = "not finite" if error is None else f"{error:.1e}"
        return replace(accuracy, verdict="fail", reason=f"Its error is {found}, and the budget {budget:g}.")
    if is_lossy and accuracy.has_caveat(CaveatKind.BLANK_OUTPUTS):
        return replace(
            accuracy, verdict="error", reason="Blank outputs do not show what is lost: give inputs."
        )
    return accuracy


def _badness(accuracy: Accuracy) -> tuple[bool, float]:
    error = largest_error(accuracy)
    return accuracy.verdict != "pass", math.inf if error is None else error


def _pooled(old: Latency, new: Latency) -> Latency:
    cpu_nodes = {"before": new.before_cpu_nodes or 0}
    timings = {
        side: Timing(old.rounds_ms.get(side, ()) + rounds, 0, cpu_nodes.get(side, new.after_cpu_nodes))
        for side, rounds in new.rounds_ms.items()
    }
    stock = timings.get("stock") if new.fused else None
    plain = summarize(timings["before"], timings["after"], stock, new.method, new.fused)
    return with_graph_times(plain, timings.get("before_graph"), timings.get("after_graph"))
