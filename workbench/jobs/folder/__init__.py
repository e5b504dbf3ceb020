"""`optimize` for a whole model: each graph is rewritten and verified, and the folder is written at once."""

import dataclasses
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import PathLike, user_path
from workbench.jobs import optimize as one_graph
from workbench.jobs.check import check
from workbench.jobs.destinations import open_sizes
from workbench.jobs.folder.loading import whole, whole_is_named
from workbench.jobs.folder.result import FolderOptimization
from workbench.jobs.folder.runtimes import RUNTIMES, Runtime, left_out
from workbench.jobs.folder.separating import separated
from workbench.jobs.folder.trying import Outcome, try_in
from workbench.model import ModelSource, load
from workbench.model_folder import SUMMARY
from workbench.passes import AddMask, StaticCache
from workbench.passes.base import Pass
from workbench.pipeline import Pipeline, names_a_graph
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten

_ABOUT_THE_MAIN_GRAPH = ("inputs", "data", "max_drop", "task", "tokenizer", "limit")


class _NotVerified(Exception):
    """Leaves the draft of the folder without moving it in."""


def optimize(
    model: ModelSource,
    output: PathLike,
    passes: str | Pass | Recipe | Sequence[str | Pass | Recipe] | None = None,
    **options: Any,
) -> one_graph.Optimization:
    """Apply passes, verify the result, and save it to `output` if it passes.

    Without `passes`, the preset "default" is applied. Passes that need a calibration get one. With `data`,
    the result is scored as by `evaluate`, on the examples that were not used for calibration. Without data or
    a `tolerance`, a lossy decoder is scored on text that the original writes.

    If `target` is a compiler, such as "cann", no preset is applied. The result gets the exact fixes that
    `check` offers, and is saved only if it then passes that check. If `target` is "genai" or "optimum",
    `output` is a folder that this runtime loads.

    If the model is a folder or a hub repository, all its graphs are rewritten, and `output` is a folder. The
    other arguments are those of `evaluate` and `compare`.
    """
    inspect.signature(one_graph.optimize).bind(model, output, passes, **options)
    runtime = RUNTIMES.get(str(options.get("target")).strip().lower())
    progress = options.get("progress") or Progress()
    if runtime and names_a_graph(output):
        raise WorkbenchError(f"{runtime.title} loads a folder. Name one as the output, in place of {output}.")
    if not (runtime or whole_is_named(model)):
        return one_graph.optimize(model, output, passes, **options)
    pipeline = whole(load(model, progress=progress.part(0, 0.2)))
    if not names_a_graph(output):
        usual = "default" if runtime or options.get("target") is None else []
        chosen = flatten(usual if passes is None else passes)
        options |= {"progress": progress.part(0.2, 1), **({"target": None} if runtime else {})}
        return _optimize_folder(pipeline, output, list(chosen), runtime, options)
    if len(pipeline.folder.graphs) > 1:
        raise WorkbenchError(
            f"{pipeline.name} has several graphs. Name a folder as the output, or one graph as the model."
        )
    return one_graph.optimize(pipeline, output, passes, **options)


optimize.__doc__ = f"{inspect.getdoc(one_graph.optimize)}\n\n{inspect.getdoc(optimize)}"
vars(optimize)["__signature__"] = inspect.signature(one_graph.optimize)


def save_tuned(
    original: Pipeline, tuned: one_graph.Optimization, output: PathLike, progress: Progress, **options: Any
) -> Path:
    """Write a folder around a main graph that is verified already. The others get its exact passes."""
    exact = [step.applied for step in tuned.model.steps[len(original.steps) :] if not step.lossy]
    result = _optimize_folder(original, output, exact, None, {**options, "progress": progress}, tuned)
    if result.saved is None:
        raise WorkbenchError(
            f"Nothing was saved: {list(result.graphs)[-1]} does not verify with these passes."
        )
    return result.saved


def _optimize_folder(
    pipeline: Pipeline,
    output: PathLike,
    chosen: list[Pass],
    runtime: Runtime | None,
    options: dict[str, Any],
    tuned: one_graph.Optimization | None = None,
) -> FolderOptimization:
    progress, notes = options["progress"], []
    if variants := pipeline.folder.variants:
        notes.append(f"Other precisions of the same graphs are left out: {', '.join(variants)}.")
    recipe = pipeline.recipe.passes
    if runtime:
        pipeline = runtime.arranged(pipeline)
        if obstacle := runtime.obstacle(pipeline):
            raise WorkbenchError(f"{runtime.title} cannot load {pipeline.name}. {obstacle}")
        notes += [f"{one.name} is left out: {why}" for one in chosen if (why := left_out(one, runtime))]
        chosen = [one for one in chosen if not left_out(one, runtime)]
    needs = {StaticCache} if pipeline.interface.cache.mask else {AddMask, StaticCache}
    if not tuned and needs <= set(map(type, chosen)) and (apart := separated(pipeline, progress)):
        notes.append("For the static cache, the merged decoder's first step moved into the encoder.")
        pipeline = apart
    result = None
    try:
        with pipeline.writing(
            output, tuned.model.recipe if tuned else Recipe([*recipe, *chosen]), flat=bool(runtime)
        ) as draft:
            graphs = _optimize_graphs(pipeline, draft, chosen, bool(runtime), options, tuned)
            result = FolderOptimization.of(graphs, notes)
            if not all(one.saved for one in graphs.values()):
                raise _NotVerified
            outcomes = _for_runtimes(draft, runtime, options.get("verify", True), progress.part(0.8, 1))
            result = dataclasses.replace(result, runtimes=outcomes)
            if any(outcome.verdict == "fail" for outcome in outcomes):
                raise _NotVerified
            result = result.saved_to(user_path(output))
            (draft / SUMMARY).write_text(result.summary(), encoding="utf-8")
    except _NotVerified:
        assert result
        return result.saved_to(None)
    for name, graph in result.graphs.items():
        if graph.saved and graph.check and graph.check.command:  # which must name the file in its new place
            sizes = open_sizes(graph.model, options.get("dims") or {})
            found = check(graph.saved, graph.check.target, dims=sizes, mend=False)
            result = dataclasses.replace(
                result, graphs={**result.graphs, name: dataclasses.replace(graph, check=found)}
            )
    return dataclasses.replace(result, check=next(iter(result.graphs.values())).check)


def _optimize_graphs(
    pipeline: Pipeline,
    draft: Path,
    chosen: list[Pass],
    flat: bool,
    options: dict[str, Any],
    tuned: one_graph.Optimization | None,
) -> dict[str, one_graph.Optimization]:
    """It stops at the first graph that fails."""
    results, count = {}, len(pipeline.graphs)
    dims = options.get("dims") or {}
    known = {label for graph in pipeline.graphs.values() for label in graph.interface.dimensions.kinds}
    for index, (name, graph) in enumerate(pipeline.graphs.items()):
        own = {key: value for key, value in options.items() if not (index and key in _ABOUT_THE_MAIN_GRAPH)}
        others = known - graph.interface.dimensions.kinds.keys()
        own["dims"] = {label: size for label, size in dims.items() if label not in others}
        own["progress"] = options["progress"].part(
            0.8 * index / count, 0.8 * (index + 1) / count, f"{name}: "
        )
        file = pipeline.place_of(name, flat)
        if tuned and not index:
            results[file] = dataclasses.replace(tuned, saved=tuned.model.save(draft / file))
            continue
        results[file] = one_graph.optimize(
            graph, draft / file, [pipeline.share_of(p, name) for p in chosen], **own
        )
        if not results[file].saved:
            break
    return results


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
