"""`optimize` for a whole model: each graph is rewritten and verified, and the folder is written at once."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import PathLike, user_path
from workbench.jobs import optimize as one_graph
from workbench.jobs.check import check
from workbench.jobs.destinations import open_sizes
from workbench.jobs.folder.extending import extends
from workbench.jobs.folder.loading import goes_to_a_folder, whole, whole_is_named
from workbench.jobs.folder.result import FolderOptimization
from workbench.jobs.folder.runtimes import RUNTIMES, Runtime, left_out
from workbench.jobs.folder.trying import Outcome, try_in
from workbench.jobs.parts import parts
from workbench.jobs.parts.separating import separated
from workbench.measure.results import Comparison
from workbench.model import Model, ModelSource, load
from workbench.model_folder import SUMMARY
from workbench.passes import AddMask, StaticCache
from workbench.passes.base import Pass
from workbench.pipeline import Pipeline, names_a_graph
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten


class _NotVerified(Exception):
    """Leaves the draft of the folder without moving it in."""


@extends(one_graph.optimize)
def optimize(
    model: ModelSource,
    output: PathLike,
    passes: str | Pass | Recipe | Sequence[str | Pass | Recipe] | None = None,
    **options: Any,
) -> one_graph.Optimization:
    """If the model is a folder or a hub repository, all its graphs are rewritten, and `output` is a folder.

    If `target` is "genai" or "optimum", `output` is a folder that this runtime loads.
    """
    runtime = RUNTIMES.get(str(options.get("target")).strip().lower())
    progress = options.get("progress") or Progress()
    if runtime and names_a_graph(output):
        raise WorkbenchError(f"{runtime.title} loads a folder. Name one as the output, in place of {output}.")
    if not (runtime or whole_is_named(model)):
        return one_graph.optimize(model, output, passes, **options)
    pipeline = whole(load(model, progress=progress.part(0, 0.2)))
    if goes_to_a_folder(pipeline, output):
        usual = "default" if runtime or options.get("target") is None else []
        chosen = flatten(usual if passes is None else passes)
        options |= {"progress": progress.part(0.2, 1), **({"target": None} if runtime else {})}
        return _optimize_folder(pipeline, output, list(chosen), runtime, options)
    return one_graph.optimize(pipeline, output, passes, **options)


def save_whole(
    model: Model, output: PathLike, run: Comparison | None, others: Mapping[str, Comparison]
) -> Path:
    """Write the folder of a model that is rewritten already, with what verified its main and other graphs."""
    tuned = whole(model)
    runs = {tuned.folder.graphs[0]: run, **others}

    def save_graphs(draft: Path) -> dict[str, one_graph.Optimization]:
        return {
            name: one_graph.Optimization(graph, runs.get(name), Model.save(graph, draft / name))
            for name, graph in tuned.graphs.items()
        }

    _write(tuned, output, tuned.recipe, save_graphs, _left_behind(tuned), None, False, Progress())
    return user_path(output)


def _optimize_folder(
    pipeline: Pipeline,
    output: PathLike,
    chosen: list[Pass],
    runtime: Runtime | None,
    options: dict[str, Any],
) -> FolderOptimization:
    progress, notes, recipe = options["progress"], _left_behind(pipeline), pipeline.recipe.passes
    if runtime:
        pipeline = runtime.arranged(pipeline)
        if obstacle := runtime.obstacle(pipeline):
            raise WorkbenchError(f"{runtime.title} cannot load {pipeline.name}. {obstacle}")
        notes += [f"{one.name} is left out: {why}" for one in chosen if (why := left_out(one, runtime))]
        chosen = [one for one in chosen if not left_out(one, runtime)]
    needs = {StaticCache} if pipeline.interface.cache.mask else {AddMask, StaticCache}
    if needs <= set(map(type, chosen)) and (apart := separated(pipeline, progress)):
        notes.append("For the static cache, the merged decoder's first step moved into the encoder.")
        pipeline = apart
    each = options | {"progress": progress.part(0, 0.8)}
    result = _write(
        pipeline,
        output,
        Recipe([*recipe, *chosen]),
        lambda draft: _optimize_graphs(pipeline, draft, chosen, bool(runtime), each),
        notes,
        runtime,
        options.get("verify", True),
        progress.part(0.8, 1),
    )
    for name, graph in result.graphs.items():
        if graph.saved and graph.check and graph.check.command:  # which must name the file in its new place
            sizes = open_sizes(graph.model, options.get("dims") or {})
            found = check(graph.saved, graph.check.target, dims=sizes, mend=False)
            result = dataclasses.replace(
                result, graphs={**result.graphs, name: dataclasses.replace(graph, check=found)}
            )
    return dataclasses.replace(result, check=next(iter(result.graphs.values())).check)


def _left_behind(pipeline: Pipeline) -> list[str]:
    variants = ", ".join(pipeline.folder.variants)
    return [f"Other precisions of the same graphs are left out: {variants}."] if variants else []


def _write(
    pipeline: Pipeline,
    output: PathLike,
    recipe: Recipe,
    write_graphs: Callable[[Path], dict[str, one_graph.Optimization]],
    notes: list[str],
    runtime: Runtime | None,
    verify: bool,
    progress: Progress,
) -> FolderOptimization:
    result = None
    try:
        with pipeline.writing(output, recipe, flat=bool(runtime)) as draft:
            result = FolderOptimization.of(graphs := write_graphs(draft), notes)
            if not all(one.saved for one in graphs.values()):
                raise _NotVerified
            outcomes = _for_runtimes(draft, runtime, verify, progress)
            result = dataclasses.replace(result, runtimes=outcomes)
            if any(outcome.verdict == "fail" for outcome in outcomes):
                raise _NotVerified
            result = result.saved_to(user_path(output))
            (draft / SUMMARY).write_text(result.summary(), encoding="utf-8")
    except _NotVerified:
        assert result
        return result.saved_to(None)
    return result


def _optimize_graphs(
    pipeline: Pipeline, draft: Path, chosen: list[Pass], flat: bool, options: dict[str, Any]
) -> dict[str, one_graph.Optimization]:
    """It stops at the first graph that fails."""
    results, by_name = {}, {}
    for part in parts([pipeline], options):
        (graph,), file = part.models, pipeline.place_of(part.name, flat)
        shares = (pipeline.share_of(one, part.name) for one in chosen if part.name not in one.skip)
        passes = chosen if graph is pipeline else list(shares)  # a task is scored on the whole model
        results[file] = by_name[part.name] = one_graph.optimize(graph, draft / file, passes, **part.settings)
        if not results[file].saved:
            return results
        if graph is pipeline:  # which has named every graph's calibration
            chosen = list(results[file].model.recipe.passes[len(pipeline.steps) :][: len(chosen)])
    return results | {next(iter(results)): _with_the_others(by_name)}


def _with_the_others(results: Mapping[str, one_graph.Optimization]) -> one_graph.Optimization:
    """The main graph's result, with the other graphs as they were saved: each may have had its own mends."""
    (_, main), *others = results.items()
    runs = {name: one.verification for name, one in others if one.verification}
    return dataclasses.replace(
        main,
        model=whole(main.model).beside({name: one.model for name, one in others}),
        verification=main.verification and dataclasses.replace(main.verification, other_graphs=runs),
    )


def _for_runtimes(
    draft: Path, asked: Runtime | None, verify: bool, progress: Progress
) -> tuple[Outcome, ...]:
    """Write the configs of the runtime that was asked for, try the folder there, and speak of the others."""
    written, outcomes = whole(load(draft)), []
    for runtime in RUNTIMES.values():
        obstacle = runtime.obstacle(written)
        runtime.configure(written, wanted=runtime is asked, fits=obstacle is None)
        if obstacle := obstacle or runtime.missing(draft):
            outcomes.append(Outcome(runtime.name, "fail" if runtime is asked else "no", obstacle))
        elif runtime is asked and verify:
            outcomes.append(try_in(runtime, written, progress))
        else:
            outcomes.append(Outcome(runtime.name, "untried", "It was not tried."))
    return tuple(outcomes)
