"""Measure many models at many batch sizes, and say which have got slower or wrong."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, check_amount
from workbench.files import PathLike
from workbench.interface import Kind
from workbench.jobs.parts import main_graph_alone
from workbench.jobs.suite.file import Test, read_suite
from workbench.jobs.suite.judging import against_baseline, measured_row
from workbench.jobs.trials import Measurer, Trial, TrialRequest
from workbench.measure.inputs import InputMaker
from workbench.measure.rates import THRESHOLD, Suite, SuiteRow
from workbench.measure.results import Comparison
from workbench.model import Model, load
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten

DEFAULT_SECONDS = 1.0
LOOKS = (1, 3, 9)  # how long a row is timed, each time that it is
ALARMING = 0.15  # a loss that is worth a third look where the noise hides it


def suite(
    file: PathLike,
    baseline: PathLike | Suite | None = None,
    *,
    provider: str = "auto",
    provider_options: Mapping[str, Any] | None = None,
    seconds: float | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Suite:
    """Run the tests of a TOML file. If a model is missing or crashes, the other rows still run.

    `baseline` is an earlier run or its JSON file. Without one, the old rate is that of the original model.
    `provider`, `provider_options` and `seconds` (to spend on timing a row) override the file's.
    """
    progress, listed = progress or Progress(), read_suite(file)
    check_amount("time to spend", seconds, may_be_zero=False)
    earlier = baseline if isinstance(baseline, Suite | None) else Suite.load(baseline)
    old_rows = {(row.name, row.batch): row for row in earlier.rows} if earlier else {}
    chosen = listed.provider if provider.lower() == "auto" else provider
    options = {**listed.provider_options, **(provider_options or {})}
    request = TrialRequest(provider=chosen, provider_options=options, scheduler=scheduler)

    def judged(row: SuiteRow) -> SuiteRow:
        return against_baseline(row, old_rows.get((row.name, row.batch))) if earlier else row

    # Here, each model gets a process of its own: nothing that it leaves on the device can touch the next.
    groups = [list(tests) for _, tests in itertools.groupby(listed.tests, lambda t: scheduler or t.model)]
    rows: list[SuiteRow] = []
    for done, tests in enumerate(groups):
        prefix = "" if scheduler else f"{tests[0].name}: "
        stage = progress.part(done / len(groups), (done + 1) / len(groups), prefix)
        with Measurer(request, remember=False) as measurer:
            rows += _measure(measurer, _entries(tests, seconds, stage), judged, stage)
    if earlier is None:
        return Suite(listed.name, tuple(rows))
    label = Path(baseline).name if isinstance(baseline, str | os.PathLike) else "an earlier run"
    return Suite(listed.name, tuple(rows), label, _baseline_notes(rows, earlier))


@dataclass(frozen=True)
class _Entry:
    """A row that is yet to be measured."""

    name: str
    trial: Trial
    batch: int | str  # its size, or the dimension that will have it

    def row(self, result: Comparison | str) -> SuiteRow:
        sizes = {**(self.trial.dims or {}), **({} if isinstance(result, str) else result.dims)}
        batch = self.batch if isinstance(self.batch, int) else sizes.get(self.batch)
        if isinstance(result, str):
            return SuiteRow(self.name, batch, "error", result)
        row = measured_row(self.name, batch, result)
        row = replace(row, reason=" ".join([row.reason, *main_graph_alone(self.trial.model)]).strip())
        return row if self.trial.passes or self.trial.after else replace(row, flag=None)  # it raced itself


def _entries(tests: Sequence[Test], seconds: float | None, progress: Progress) -> list[_Entry | SuiteRow]:
    models: dict[str, Model] = {}
    entries: list[_Entry | SuiteRow] = []
    for test in tests:
        progress.report("Loading")
        for size in test.batch_sizes:
            try:
                models |= {
                    name: load(name) for name in (test.model, test.after) if name and name not in models
                }
                entries.append(_entry(test, size, models, seconds))
            except Exception as error:
                entries.append(SuiteRow(test.name, size, "error", _cause(error)))
    return entries


def _entry(test: Test, size: int | None, models: Mapping[str, Model], seconds: float | None) -> _Entry:
    model = models[test.model]
    passes = flatten(Recipe.load(item) if isinstance(item, Path) else item for item in test.recipe)
    labels, fixed = _batch_axis(model)
    if size and not labels and size != fixed:
        raise WorkbenchError(f"The model's batch size is fixed at {fixed}.")
    for label in labels:
        if size and test.dims.get(label, size) != size:
            raise WorkbenchError(f"`dims` sets {label} to {test.dims[label]}, but the batch size is {size}.")
    dims = {**test.dims, **dict.fromkeys(labels, size)} if size else test.dims
    spent, after = seconds or test.seconds or DEFAULT_SECONDS, models.get(test.after or "")
    trial = Trial(
        model=model,
        passes=passes,
        after=after,
        dims=dims,
        inputs=test.inputs,
        tolerance=test.tolerance,
        seconds=spent,
        graphs=False,
    )
    return _Entry(test.name, trial, labels[0] if labels else fixed)


def _batch_axis(model: Model) -> tuple[list[str], int]:
    """The open dimensions that count examples. If there are none, the size that the model has fixed."""
    dimensions = InputMaker(model).dimensions
    labels = [label for label in dimensions.free_labels if Kind.BATCH in dimensions.kinds_of({label: 1})]
    first = next((item.axes[0] for item in dimensions.inputs if item.axes and len(item.axes) > 1), 1)
    return (labels, first) if isinstance(first, int) else (labels or [first], 1)


def _measure(
    measurer: Measurer,
    entries: Sequence[_Entry | SuiteRow],
    judged: Callable[[SuiteRow], SuiteRow],
    progress: Progress,
) -> list[SuiteRow]:
    """A row that looks slower is timed again, for longer: a passing load must not make or hide a flag."""
    rows = {at: judged(entry) for at, entry in enumerate(entries) if isinstance(entry, SuiteRow)}
    waiting = {at: entry for at, entry in enumerate(entries) if isinstance(entry, _Entry)}
    for look, length in enumerate(LOOKS):
        stage = progress.part(1, 1, "again, ") if look else progress
        trials = [replace(entry.trial, seconds=entry.trial.seconds * length) for entry in waiting.values()]
        for at, result in zip(waiting, _results(measurer, trials, stage), strict=True):
            rows[at] = judged(waiting[at].row(result))
        waiting = {at: entry for at, entry in waiting.items() if _is_in_doubt(rows[at], look)}
    return [rows[at] for at in sorted(rows)]


def _is_in_doubt(row: SuiteRow, look: int) -> bool:
    loss = -(row.difference or 0)
    return (loss > ALARMING and not row.flag) if look else loss > THRESHOLD


def _results(measurer: Measurer, trials: Sequence[Trial], progress: Progress) -> list[Comparison | str]:
    """Not even a fault in a pass may cost other rows. Only what hits all, like a missing GPU, is raised."""
    found: dict[int, Comparison | str] = {}
    try:
        found.update(measurer.each(trials, progress, strict=False))
    except WorkbenchError:
        raise
    except Exception as error:
        if len(trials) == 1:
            return [_cause(error)]
    return [found.get(at) or _results(measurer, [trial], progress)[0] for at, trial in enumerate(trials)]


def _cause(error: Exception) -> str:
    if isinstance(error, WorkbenchError):
        return str(error)
    last_line = str(error).strip().rpartition("\n")[2]
    return f"ONNX Workbench failed on it, with {type(error).__name__}: {last_line}"


def _baseline_notes(rows: Sequence[SuiteRow], earlier: Suite) -> tuple[str, ...]:
    places = (row.comparison.environment for row in earlier.rows if row.comparison)
    notes = [f"The baseline was measured on {place.date}, on {place}." for place in places]
    now = {(row.name, row.batch) for row in rows}
    if gone := [row.label for row in earlier.rows if not {(row.name, row.batch), (row.name, None)} & now]:
        notes.append(f"In the baseline, but not in this run: {'; '.join(gone)}.")
    return tuple(dict.fromkeys(notes))
