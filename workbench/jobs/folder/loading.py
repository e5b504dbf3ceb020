"""A whole model from whatever the user named."""

import dataclasses
import os

from workbench import model_folder
from workbench.errors import WorkbenchError
from workbench.jobs.prompts import companion
from workbench.model import Model, ModelSource
from workbench.pipeline import Pipeline


def whole_is_named(source: ModelSource) -> bool:
    if isinstance(source, str | os.PathLike):
        return model_folder.is_named(os.fspath(source))
    return isinstance(source, Pipeline)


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
