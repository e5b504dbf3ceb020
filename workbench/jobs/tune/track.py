"""Where the search's recipes are made, checked and timed, and what is known of each."""

import math
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from workbench.errors import Cancelled, WorkbenchError
from workbench.graph.writing import weight_bytes
from workbench.jobs.trials import Measurer, Settings
from workbench.jobs.tune.budget import Budget
from workbench.jobs.tune.gains import Gain
from workbench.jobs.tune.space import Passes, Point, Space
from workbench.measure.accuracy import Accuracy
from workbench.measure.latency import Latency
from workbench.measure.results import Comparison
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime.host import MIN_ROUNDS

SHORTEST_SECONDS = 0.05  # of timing, for each recipe at each shape
MOST_SESSIONS, SESSIONS_BYTES = 12, 2_000_000_000  # that are open in one race


@dataclass(eq=False)
class Entry:
    """One model, whichever recipes lead to it."""

    passes: Passes
    point: Point
    used: Collection[str]  # the point's passes that rewrote something
    size: int
    is_lossy: bool
    accuracy: Accuracy | None = None  # at the shape where it is worst
    is_admitted: bool = False  # it was checked, and is inside the budget
    model: Model | None = None  # kept once it is admitted
    timings: int = 0  # how often it was timed, at all the shapes
    runs: list[Comparison] = field(default_factory=list)  # its last race, at each shape
    failure: str | None = None  # why it could not be timed

    @property
    def is_out(self) -> bool:
        return bool(self.failure or (self.accuracy and not self.is_admitted))

    @property
    def latencies(self) -> list[Latency]:
        return [run.latency for run in self.runs if run.latency]

    def rounds(self, side: str = "after") -> list[tuple[float, ...]]:
        return [latency.rounds_ms[side] for latency in self.latencies if side in latency.rounds_ms]

    @property
    def gain(self) -> Gain | None:
        """Over the original, unless that does not run."""
        before = self.rounds("before")
        return Gain.between(before, self.rounds()) if before and len(before) == len(self.runs) else None

    @property
    def loses_somewhere(self) -> bool:
        """Whether the original is faster at any one shape."""
        pairs = zip(self.rounds("before"), self.rounds(), strict=False)
        return any(Gain.between([old], [new]).verdict == "slower" for old, new in pairs)


