"""`tune` for a whole model: a search for each graph, and one recipe that holds all their winners."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError, check_amount
from workbench.files import PathLike, protecting_inputs
from workbench.graph.writing import weight_bytes
from workbench.jobs import tune as one_graph
from workbench.jobs.folder import save_whole
from workbench.jobs.folder.extending import extends
from workbench.jobs.folder.loading import goes_to_a_folder, whole, whole_is_named
from workbench.jobs.parts import parts
from workbench.jobs.tune import Tuning
from workbench.measure.results import Comparison
from workbench.model import ModelSource, load
from workbench.passes.base import Pass
from workbench.pipeline import Pipeline
from workbench.progress import Progress
from workbench.recipes import expand_sweep

_MAIN_SHARE = 2 / 3  # of a time budget, since a decoder runs for every token


@extends(one_graph.tune)
@protecting_inputs()
def tune(model: ModelSource, output: PathLike | None = None, **options: Any) -> Tuning:
    """A folder or a hub repository is taken whole, and `output` is then a folder.

    Each of its graphs has a search of its own, and they share `time_budget` and `max_size`.
    """
    if not whole_is_named(model):
        return one_graph.tune(model, output, **options)
    progress = options.get("progress") or Progress()
    pipeline = whole(load(model, progress=progress.part(0, 0)))
    if output is not None:
        if not goes_to_a_folder(pipeline, output):
            return one_graph.tune(pipeline, output, **options)
        pipeline.check_target(output)
    tuning = _joined(pipeline, dict(_searches(pipeline, options)), options.get("max_size"))
    if output is not None and tuning.verified:
        progress.report("Saving", 1.0)
        run, others = next(iter(tuning.comparisons), None), _runs_of_others(tuning)
        with one_graph.naming_the_recipe(tuning):
            tuning = replace(tuning, saved=save_whole(tuning.model, output, run, others))
    return tuning


def _searches(pipeline: Pipeline, options: Mapping[str, Any]) -> Iterator[tuple[str, Tuning]]:
    """A task judges the whole model, one graph's recipe at a time. So there, the others stay exact."""
    main, *others = parts([pipeline], options)
    if not others:
        yield main.name, one_graph.tune(pipeline, **options)
        return
    seconds, megabytes = options.get("time_budget"), options.get("max_size")
    one_graph.check_time_budget(seconds)
    check_amount("size", megabytes, may_be_zero=False)
    has_task = options.get("data") is not None or options.get("max_drop") is not None
    sizes = {name: weight_bytes(graph.ir) / 1e6 for name, graph in pipeline.graphs.items()}
    for part in (main, *others):
        own, is_exact = dict(part.settings), has_task and part is not main
        own["passes"] = _passes_for(pipeline, part.name, own.get("passes") or (), is_exact)
        if seconds:
            own["time_budget"] = seconds * (_MAIN_SHARE if part is main else (1 - _MAIN_SHARE) / len(others))
        if is_exact:
            own |= {"tolerance": None, "max_size": None}
        elif megabytes:
            own["max_size"] = _room(part.name, megabytes, sizes, has_task)
        found = one_graph.tune(pipeline.alone() if part is main else part.models[0], **own)
        if is_exact:
            found = replace(found, notes=(*found.notes, "The task judges only the main graph's recipes."))
        megabytes = megabytes and megabytes - found.best.file_bytes / 1e6
        del sizes[part.name]
        yield part.name, found
        if part is main and not found.verified:
            return


def _room(name: str, megabytes: float, sizes: Mapping[str, float], others_stay: bool) -> float:
    """One graph's part of the room that is left for the graphs in `sizes`."""
    total = sum(sizes.values())
    room = (
        megabytes - (total - sizes[name])
        if others_stay
        else megabytes * (sizes[name] / total if total else 1)
    )
    if room <= 0:
        raise WorkbenchError(
            f"{megabytes:g} MB leave no room for {name}: the other graphs have {total - sizes[name]:.3g} MB, "
            "and they stay exact where a task judges. Allow more, or tune by size alone."
        )
    return room


def _passes_for(
    pipeline: Pipeline, name: str, given: str | Pass | Sequence[str | Pass], is_exact: bool
) -> list[Pass]:
    texts = [given] if isinstance(given, str | Pass) else given
    variants = (one for text in texts for combination in expand_sweep(text) for one in combination)
    own = (one for one in variants if name not in one.skip and not (is_exact and one.may_lose_accuracy()))
    return [pipeline.share_of(one, name) for one in own]


def _joined(pipeline: Pipeline, searches: dict[str, Tuning], max_size: float | None) -> Tuning:
    (_, main), *others = searches.items()
    if len(pipeline.folder.graphs) == 1:
        return main
    tuning = replace(
        main,
        other_graphs=dict(others),
        seconds=sum(one.seconds for one in searches.values()),
        time_budget=sum(one.time_budget for one in searches.values()),
        max_bytes=one_graph.in_bytes(max_size) if others else main.max_bytes,
    )
    tuned = pipeline.apply(tuning.recipe)
    passes, beside = tuned.passes_since(pipeline), _runs_of_others(tuning)
    runs = (replace(run, passes=passes, other_graphs=beside) for run in main.comparisons)
    return replace(tuning, model=tuned, comparisons=tuple(runs))


def _runs_of_others(tuning: Tuning) -> dict[str, Comparison]:
    return {name: one.comparisons[0] for name, one in tuning.other_graphs.items() if one.comparisons}
