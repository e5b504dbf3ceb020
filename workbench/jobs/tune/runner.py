"""Where the search's recipes are made, checked and timed, and what is known of each."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import cast

from workbench.errors import Cancelled, RunError, WorkbenchError
from workbench.graph.writing import weight_bytes, without_weights
from workbench.jobs.calibrate import calibrated, needs_calibration
from workbench.jobs.tasks.judge import Judge
from workbench.jobs.tasks.verdict import judged
from workbench.jobs.trials import Measurer, TrialRequest
from workbench.jobs.tune.budget import Budget
from workbench.jobs.tune.entry import Entry, largest_error, worst_within
from workbench.jobs.tune.goal import Goal
from workbench.jobs.tune.space import Passes, Point, Space
from workbench.measure.accuracy import Accuracy
from workbench.measure.results import Comparison
from workbench.measure.scores import NO_LIMIT
from workbench.model import Model, stamped
from workbench.passes import Int8, Quantize
from workbench.progress import Progress
from workbench.recipes import parse_pass
from workbench.runtime.host import MIN_ROUNDS

SHORTEST_SECONDS = 0.05  # of timing, for each recipe at each shape
MOST_SESSIONS, SESSIONS_BYTES = 12, 2_000_000_000  # that are open in one timing


class SearchRunner:
    def __init__(
        self,
        measurer: Measurer,
        settings: TrialRequest,
        model: Model,
        space: Space,
        shapes: Sequence[Mapping[str, int]],
        stock: bool,
        budget: Budget,
        progress: Progress,
        goal: Goal | None = None,
    ) -> None:
        self.goal = goal or Goal(settings.tolerance)
        self._measurer, self._settings, self.stock, self._progress = measurer, settings, stock, progress
        self.model, self.space, self.shapes, self.budget = model, space, shapes, budget
        self.original = Entry((), {}, (), weight_bytes(model.ir), False, _file_size(model), model=model)
        self._original_ms: float | None = None  # in the last timing that it ran in
        self.entries: dict[object, Entry] = {(model.fingerprint,): self.original}
        self.checked_on: Comparison | None = None
        self.notes: dict[str, None] = {}
        self.activity = "Starting"
        self.changed: Callable[[], object] = lambda: None
        self._known: dict[Passes, Entry | None] = {(): self.original}
        self.sizes: list[dict[str, int]] = []  # the shapes in full, once the original is checked
        self._idle: set[Passes] = set()  # recipes whose last pass rewrites nothing
        self._calibrated: dict[Passes, str] = {}  # a recipe's last pass, with its calibration named
        self._calibrated_passes: set[str] = set()
        self._max_bytes = self.goal.max_bytes or math.inf
        self.original.is_too_large = self.original.file_size > self._max_bytes

    @property
    def has_inputs(self) -> bool:
        return self._settings.inputs is not None

    def entry(self, point: Point) -> Entry | None:
        """The model that the point leads to, if it can be made."""
        asked = tuple(text for _, text in self.space.steps(point))
        if asked not in self._known:
            self._calibrate_once(asked)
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
        if entry.accuracy is None and (entry is self.original or not entry.is_too_large):
            tolerance = None if entry is self.original else self.goal.tolerance
            judge = self.goal.judge if entry.is_lossy else None
            results = self._check(entry.passes, self.shapes, tolerance or (NO_LIMIT if judge else None))
            accuracy = worst_within(tolerance, [run.accuracy for run in results], entry.is_lossy)
            self.sizes = self.sizes or [run.dims for run in results]  # the original's, which comes first
            if accuracy.verdict == "pass" and self.sizes != [run.dims for run in results]:
                reason = (
                    "It does not take the sizes that the original is timed at. Give sizes that suit both."
                )
                accuracy = Accuracy("error", reason)
            if accuracy.verdict == "pass":
                model = entry.model or self.rewritten(entry.passes)
                accuracy = self._scored(entry, model, accuracy, judge) if judge else accuracy
                entry.model = model if accuracy.verdict == "pass" else None
            entry.accuracy, entry.is_admitted = accuracy, accuracy.verdict == "pass"
            self.changed()
        return not entry.is_rejected

    def _scored(self, entry: Entry, model: Model, accuracy: Accuracy, judge: Judge) -> Accuracy:
        with self.budget.paused():
            judge.prepare(self._untimed)
        try:
            with self.budget.spending("task"), self.budget.enforced(self._progress, self.activity) as stage:
                entry.evaluation = judge.evaluate(model, stage)
        except RunError as error:
            return accuracy.judged_by("error", str(error))
        return judged(accuracy, entry.evaluation)

    @property
    def _untimed(self) -> Progress:
        """For work during which the time budget stands still."""
        done = min(1.0, self.budget.spent / self.budget.seconds)
        return self._progress.part(done, done)

    def _calibrate_once(self, asked: Passes) -> None:
        """A pass's first calibration may take minutes, so it is outside the budget. Later ones reuse it."""
        for at, applied in enumerate(map(parse_pass, asked)):
            if needs_calibration(applied) and applied.name not in self._calibrated_passes:
                if self.budget.left <= 0:
                    raise self.budget.refusal()
                self._calibrated_passes.add(applied.name)
                with self.budget.paused():
                    self._with_calibration(asked[:at], asked[at], self._untimed)

    def _with_calibration(self, before: Passes, text: str, progress: Progress) -> str:
        applied = parse_pass(text)
        if not (isinstance(applied, Quantize | Int8) and applied.needs_calibration):
            return text
        if (key := (*before, text)) not in self._calibrated:
            model = self._measurer.rewritten(self.model, before, progress)
            made = calibrated(model, applied, self.goal.samples, progress, sensitivities=True)[0]
            self._calibrated[key] = str(made)
        return self._calibrated[key]

    def error_of(self, passes: Passes) -> float:
        """For a probe, which is no candidate. With no bound, no time goes on finding where it diverges."""
        (result,) = self._check(passes, self.shapes[:1], NO_LIMIT)
        error = largest_error(result.accuracy)
        return math.inf if error is None else error

    @property
    def workers(self) -> int:
        return self._measurer.width

    @property
    def width(self) -> int:
        """How many challengers a timing takes."""
        costs = self.budget.costs
        each = costs["entry"] + costs["rewrite"] * self.workers + self._shortest * len(self.shapes)
        affordable = self.budget.left / 2 / max(each, 1e-3)
        return max(1, int(min(MOST_SESSIONS, SESSIONS_BYTES / max(self.original.size, 1) - 2, affordable)))

    def time(self, entry: Entry, effort: int, in_full: bool = False) -> None:
        """Time it in turns with the original. `in_full` adds the stock and the CUDA-graph times."""
        list(self.time_groups([[entry]], effort, in_full))

    def time_groups(
        self, groups: Sequence[Sequence[Entry]], effort: int, in_full: bool = False
    ) -> Iterator[Sequence[Entry]]:
        """A group is a leader and its challengers. While it is yielded, they hold the runs of that timing."""
        timed = [[e for e in group if e is not self.original] or [self.original] for group in groups]
        seconds, spending = self._allowance(max(timed, key=len), effort, 2 if in_full else 3)
        how = {"verify": False, "stock": in_full, "graphs": in_full, "kernel": not self.stock}
        trials = [
            [self._settings.trial(self.model, e.passes, dims=dims, seconds=seconds, **how) for e in entries]
            for entries in timed
            for dims in self.shapes
        ]
        with spending, self.budget.enforced(self._progress, self.activity) as stage:
            results = iter(self._measurer.races(trials, stage))
        for group, entries in zip(groups, timed, strict=True):
            by_shape = list(itertools.islice(results, len(self.shapes)))
            refusals = [one for one in by_shape if isinstance(one, WorkbenchError)]
            if not refusals:
                for entry, *runs in zip(entries, *cast(list[list[Comparison]], by_shape), strict=True):
                    self._record(entry, runs)
                yield group
            elif len(group) > 2:  # the leader meets each alone, to find the one that is to blame
                for entry in group[1:]:
                    yield from self.time_groups([[group[0], entry]], effort)
            else:
                entries[-1].timings += 1
                entries[-1].runs, entries[-1].failure = [], str(refusals[0])

    @property
    def _shortest(self) -> float:
        """The seconds that a recipe's fewest rounds take."""
        return MIN_ROUNDS * (self._original_ms or 0) / 1e3

    def _allowance(
        self, entries: Sequence[Entry], effort: int, share: int
    ) -> tuple[float, AbstractContextManager[None]]:
        """The seconds of timing at each shape, out of one `share` of the time left, and their spending."""
        costs, new, shapes = self.budget.costs, sum(not e.timings for e in entries), len(self.shapes)
        again = (len(entries) - new) * costs["rerun"]
        spare = self.budget.left - new * costs["entry"] - again
        wanted = effort * max(SHORTEST_SECONDS, self._shortest) * (len(entries) + 1)
        seconds = max(min(wanted, spare / share / shapes), 0.01)
        timing = max(seconds, self._shortest * (len(entries) + 1)) * shapes
        if new:
            return seconds, self.budget.spending("entry", new, besides=timing + again)
        return seconds, self.budget.spending("rerun", len(entries), besides=timing)

    def _record(self, entry: Entry, runs: list[Comparison]) -> None:
        entry.timings += 1
        if failed := next((run for run in runs if not run.latency), None):
            entry.runs, entry.failure = [], failed.why_untimed or failed.accuracy.reason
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
        for knob, asked in self.space.steps(point):
            if (*passes, asked) in self._idle:
                continue
            try:
                text = self._with_calibration(passes, asked, progress)
                longer = self._measurer.rewritten(self.model, (*passes, text), progress)
            except Cancelled:
                raise
            except WorkbenchError as error:
                if self.space.is_free(knob) and parse_pass(asked).skip:
                    return None  # its layers have other names in this model
                if not self.space.is_free(knob):
                    raise
                self.notes[f"{knob} could not be applied. {error}"] = None
            else:
                if longer.steps[-1].rewritten:
                    model, passes = longer, (*passes, text)
                    used.append(knob)
                    continue
            self._idle.add((*passes, asked))
        lossy = [step.applied for step in model.steps[len(self.model.steps) :] if step.lossy]
        # A fingerprint leaves out the weights' values, in which two methods differ.
        key = model.fingerprint, *(replace(applied, skip=()) for applied in lossy)
        if key not in self.entries:
            size = _file_size(model)
            self.entries[key] = Entry(
                passes, point, used, weight_bytes(model.ir), bool(lossy), size, size > self._max_bytes
            )
        return self.entries[key]


def _file_size(model: Model) -> int:
    """A little too much, since small tensors count twice."""
    return weight_bytes(model.ir) + without_weights(stamped(model)).ByteSize()