class Track:
    def __init__(
        self,
        measurer: Measurer,
        settings: Settings,
        model: Model,
        space: Space,
        shapes: Sequence[Mapping[str, int]],
        stock: bool,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self._measurer, self._settings, self.stock, self._progress = measurer, settings, stock, progress
        self.model, self.space, self.shapes, self.budget = model, space, shapes, budget
        self.original = Entry((), {}, (), weight_bytes(model.ir), is_lossy=False, model=model)
        self._original_ms: float | None = None  # in the last race that it ran in
        self.entries: dict[str, Entry] = {model.fingerprint: self.original}
        self.checked_on: Comparison | None = None
        self.notes: dict[str, None] = {}
        self.activity = "Starting"
        self.changed: Callable[[], object] = lambda: None
        self._known: dict[Passes, Entry | None] = {(): self.original}
        self._idle: set[Passes] = set()  # recipes whose last pass rewrites nothing

    @property
    def tolerance(self) -> float | None:
        return self._settings.tolerance

    @property
    def has_inputs(self) -> bool:
        return self._settings.inputs is not None

    def entry(self, point: Point) -> Entry | None:
        """The model that the point leads to, if it can be made."""
        asked = tuple(text for _, text in self.space.steps(point))
        if asked not in self._known:
            with (
                self.budget.spending("rewrite"),
                self.budget.enforced(self._progress, self.activity) as stage,
            ):
                self._known[asked] = self._made(point, stage)
        return self._known[asked]

    def rewritten(self, passes: Passes) -> Model:
        with self.budget.enforced(self._progress, self.activity) as stage:
            return self._measurer.rewritten(self.model, passes, stage)

    def admits(self, entry: Entry) -> bool:
        """Check it, once, at every shape."""
        if entry.accuracy is None:
            tolerance = None if entry is self.original else self.tolerance
            results = self._check(entry.passes, self.shapes, tolerance)
            accuracy = max(
                (_bounded(run.accuracy, tolerance, entry.is_lossy) for run in results), key=_badness
            )
            if accuracy.verdict == "pass":
                entry.model = entry.model or self.rewritten(entry.passes)
            entry.accuracy, entry.is_admitted = accuracy, accuracy.verdict == "pass"
            self.changed()
        return not entry.is_out

    def error_of(self, passes: Passes) -> float:
        """For a probe, which is no candidate. With no bound, no time goes on finding where it diverges."""
        (result,) = self._check(passes, self.shapes[:1], 1e9)
        error = largest_error(result.accuracy)
        return math.inf if error is None else error

    @property
    def width(self) -> int:
        """How many challengers a race takes."""
        costs = self.budget.costs
        timing = MIN_ROUNDS * (self._original_ms or 0) / 1e3 * len(self.shapes)
        affordable = self.budget.left / 2 / max(costs["entry"] + costs["rewrite"] + timing, 1e-3)
        return max(1, int(min(MOST_SESSIONS, SESSIONS_BYTES / max(self.original.size, 1) - 2, affordable)))

    def race(self, entries: Sequence[Entry], effort: int, in_full: bool = False) -> None:
        """Time them in turns with the original. `in_full` adds the stock and the CUDA-graph times."""
        rivals = [entry for entry in entries if entry is not self.original] or [self.original]
        shortest = MIN_ROUNDS * (self._original_ms or 0) / 1e3
        each = max(SHORTEST_SECONDS, shortest)
        costs, new = self.budget.costs, sum(not entry.timings for entry in rivals)
        again = (len(rivals) - new) * costs["rerun"]
        spare = self.budget.left - new * costs["entry"] - again
        seconds = min(effort * each * (len(rivals) + 1), spare / (2 if in_full else 3) / len(self.shapes))
        seconds = max(seconds, 0.01)
        timing = max(seconds, shortest * (len(rivals) + 1)) * len(self.shapes)
        spending = (
            self.budget.spending("entry", new, besides=timing + again)
            if new
            else self.budget.spending("rerun", len(rivals), besides=timing)
        )
        how = {"verify": False, "stock": in_full, "graphs": in_full, "kernel": not self.stock}
        with spending, self.budget.enforced(self._progress, self.activity) as stage:
            by_shape = []
            for dims in self.shapes:
                trials = [
                    self._settings.trial(self.model, entry.passes, dims=dims, seconds=seconds, **how)
                    for entry in rivals
                ]
                by_shape.append(self._measurer.race(trials, stage))
        for entry, *runs in zip(rivals, *by_shape, strict=True):
            self._record(entry, runs)

    def _record(self, entry: Entry, runs: list[Comparison]) -> None:
        entry.timings += 1
        if failed := next((run for run in runs if not run.latency), None):
            reasons = (note.partition("no latency. ")[2] for note in failed.notes)
            entry.runs, entry.failure = [], next(filter(None, reasons), failed.accuracy.reason)
            return
        entry.runs, entry.failure = runs, None
        if entry.gain:
            self._original_ms = statistics.geometric_mean(one.before_ms or 0 for one in entry.latencies)

    def _check(
        self, passes: Passes, shapes: Sequence[Mapping[str, int]], tolerance: float | None
    ) -> list[Comparison]:
        trials = [
            self._settings.trial(self.model, passes, dims=dims, tolerance=tolerance, seconds=0)
            for dims in shapes
        ]
        with self.budget.spending("check"), self.budget.enforced(self._progress, self.activity) as stage:
            results = self._measurer.all(trials, stage, strict=not passes)  # bad sizes show on the original
        self.checked_on = self.checked_on or results[0]
        return results

    def _made(self, point: Point, progress: Progress) -> Entry | None:
        model, passes, used = self.model, tuple[str, ...](), []
        for knob, text in self.space.steps(point):
            if (*passes, text) in self._idle:
                continue
            try:
                longer = self._measurer.rewritten(self.model, (*passes, text), progress)
            except Cancelled:
                raise
            except WorkbenchError as error:
                if self.space.is_free(knob) and "skip=" in text:
                    return None  # its layers have other names in this model
                if not self.space.is_free(knob):
                    raise
                self.notes[f"{knob} could not be applied. {error}"] = None
            else:
                if longer.steps[-1].rewritten:
                    model, passes = longer, (*passes, text)
                    used.append(knob)
                    continue
            self._idle.add((*passes, text))
        is_lossy = any(step.lossy for step in model.steps[len(self.model.steps) :])
        made = Entry(passes, point, used, weight_bytes(model.ir), is_lossy)
        return self.entries.setdefault(model.fingerprint, made)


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
    if is_lossy and accuracy.caveat == "blank outputs":
        return replace(
            accuracy, verdict="error", reason="Blank outputs do not show what is lost: give inputs."
        )
    return accuracy


def _badness(accuracy: Accuracy) -> tuple[bool, float]:
    error = largest_error(accuracy)
    return accuracy.verdict != "pass", math.inf if error is None else error
