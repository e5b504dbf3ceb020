"""Running comparisons in the background, and knowing which result belongs to the controls as they are."""

import functools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import traitlets

from workbench.errors import Cancelled, WorkbenchError
from workbench.jobs.compare import compare
from workbench.jobs.history import History, Run
from workbench.jobs.split_curve import missing_counts, time_splits, wants_curve, with_counts
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model
from workbench.passes import BUILT_IN
from workbench.pipeline import graphs_of
from workbench.progress import Progress
from workbench.reports.export_folder import ExportDraft
from workbench.widgets.state.request import RUN_PARTS, Dependency, Request, RunSetup
from workbench.widgets.state.restoring import run_details
from workbench.widgets.state.shared import State


@dataclass(frozen=True)
class RunResult:
    source: Model
    setup: RunSetup
    comparison: Comparison
    curve: Sweep | None = None
    own_passes: tuple[type, ...] = ()  # a user's pass can be redefined, and keep its text form
    inputs_file: Dependency | None = None
    restored: bool = False  # from the history: it is shown, but it verifies no export
    other_passes: tuple[tuple[str, ...], ...] = ()  # of a whole model's other graphs

    @classmethod
    def of(
        cls, tuned: Model, setup: RunSetup, comparison: Comparison, curve: Sweep | None, inputs: Dependency
    ) -> "RunResult":
        return cls(
            tuned.original, setup, comparison, curve, own_passes(tuned), inputs, False, other_passes(tuned)
        )

    def is_of(self, tuned: Model) -> bool:
        """Passes are deterministic, so one loaded model and one recipe make one result."""
        made = tuned.original, tuple(step.text for step in tuned.steps), own_passes(tuned)
        is_of_main = (self.source, self.comparison.passes, self.own_passes) == made
        return is_of_main and self.other_passes == other_passes(tuned)


def own_passes(tuned: Model) -> tuple[type, ...]:
    return tuple(type(step.applied) for step in tuned.steps if type(step.applied) not in BUILT_IN)


def other_passes(tuned: Model) -> tuple[tuple[str, ...], ...]:
    _, *others = graphs_of(tuned).values()
    return tuple(tuple(step.text for step in graph.steps) for graph in others)


def export_draft(tuned: Model, setup: RunSetup, results: Sequence[RunResult]) -> ExportDraft:
    """With the newest run of this very model, under the present settings if there is one."""
    own = [result for result in reversed(results) if result.is_of(tuned) and not result.restored]
    if not own:
        return ExportDraft(tuned, setup.arguments())
    newest = next((result for result in own if result.setup.arguments() == setup.arguments()), own[0])
    failure = next((r.comparison for r in own if r.comparison.accuracy.verdict == "fail"), None)
    return ExportDraft(tuned, setup.arguments(), newest.comparison, newest.curve, failure)


