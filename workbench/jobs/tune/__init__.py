"""Search for the fastest recipe inside an accuracy budget and a time budget."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError, check_amount
from workbench.files import PathLike, output_path, protecting_inputs
from workbench.graph.summary import summarize
from workbench.jobs.calibrate.examples import completed
from workbench.jobs.tasks.judge import DEFAULT_MAX_DROP, Judge, UserData
from workbench.jobs.tasks.own import Metric
from workbench.jobs.tasks.own_text import writes_text
from workbench.jobs.tasks.subject import Ports
from workbench.jobs.tasks.task import Samples
from workbench.jobs.tasks.verdict import check_max_drop
from workbench.jobs.trials import Measurer, TrialRequest
from workbench.jobs.tune.budget import Budget
from workbench.jobs.tune.conclusion import conclude, front
from workbench.jobs.tune.goal import Goal
from workbench.jobs.tune.result import Tuning
from workbench.jobs.tune.runner import SearchRunner
from workbench.jobs.tune.search import Search
from workbench.jobs.tune.space import Space
from workbench.measure.scores import NO_LIMIT
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model, ModelSource, load
from workbench.passes.base import Pass
from workbench.progress import Progress

__all__ = ["Tuning", "tune"]

SAVED_BYTES_PER_SECOND = 200e6


@protecting_inputs()
def tune(
    model: ModelSource,
    output: PathLike | None = None,
    *,
    tolerance: float | None = None,
    time_budget: float | None = None,
    shapes: Sequence[Mapping[str, int]] = (),
    passes: str | Pass | Sequence[str | Pass] = (),
    without: str | Collection[str] = (),
    stock: bool = False,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    data: Any = None,
    max_drop: float | None = None,
    max_size: float | None = None,
    task: str | Metric = "auto",
    tokenizer: PathLike | None = None,
    limit: int | None = None,
    progress: Progress | None = None,
    watcher: Callable[[Tuning], object] | None = None,
) -> Tuning:
    """The result is verified, and saved to `output` if that is given.

    The accuracy budget is `max_drop` of the task's score on `data`, or the relative L2 error that any output
    may have, `tolerance`. A decoder needs no data. `max_size` is the file's, in MB: with no accuracy budget,
    the most accurate recipe of that size wins. With none of these, nothing lossy is tried.
    `time_budget` is in seconds, and by default grows with the model.
    `shapes` are the sizes that matter, each on top of `dims`.
    `passes` are tried as they are written, with values between slashes; those named in `without` are not.
    `stock` tunes for ONNX Runtime without the fused kernel. `watcher` is shown the result so far.
    The other arguments are `evaluate`'s and `compare`'s.
    """
    check_time_budget(time_budget)
    budget, progress = Budget(time_budget or math.inf), progress or Progress()
    settings = TrialRequest(
        provider=provider,
        provider_options=provider_options,
        scheduler=scheduler,
        dims=dims,
        inputs=inputs,
        tolerance=tolerance,
        fresh=fresh,
    )
    check_amount("size", max_size, may_be_zero=False)
    is_lossy = bool(tolerance or max_size) or data is not None or max_drop is not None
    space, sizes = Space(passes, without, is_lossy), _sizes(dims, shapes)
    progress.report("Loading")
    original = load(model)
    if output is not None:
        output_path(output)
    allowed = time_budget or default_time_budget(original) * math.sqrt(len(sizes))
    saving = summarize(original.ir).weight_bytes / SAVED_BYTES_PER_SECOND * (output is not None)
    budget.seconds = max(allowed - 0.3 - saving, 0.8 * allowed)
    user = None if data is None else UserData(data, task, tokenizer, limit=limit, is_for_a_recipe=True)
    goal = _goal(original, settings, user, max_drop, max_size)
    if (
        goal.samples
        and not (goal.writes_text or original.interface.has_encoder)
        and inputs is None
        and sizes == [{}]
    ):
        settings = replace(settings, inputs=_usual_example(original, goal.samples))
    with Measurer(settings) as measurer, goal.judge or contextlib.nullcontext():
        runner = SearchRunner(measurer, settings, original, space, sizes, stock, budget, progress, goal)
        tuning = run_search(runner, watcher)
    if output is not None and tuning.verified:
        progress.report("Saving", 1.0)
        with naming_the_recipe(tuning):
            tuning = replace(tuning, saved=tuning.model.save(output))
    return replace(tuning, seconds=budget.spent, time_budget=allowed)


def check_time_budget(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise WorkbenchError(f"The time budget must be more than 0 seconds, not {seconds}.")


def in_bytes(megabytes: float | None) -> int | None:
    return None if megabytes is None else math.ceil(megabytes * 1e6)


@contextlib.contextmanager
def naming_the_recipe(tuning: Tuning) -> Iterator[None]:
    """The search must not be lost with the file."""
    try:
        yield
    except WorkbenchError as error:
        found = " ".join(map(str, tuning.recipe.passes)) or "empty"
        raise WorkbenchError(f"{error} The best recipe is {found}") from error


def run_search(runner: SearchRunner, watcher: Callable[[Tuning], object] | None = None) -> Tuning:
    search = Search(runner)
    if watcher:
        runner.changed = lambda: watcher(conclude(search, runner, finished=False))
    search.run()
    winner = search.ranking.winner
    if winner.passes:
        search.explain(winner)
    with search.stage("Checking the front"):
        while unchecked := [
            entry for entry in front(search.ranking, runner, hoping=True) if not entry.accuracy
        ]:
            runner.admits(unchecked[0])
    return conclude(search, runner)


def _goal(
    model: Model, request: TrialRequest, user: UserData | None, max_drop: float | None, max_size: float | None
) -> Goal:
    check_max_drop(max_drop, model, has_data=user is not None)
    max_bytes = in_bytes(max_size)
    if not user and max_drop is None and max_size is None:
        return Goal(request.tolerance)
    if max_drop is None:
        max_drop = DEFAULT_MAX_DROP if user and max_size is None else NO_LIMIT
    # The task is scored on this machine, also where a cluster does the timing.
    place = ("auto", None) if request.scheduler else (request.provider, request.provider_options)
    is_writer, samples, judge = writes_text(Ports(model)), None, None
    if user:
        samples = None if callable(user.task) else user.samples(model, hold_out=True)
        judge = user.judge(model, model, max_drop, *place, hold_out=True)
    elif is_writer:
        judge = Judge.on_own_text(model, model, max_drop, *place)
    return Goal(request.tolerance, judge, max_bytes, samples, is_writer)


def _usual_example(model: Model, samples: Samples) -> dict[str, Any]:
    """The one of median size, at which the recipes are timed."""
    by_size = sorted(samples.inputs, key=lambda inputs: sum(array.size for array in inputs.values()))
    return completed(Ports(model), [by_size[len(by_size) // 2]])[0]


def default_time_budget(model: Model) -> float:
    """Each trial rewrites the graph and loads the weights."""
    summary = summarize(model.ir)
    return round(40 + summary.weight_bytes / 2e6 + summary.nodes / 50)


def _sizes(dims: Mapping[str, int] | None, shapes: Sequence[Mapping[str, int]]) -> list[dict[str, int]]:
    if not all(isinstance(sizes, Mapping) for sizes in (dims or {}, *shapes)):
        raise WorkbenchError(
            "dims gives sizes by name, and shapes is a list of such: [{'batch_size': 8}, ...]."
        )
    merged = [{**(dims or {}), **shape} for shape in shapes or [{}]]
    return [sizes for position, sizes in enumerate(merged) if sizes not in merged[:position]]
