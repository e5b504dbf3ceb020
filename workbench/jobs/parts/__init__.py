"""A job on a whole model is that job on each of its graphs. This says what each graph gets."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.interface import Kind, Role
from workbench.jobs.parts import merging
from workbench.jobs.parts.separating import separated
from workbench.measure.inputs import open_dimensions
from workbench.model import Model
from workbench.pipeline import Pipeline
from workbench.progress import Progress

R = TypeVar("R")
_ABOUT_THE_MAIN_GRAPH = ("inputs", "data", "max_drop", "task", "tokenizer", "limit", "watcher")


@dataclass(frozen=True)
class GraphPart:
    name: str  # the graph's file; empty for a model that is only a graph
    models: tuple[Model, ...]  # this graph of each model
    settings: dict[str, Any]  # the job's keyword arguments, as they apply to it


def parts(models: Sequence[Model], settings: Mapping[str, Any]) -> list[GraphPart]:
    """The main graph first. Unless all the models are whole, it is the only part."""
    wholes = [model for model in models if isinstance(model, Pipeline)]
    if len(wholes) < len(models):
        return [GraphPart("", tuple(models), dict(settings))]
    first, progress = wholes[0], settings.get("progress") or Progress()
    names, found = first.folder.graphs, []
    for index, name in enumerate(names):
        own = {key: value for key, value in settings.items() if not (index and key in _ABOUT_THE_MAIN_GRAPH)}
        graphs = tuple(_graph(whole, name) if index else whole for whole in wholes)
        if dims := own.get("dims"):
            own["dims"] = first.sizes_for(name, dims)
        if index and isinstance(given := own.get("dims") or {}, Mapping):
            own["dims"] = {**_usual_length(wholes[-1], name, graphs[-1]), **given}
        if shapes := own.get("shapes"):
            own["shapes"] = [first.sizes_for(name, sizes) for sizes in shapes]
        own["progress"] = progress.part(
            index / len(names), (index + 1) / len(names), f"{name}: " * bool(index)
        )
        found.append(GraphPart(name, graphs, own))
    return found


def on_each_graph(job: Callable[..., R], models: Sequence[Model], **settings: Any) -> R:
    """The main graph's result, with those of the others in its `other_graphs`."""
    models, notes = _divided_alike(models, settings.get("progress") or Progress())
    main, *others = parts(models, settings)
    result: Any = job(*main.models, **main.settings)
    by_name = {part.name: job(*part.models, **part.settings) for part in others}
    notes += () if others else main_graph_alone(*models)
    whole: R = replace(result, other_graphs=by_name, notes=(*result.notes, *notes))
    return whole


def main_graph_alone(*models: Model) -> tuple[str, ...]:
    """The note of a job that looks only at the main graph, where there are others."""
    folders = (model.folder for model in models if isinstance(model, Pipeline))
    if (folder := next((one for one in folders if one.graphs[1:]), None)) is None:
        return ()
    main, *others = folder.graphs
    return (
        f"This covers only the main graph, {main}, and leaves out {', '.join(others)}. "
        f"To look at another graph, name its file, such as {folder.root / others[0]}.",
    )


def _usual_length(whole: Pipeline, name: str, graph: Model) -> dict[str, int]:
    """An encoder whose length is open runs at the one at which its decoder is measured."""
    if graph is not whole.encoder or name not in whole.graphs:
        return {}
    kinds, still_open = whole.interface.dimensions.kinds, graph.interface.dimensions.kinds
    usual = {label: size for label, size in open_dimensions(whole).items() if kinds[label] is Kind.ENCODED}
    return {label: size for label, size in whole.sizes_for(name, usual).items() if label in still_open}


def _graph(whole: Pipeline, name: str) -> Model:
    """A folder for a runtime has its graphs at the top, where the original may have had a subfolder."""
    alike = (one for one in whole.graphs if posixpath.basename(one) == posixpath.basename(name))
    if (found := name if name in whole.graphs else next(alike, None)) is None:
        raise WorkbenchError(f"The models cannot be compared: only the first has the graph {name}.")
    return whole.graphs[found]


def _divided_alike(models: Sequence[Model], progress: Progress) -> tuple[Sequence[Model], list[str]]:
    """Either graph of a pair may project the encoder's result. The first model follows the second."""
    before, after = models[0], models[-1]
    if not (isinstance(before, Pipeline) and isinstance(after, Pipeline)):
        return models, []
    was_merged, is_merged = (
        any(i.role is Role.USE_CACHE for i in one.interface.inputs) for one in (before, after)
    )
    if was_merged and not is_merged and (apart := separated(before, progress.part(0, 0))):
        return (apart, after), ["The first model's first step was moved into its encoder, as in the second."]
    if is_merged and not was_merged and merging.can_merge(before):
        return (merging.merged(before), after), ["The first model's decoder was merged, as the second's is."]
    return models, []
