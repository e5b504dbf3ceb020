"""What `optimize --for NAME` does to a model before it is verified. Each name is a row of `DESTINATIONS`."""

import functools
from collections.abc import Callable, Mapping

from workbench.errors import unknown
from workbench.jobs.check import COMPILERS, TargetCheck, check_graph
from workbench.model import Model
from workbench.passes.fix_dims import FixDims
from workbench.progress import Progress
from workbench.recipes import flatten

Preparation = Callable[[Model, Mapping[str, int], Progress], tuple[Model, TargetCheck]]
"""Takes the model and the user's sizes. Gives the model to save, and what its destination has against it."""

MOST_MENDS = 8


def mended(
    target: str, model: Model, dims: Mapping[str, int], progress: Progress
) -> tuple[Model, TargetCheck]:
    """Apply what `check` offers, one mend at a time. None is lossy, and only `dims` allows pinning sizes."""
    for done in range(MOST_MENDS + 1):
        sizes = open_sizes(model, dims)
        found = check_graph(
            model, target, dims=sizes, progress=progress.part(done / MOST_MENDS, done / MOST_MENDS)
        )
        offered = (flatten(finding.mend) for finding in found.unsupported if finding.mend)
        allowed = (
            passes
            for passes in offered
            if not any(one.may_lose_accuracy() or (isinstance(one, FixDims) and not sizes) for one in passes)
        )
        if done == MOST_MENDS or (mend := next(allowed, None)) is None:
            break
        model = model.apply(*mend)
    return model, found


def open_sizes(model: Model, dims: Mapping[str, int]) -> dict[str, int]:
    """Those of the user's sizes that no pass has pinned yet."""
    still_open = {str(size) for value in model.ir.graph.inputs for size in value.shape or ()}
    return {label: size for label, size in dims.items() if label in still_open}


DESTINATIONS: dict[str, Preparation] = {name: functools.partial(mended, name) for name in COMPILERS}


def preparation(name: str) -> Preparation:
    if (key := str(name).strip().lower()) not in DESTINATIONS:
        raise unknown("destination", name, [*DESTINATIONS, "genai", "optimum"])
    return DESTINATIONS[key]
