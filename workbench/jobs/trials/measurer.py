"""The one way in which jobs get trials measured."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

from workbench.errors import WorkbenchError
from workbench.jobs.trials import digests
from workbench.jobs.trials.cluster import Cluster
from workbench.jobs.trials.executor import CheckedTrial, Device, Executor, GroupResult, Inputs, unmeasured
from workbench.jobs.trials.local import LocalExecutor
from workbench.jobs.trials.request import Trial, TrialRequest
from workbench.jobs.trials.rewriter import recipe_key
from workbench.jobs.trials.store import Store
from workbench.measure import user_inputs
from workbench.measure.inputs import InputMaker
from workbench.measure.results import Comparison
from workbench.measure.tolerance import default_tolerance
from workbench.model import Model
from workbench.passes import BUILT_IN
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.recipes import flatten
from workbench.runtime import providers
from workbench.runtime.environment import Environment
from workbench.runtime.sessions import as_options


class Measurer:
    """Open it with `with`. Its process, references and sessions last from call to call.

    A trial that it has verified keeps that accuracy when it is timed again. Without `remember`, it
    neither reads nor writes the store.
    """

    def __init__(self, request: TrialRequest, *, remember: bool = True) -> None:
        self._request, self._options = request, as_options(request.provider_options)
        self._store = Store() if remember else None
        self._local = LocalExecutor(request.provider, self._options)
        self._executor: Executor = self._local
        if request.scheduler is not None:
            self._executor = Cluster(
                request.scheduler, (providers.short_name(request.provider), self._options)
            )
        self._verified: dict[object, Comparison] = {}
        self._inputs: dict[object, tuple[object, Inputs]] = {}
        self._makers: dict[Model, InputMaker] = {}
        self.refusals: list[WorkbenchError] = []  # of the trials that could not be made

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._executor.close()

    @property
    def width(self) -> int:
        """How many trials run at once."""
        return self._executor.width

    def environment(self, progress: Progress | None = None) -> Environment:
        return self._executor.device(progress or Progress()).environment

    def rewritten(
        self, model: Model, passes: Sequence[str | Pass], progress: Progress | None = None
    ) -> Model:
        return self._local.rewriter(model).apply(flatten(passes), progress or Progress())

    def check(self, trials: Sequence[Trial]) -> None:
        """Raise for a mistake in their passes' text, sizes or inputs, before anything is measured."""
        for trial in trials:
            self._checked(trial, fresh=True)

    def all(
        self,
        trials: Sequence[Trial],
        progress: Progress | None = None,
        *,
        fresh: bool | None = None,
        strict: bool = True,
    ) -> list[Comparison]:
        """As `each`, in the order of the trials."""
        found = dict(self.each(trials, progress, fresh=fresh, strict=strict))
        return [found[position] for position in range(len(trials))]

    def each(
        self,
        trials: Sequence[Trial],
        progress: Progress | None = None,
        *,
        fresh: bool | None = None,
        strict: bool = True,
    ) -> Iterator[tuple[int, Comparison]]:
        """Each trial's position and result, as they finish. A crash costs only its own result.

        Unless `strict`, so does a trial that cannot be made: its verdict is "error".
        """
        progress, fresh = progress or Progress(), self._request.fresh if fresh is None else fresh
        waiting: dict[int, CheckedTrial] = {}
        for position, trial in enumerate(trials):
            try:
                waiting[position] = self._checked(trial, fresh)
            except WorkbenchError as error:
                if strict:
                    raise
                self.refusals.append(error)
                passes, where = tuple(map(str, trial.passes)), self.environment(progress)
                yield position, unmeasured(trial.model, passes, {}, where, str(error))
        if waiting and not fresh:
            yield from self._take_stored(waiting, self._executor.likely_device(progress), progress)
        if waiting:
            device = self._executor.device(progress)
            if not fresh:
                yield from self._take_stored(waiting, device, progress)
            yield from self._measure(waiting, device, strict, progress)
        progress.report("Done", 1.0)

    def race(self, trials: Sequence[Trial], progress: Progress | None = None) -> list[Comparison]:
        """Time the trials and their original in turns, now and on one worker, for the first's `seconds`."""
        (result,) = self.races([trials], progress)
        if isinstance(result, WorkbenchError):
            raise result
        return result

    def races(
        self, fields: Sequence[Sequence[Trial]], progress: Progress | None = None
    ) -> list[list[Comparison] | WorkbenchError]:
        """Several, side by side where there are workers for that. An error costs only its own race."""
        groups = [[self._checked(trial, fresh=False) for trial in trials] for trials in fields]
        for group in groups:
            if len({(trial.before, frozenset(trial.dims.items()), trial.arrays) for trial in group}) != 1:
                raise ValueError("A race has trials, and they share their model, sizes and inputs.")
        results: dict[int, list[Comparison] | WorkbenchError] = {}
        for position, outcome in self._executor.run(groups, progress or Progress()):
            if isinstance(outcome, WorkbenchError):
                results[position] = outcome
                continue
            results[position] = list(map(self._noted, outcome.comparisons))
            if outcome.is_sound:
                for trial, comparison in zip(groups[position], outcome.comparisons, strict=True):
                    self._keep_verdict(trial, comparison)
        return [results[position] for position in range(len(groups))]

    def stored(self, trials: Sequence[Trial]) -> list[dict[str, Comparison]]:
        """For each trial, its stored result on every device that has run it. Nothing is measured."""
        store, checked = Store(), [self._checked(trial, fresh=True) for trial in trials]
        return [
            {name: _named(found, trial) for name, found in store.on_every_device(self._name(trial)).items()}
            for trial in checked
        ]

    def _checked(self, trial: Trial, fresh: bool) -> CheckedTrial:
        model, dims = trial.model, dict[str, int]()
        if trial.dims:
            if model not in self._makers:
                self._makers = {model: InputMaker(model)}
            dims = self._makers[model].dimensions.check(trial.dims)
        after = trial.after or tuple(flatten(trial.passes))
        if isinstance(after, tuple) and any(type(one) not in BUILT_IN for one in after):
            after = self.rewritten(model, after)  # its text does not say what the user's own pass does
        arguments = trial.arguments(dims=dims, inputs=None, provider_options=None)  # it may go to a cluster
        checked = CheckedTrial(before=model, after=after, arrays=self._read_inputs(trial), **arguments)
        verified = self._verified.get(_verdict_key(checked))
        return replace(checked, verified=None if verified and fresh and verified.stored else verified)

    def _read_inputs(self, trial: Trial) -> Inputs | None:
        if (given := trial.inputs) is None:
            return None
        key = trial.model, given if isinstance(given, str | os.PathLike) else id(given)
        if key not in self._inputs:
            arrays = user_inputs.read(given, trial.model.ir)
            self._inputs[key] = (
                given,
                Inputs(arrays, digests.of_arrays(arrays)),
            )  # kept, so that its id is too
        return self._inputs[key][1]

    def _name(self, trial: CheckedTrial) -> str:
        """In the store: all that decides the result, but for the device."""
        after = trial.after
        return digests.of_json(
            digests.of_model(trial.before),
            trial.passes,
            isinstance(after, Model)
            and (digests.of_model(after), vars(default_tolerance(trial.before, after))),
            trial.dims,
            trial.arrays and trial.arrays.digest,
            [None if number is None else float(number) for number in (trial.tolerance, trial.seconds)],
            [trial.verify or bool(trial.verified), vars(trial.modes)],
            {key: value for key, value in self._options if key != "device_id"},
        )

    def _take_stored(
        self, waiting: dict[int, CheckedTrial], device: Device, progress: Progress
    ) -> Iterator[tuple[int, Comparison]]:
        for position, trial in list(waiting.items()):
            progress.raise_if_cancelled()
            if self._store and (found := self._store.find(self._name(trial), device)):
                del waiting[position]
                if trial.verify:
                    self._verified.setdefault(_verdict_key(trial), found)
                yield position, _named(found, trial)

    def _measure(
        self, waiting: Mapping[int, CheckedTrial], device: Device, strict: bool, progress: Progress
    ) -> Iterator[tuple[int, Comparison]]:
        positions, checked = list(waiting), list(waiting.values())
        with contextlib.closing(self._executor.run([[trial] for trial in checked], progress)) as outcomes:
            for index, outcome in outcomes:
                trial = checked[index]
                if isinstance(outcome, GroupResult):
                    (comparison,) = outcome.comparisons
                    result = self._keep(trial, device, comparison) if outcome.is_sound else comparison
                elif strict:
                    raise outcome
                else:
                    self.refusals.append(outcome)
                    result = trial.unmeasured(device.environment, str(outcome))
                yield positions[index], self._noted(result)

    def _keep_verdict(self, trial: CheckedTrial, comparison: Comparison) -> None:
        if trial.verify and not trial.verified:
            self._verified[_verdict_key(trial)] = comparison

    def _keep(self, trial: CheckedTrial, device: Device, comparison: Comparison) -> Comparison:
        self._keep_verdict(trial, comparison)
        try:
            if self._store:
                self._store.add(self._name(trial), device, comparison)
        except WorkbenchError as error:
            return replace(comparison, notes=(*comparison.notes, f"The result is not in the store. {error}"))
        return comparison

    def _noted(self, comparison: Comparison) -> Comparison:
        return replace(comparison, notes=(*comparison.notes, *self._executor.notes))


def _verdict_key(trial: CheckedTrial) -> object:
    after = trial.after if isinstance(trial.after, Model) else recipe_key(trial.after)
    return trial.before, after, frozenset(trial.dims.items()), trial.arrays, trial.tolerance


def _named(stored: Comparison, trial: CheckedTrial) -> Comparison:
    """The same content may have been measured under another name."""
    return replace(stored, model=trial.before.name)
