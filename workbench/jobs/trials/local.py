"""Measuring on this machine, with whatever the next trial may need kept warm."""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.errors import Cancelled, WorkbenchError
from workbench.graph.summary import interface_changes
from workbench.graph.writing import weight_bytes
from workbench.jobs.preparing import prepare
from workbench.jobs.reference import Reference
from workbench.jobs.runner import Runner
from workbench.jobs.timing import measure_latencies
from workbench.jobs.trials import digests
from workbench.jobs.trials.executor import CheckedTrial, Device, GroupResult, TimingGroup
from workbench.jobs.trials.rewriter import Rewriter, recipe_key
from workbench.jobs.verifying import verify
from workbench.measure import memory
from workbench.measure.accuracy import Accuracy
from workbench.measure.inputs import InputSet
from workbench.measure.latency import Latency
from workbench.measure.results import Comparison
from workbench.measure.tolerance import default_tolerance
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime import environment, providers
from workbench.runtime.sessions import device_id

# An open session holds its weights, and buffers in proportion to its inputs, in the device's memory.
WARM_CANDIDATES, WARM_CANDIDATE_BYTES, WARM_ORIGINAL_BYTES = 24, 500_000_000, 500_000_000
WARM_INPUT_SHARE = 0.05  # of the memory; both processes hold them, and the reference's outputs too
BRIEF_SECONDS = 1e-3
UNVERIFIED = Accuracy("error", "Not verified.")


@dataclass
class _Prepared:
    """An original at one size."""

    before: Model
    reference: Reference
    timed: InputSet
    notes: list[str]
    is_sound: bool
    with_own_cache: tuple[Reference, list[str]] | None = None

    @property
    def input_bytes(self) -> int:
        return sum(getattr(array, "nbytes", 0) for array in self.timed.arrays.values())


@dataclass
class _Candidate:
    model: Model
    files: set[ir.Model]  # those that were written for its sake
    input_bytes: int = 0

    @property
    def bytes(self) -> int:
        return self.input_bytes + sum(map(weight_bytes, self.files))


