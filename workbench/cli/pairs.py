"""The arguments of the commands that take one model, two, or one and the passes that make the second."""

from typing import TYPE_CHECKING, Annotated

import typer

from workbench.errors import WorkbenchError
from workbench.progress import Progress

if TYPE_CHECKING:
    from workbench.model import Model
    from workbench.recipes import Recipe

After = Annotated[
    str | None, typer.Argument(help="The second model. You can also make it with --pass or --recipe.")
]
RecipeOption = Annotated[
    str | None, typer.Option(metavar="FILE_OR_PRESET", help="Passes to apply before those of --pass.")
]


def chosen_passes(recipe: str | None, passes: list[str] | None) -> "list[str | Recipe]":
    from workbench.recipes import Recipe

    return [*([Recipe.load(recipe)] if recipe else []), *(passes or [])]


def load_pair(
    before: str, after: str | None, recipe: str | None, passes: list[str] | None, progress: Progress
) -> "tuple[Model, Model | None]":
    from workbench.jobs.calibrate import calibrate
    from workbench.model import load

    chosen = chosen_passes(recipe, passes)
    if after is not None and chosen:
        raise WorkbenchError("Give a second model or the passes that make it, not both.")
    progress.report("Loading")
    first = load(before, progress=progress.part(0, 0))
    if chosen:
        return first, calibrate(first, chosen, progress=progress.part(0, 0)).model
    return first, None if after is None else load(after, progress=progress.part(0, 0))