class Runs(traitlets.HasTraits):
    results: tuple[RunResult, ...] = traitlets.Tuple()  # type: ignore[assignment]  # of this model, oldest first
    activity = traitlets.Unicode()  # empty unless a run is under way
    fraction = traitlets.Float()
    outcome = traitlets.Unicode()  # what the user should know of a run that ended early
    has_failed = traitlets.Bool()  # the newest run ended in an error, and nothing has changed since
    stored = traitlets.Int()  # rises as runs go into the history

    def __init__(self, state: State, history: History) -> None:
        super().__init__()
        self._state, self.history = state, history
        self._heard_at = 0.0
        self._request: Request | None = None  # of the newest run
        state.follow(self._leave_model, "source")
        state.follow(self._forget_outcome, "pass_list", "setup", "invalid")

    def shown(self) -> tuple[RunResult | None, bool]:
        """The result to show, and whether it is stale. After an undo, an earlier one is fresh again."""
        state = self._state
        if state.tuned and not (state.rewriting or state.invalid or self.has_failed):
            wanted = state.setup.arguments(), state.request().inputs_file
            for result in reversed(self.results):
                if result.is_of(state.tuned) and (result.setup.arguments(), result.inputs_file) == wanted:
                    return result, False
        return (self.results[-1], True) if self.results else (None, False)

    def run(self) -> Future[Comparison]:
        state = self._state
        with state.lock:
            state.dismiss_problem()
            state.notice, self._request, self.has_failed = "", state.request(), False
            self.outcome, self.fraction, self.activity = "", 0.0, "Starting"
            work = functools.partial(self._measure, self._request)
            return state.background.start("run", work, lambda _: self._ended(""), self._failed, self._heard)

    def take_restored(self, tuned: Model, comparison: Comparison, curve: Sweep | None) -> None:
        """Show a run from the history, for the controls as they are now. A live run of them goes first."""
        setup, inputs = self._state.setup, self._state.request().inputs_file
        result = replace(RunResult.of(tuned, setup, comparison, curve, inputs), restored=True)
        self.has_failed = False
        self.results = (
            *(r for r in self.results if r.restored),
            result,
            *(r for r in self.results if not r.restored),
        )

    def _leave_model(self) -> None:
        """Another model is open. A run of the last one has nowhere to show."""
        self.results, self.outcome, self.has_failed = (), "", False
        if self.activity and self._request and self._request.loading is not self._state.request().loading:
            self._state.background.cancel("run", quietly=True)
            self._ended("The run was stopped, because another model was opened.")
        self._request = self._request if self.activity else None

    def _forget_outcome(self) -> None:
        self.has_failed, self.outcome = False, ""

    def _measure(self, request: Request, progress: Progress) -> Comparison:
        """The comparison is shown as soon as it is made, while the slower curve is still being timed."""
        request.check(RUN_PARTS, progress)
        tuned, setup = request.tuned(progress.part(0, 0.02)), request.setup
        curve = self._known_curve(tuned, setup)
        passes = [step.text for step in tuned.steps]
        share = 0.35 if wants_curve(tuned, setup.curve) and missing_counts(passes, curve) else 1.0
        comparison = compare(tuned.original, tuned, **setup.arguments(), progress=progress.part(0.02, share))
        result = RunResult.of(tuned, setup, comparison, curve, request.inputs_file)
        self._keep(result, progress)
        entry = self._store(tuned, result, request)
        if share < 1 and comparison.latency:
            stage = progress.part(share, 1, "Split counts: ")
            curve = time_splits(result.source, passes, curve, **setup.arguments(), progress=stage)
            self._keep(result := replace(result, curve=curve), progress)
            if entry:
                self._store(tuned, result, request, entry)
        return comparison

    def _known_curve(self, tuned: Model, setup: RunSetup) -> Sweep | None:
        """Moving the slider changes nothing in the curve but its marker."""
        wanted = (tuned.original, setup.arguments(), with_counts(tuple(step.text for step in tuned.steps)))
        alike = (
            r
            for r in reversed(self.results)
            if (r.source, r.setup.arguments(), with_counts(r.comparison.passes)) == wanted
        )
        return next((r.curve for r in alike if r.curve and r.own_passes == own_passes(tuned)), None)

    def cancel(self) -> None:
        with self._state.lock:
            if self.activity:
                self._state.background.cancel("run")
                self.activity = "Cancelling"

    def _keep(self, result: RunResult, progress: Progress) -> None:
        with self._state.lock:
            progress.raise_if_cancelled()
            self.results = (*(r for r in self.results if r.comparison is not result.comparison), result)

    def _store(
        self, tuned: Model, result: RunResult, request: Request, entry: Run | None = None
    ) -> Run | None:
        """Write the run into the history, or write its `entry` again."""
        settings = result.setup.arguments()
        del settings["scheduler"]  # only the user may choose whom to connect to, and never a file
        try:
            entry = entry or self.history.add(tuned, result.comparison, **settings)
            self.history.put(replace(entry, details=run_details(tuned, request, result.curve)))
        except WorkbenchError as error:
            self._state.complain(WorkbenchError(f"The run is not in the history. {error}"))
        with self._state.lock:
            self.stored += 1
        return entry

    def _heard(self, activity: str, fraction: float) -> None:
        if activity != self.activity or time.monotonic() > self._heard_at + 0.2:
            self._heard_at, self.fraction, self.activity = time.monotonic(), fraction, activity

    def _ended(self, outcome: str) -> None:
        self.outcome, self.activity = outcome, ""

    def _failed(self, error: Exception) -> None:
        if not (isinstance(error, Cancelled) or self._state.invalid):  # the status names those already
            self.has_failed = True
            self._state.complain(error)
        self._ended("Cancelled." if isinstance(error, Cancelled) else "")