class LocalExecutor:
    """Starts its worker process on the first need."""

    width = 1
    notes: Sequence[str] = ()

    def __init__(self, provider: str, options: tuple[tuple[str, str], ...]) -> None:
        self._provider, self._options = providers.short_name(provider), options
        self._cleanup = contextlib.ExitStack()
        self._runner: Runner | None = None
        self._rewriter: Rewriter | None = None
        self._prepared: dict[object, _Prepared] = {}
        self._candidates: dict[object, _Candidate] = {}  # the last used comes last

    def close(self) -> None:
        self._runner = None
        self._prepared.clear()
        self._candidates.clear()
        self._cleanup.close()

    def likely_device(self, progress: Progress) -> Device:
        if self._runner:
            return self.device(progress)
        provider = providers.installed()[0] if self._provider == "auto" else self._provider
        return Device(environment.describe(provider, device_id(self._options)), digests.of_code())

    def device(self, progress: Progress) -> Device:
        return Device(self._started(progress).environment, digests.of_code())

    def rewriter(self, model: Model) -> Rewriter:
        if not (self._rewriter and self._rewriter.source is model):
            self._rewriter = Rewriter(model)
        return self._rewriter

    def run(
        self, groups: Sequence[TimingGroup], progress: Progress
    ) -> Generator[tuple[int, GroupResult | WorkbenchError], None, None]:
        for position, group in enumerate(groups):
            prefix = f"{position + 1} of {len(groups)}: " * (len(groups) > 1)
            stage = progress.part(position / len(groups), (position + 1) / len(groups), prefix)
            try:
                outcome: GroupResult | WorkbenchError = self.measure(group, stage)
            except Cancelled:
                raise
            except WorkbenchError as error:
                outcome = error
            yield position, outcome

    def measure(self, group: TimingGroup, progress: Progress) -> GroupResult:
        models = [self._rewritten(trial, progress.part(0, 0)) for trial in group]
        prepared = [
            self._prepare(trial, model, position == 0, progress.part(0.3 * (position > 0), 0.3))
            for position, (trial, model) in enumerate(zip(group, models, strict=True))
        ]
        runner, first = self._started(progress), group[0]
        machine_failures, share = runner.worker.machine_failures, (0.3 if first.seconds else 0.7) / len(group)
        judged = []
        for position, (trial, model, ready) in enumerate(zip(group, models, prepared, strict=True)):
            stage = progress.part(0.3 + position * share, 0.3 + (position + 1) * share)
            judged.append(self._judge(runner, trial, model, ready, stage))
        with runner.noting() as timing_notes:
            latencies = _time(runner, first, models, prepared[0].timed, progress.part(0.6, 1))
        comparisons = []
        for trial, model, ready, (accuracy, why), (latency, how) in zip(
            group, models, prepared, judged, latencies, strict=True
        ):
            changes = interface_changes(trial.before.ir, model.ir)
            why_untimed = None if latency else " ".join(how) or None
            if why_untimed:
                how = [f"The second model has no latency. {why_untimed}"]
            comparisons.append(
                Comparison(
                    model=trial.before.name,
                    fingerprint=trial.before.fingerprint,
                    passes=trial.passes,
                    dims=prepared[0].timed.dims,
                    environment=runner.environment,
                    accuracy=accuracy,
                    latency=latency,
                    notes=tuple(
                        dict.fromkeys((*runner.notes, *ready.notes, *why, *timing_notes, *how, *changes))
                    ),
                    why_untimed=why_untimed,
                )
            )
        self._close_idle(runner, progress)
        is_sound = runner.worker.machine_failures == machine_failures and all(
            ready.is_sound for ready in prepared
        )
        return GroupResult(tuple(comparisons), is_sound)

    def _started(self, progress: Progress) -> Runner:
        if not self._runner:
            self._runner = self._cleanup.enter_context(Runner(self._provider, dict(self._options), progress))
        return self._runner

    def _rewritten(self, trial: CheckedTrial, progress: Progress) -> Model:
        if isinstance(trial.after, Model):
            return trial.after
        if warm := self._candidates.get(_key(trial)):
            return warm.model
        return self.rewriter(trial.before).apply(trial.after, progress)

    def _prepare(self, trial: CheckedTrial, after: Model, is_first: bool, progress: Progress) -> _Prepared:
        """Candidates share a reference where they take inputs of the same sizes."""
        before, arrays = trial.before, trial.arrays.arrays if trial.arrays else None
        sizes = frozenset((item.name, item.axes) for item in after.interface.growing_inputs)
        given = frozenset(trial.dims.items()), trial.arrays and trial.arrays.digest
        key = before, given, sizes, after.interface.cache.static_length
        if key in self._prepared:
            return self._prepared[key]
        if is_first:
            self._make_room(before)
        runner = self._started(progress)
        machine_failures = runner.worker.machine_failures
        runner.file(before.ir)
        with runner.noting() as notes:
            reference, timed = prepare(runner, before, after, trial.dims, arrays, progress)
        prepared = _Prepared(
            before, reference, timed, notes, runner.worker.machine_failures == machine_failures
        )
        if prepared.is_sound or not reference.failure:
            self._prepared[key] = prepared
        return prepared

    def _make_room(self, model: Model) -> None:
        """Before another reference. Only the end of the worker process is sure to free its memory."""
        others = {ready.before.ir for ready in self._prepared.values()} - {model.ir}
        inputs = sum(ready.input_bytes for ready in self._prepared.values())
        is_crowded = sum(map(weight_bytes, others)) > WARM_ORIGINAL_BYTES
        if is_crowded or inputs > WARM_INPUT_SHARE * memory.capacity():
            self.close()

    def _judge(
        self, runner: Runner, trial: CheckedTrial, after: Model, prepared: _Prepared, progress: Progress
    ) -> tuple[Accuracy, Sequence[str]]:
        """The accuracy and its notes. From here on the candidate's files are known to be its own."""
        candidate = self._candidates.pop(_key(trial), None) or _Candidate(after, set())
        self._candidates[_key(trial)], others = candidate, runner.files()
        candidate.input_bytes = max(candidate.input_bytes, prepared.input_bytes)
        try:
            runner.file(after.ir)
            if trial.verified:
                return trial.verified.accuracy, trial.verified.notes
            return _verify(runner, trial, after, prepared, progress) if trial.verify else (UNVERIFIED, ())
        finally:
            candidate.files |= runner.files() - others

    def _close_idle(self, runner: Runner, progress: Progress) -> None:
        """Close the sessions of the candidates that have waited longest."""
        warm = self._candidates
        while len(warm) > WARM_CANDIDATES or sum(one.bytes for one in warm.values()) > WARM_CANDIDATE_BYTES:
            originals = {ready.before.ir for ready in self._prepared.values()}
            runner.drop(warm.pop(next(iter(warm))).files - originals, progress)


def _key(trial: CheckedTrial) -> object:
    return trial.after if isinstance(trial.after, Model) else (trial.before, recipe_key(trial.after))


def _time(
    runner: Runner, trial: CheckedTrial, models: Sequence[Model], inputs: InputSet, progress: Progress
) -> list[tuple[Latency | None, list[str]]]:
    """One that does not run spoils the turns of all, so then the others go again without it."""

    def timed(chosen: Sequence[Model], seconds: float) -> list[tuple[Latency | None, list[str]]]:
        return measure_latencies(runner, trial.before, chosen, inputs, seconds, trial.modes, progress)

    together = timed(models, trial.seconds)
    if len(models) == 1 or together[0][0] or not trial.seconds:
        return together
    alone = [timed([model], BRIEF_SECONDS)[0] for model in models]
    running = [model for model, (latency, _) in zip(models, alone, strict=True) if latency]
    again = iter(timed(running, trial.seconds) if running else ())
    return [next(again) if latency else (None, why) for latency, why in alone]


def _verify(
    runner: Runner, trial: CheckedTrial, after: Model, prepared: _Prepared, progress: Progress
) -> tuple[Accuracy, list[str]]:
    usual = trial.usual or default_tolerance(trial.before, after)
    allowed = usual.unless_asked(trial.tolerance)
    judge, remarks = prepared.reference, list[str]()
    if usual.is_lossy and not trial.arrays:
        if not prepared.with_own_cache:
            machine_failures = runner.worker.machine_failures
            with runner.noting() as notes:
                prepared.with_own_cache = judge.with_own_cache(progress), notes
            prepared.is_sound &= runner.worker.machine_failures == machine_failures
        judge, remarks = prepared.with_own_cache
    with runner.noting() as notes:
        accuracy = verify(runner, judge, after, allowed, progress)
    if accuracy.verdict == "fail" and allowed.is_lossy and not trial.arrays:
        notes.append("Generated inputs can overstate what a lossy pass costs. Try real ones.")
    return accuracy, [*remarks, *notes]
