"""A whole model from whatever the user named."""

import dataclasses
import os

from workbench import model_folder
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.jobs.prompts import companion
from workbench.model import Model, ModelSource
from workbench.pipeline import Pipeline, is_whole_at, names_a_graph


def whole_is_named(source: ModelSource) -> bool:
    if isinstance(source, str | os.PathLike):
        return model_folder.is_named(os.fspath(source))
    return isinstance(source, Pipeline)


def goes_to_a_folder(model: Model, output: PathLike) -> bool:
    """A whole model does, unless it has one graph and the output names one."""
    if isinstance(model, Pipeline) and names_a_graph(output) and len(model.folder.graphs) > 1:
        raise WorkbenchError(
            f"{model.name} has several graphs. Name a folder as the output, or one graph as the model."
        )
    return is_whole_at(model, output)


def whole(model: Model) -> Pipeline:
    """A single graph is taken with the tokenizer and the configs that came with it."""
    if isinstance(model, Pipeline):
        return model
    found = [path for name in model_folder.COMPANIONS if (path := companion(model, name))]
    if not (model.origin.path and found):
        raise WorkbenchError(f"{model.name} has no config.json beside it. Name the whole model's folder.")
    root = min((path.parent for path in found), key=lambda folder: len(folder.parts))
    graph, *companions = (path.relative_to(root).as_posix() for path in (model.origin.path, *found))
    folder = model_folder.ModelFolder(root, (graph,), tuple(companions))
    return Pipeline(
        model.ir, dataclasses.replace(model.origin, folder=folder), model.parent, *model.steps[-1:]
    )
