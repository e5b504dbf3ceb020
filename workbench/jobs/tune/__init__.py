"""Search for the fastest recipe inside an accuracy budget and a time budget."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import PathLike, output_path, protecting_inputs
from workbench.graph.summary import summarize
from workbench.jobs.trials import Measurer, Request
from workbench.jobs.tune.budget import Budget
from workbench.jobs.tune.conclusion import conclude, front
from workbench.jobs.tune.result import Tuning
from workbench.jobs.tune.search import Search
from workbench.jobs.tune.space import Space
from workbench.jobs.tune.track import Track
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
    progress: Progress | None = None,
    watcher: Callable[[Tuning], object] | None = None,
) -> Tuning:
    """The result is verified, and saved to `output` if that is given.

    `tolerance` is the accuracy budget: the relative L2 error that any output may have. Without one, nothing
    lossy is tried. `time_budget` is in seconds, and by default grows with the model.
    `shapes` are the sizes that matter, each on top of `dims`.
    `passes` are tried as they are written, with values between slashes; those named in `without` are not.
    `stock` tunes for ONNX Runtime without the fused kernel. `watcher` is shown the result so far.
    The other arguments are `compare`'s.
    """
    if time_budget is not None and not 0 < time_budget < math.inf:
        raise WorkbenchError(f"The time budget must be more than 0 seconds, not {time_budget}.")
    budget, progress = Budget(time_budget or math.inf), progress or Progress()
    settings = Request(
        provider=provider,
        provider_options=provider_options,
        scheduler=scheduler,
        dims=dims,
        inputs=inputs,
        tolerance=tolerance,
        fresh=fresh,
    )
    space, sizes = Space(passes, without, lossy=bool(tolerance)), _sizes(dims, shapes)
    progress.report("Loading")
    original = load(model)
    if output is not None:
        output_path(output)
    allowed = time_budget or default_time_budget(original) * math.sqrt(len(sizes))
    saving = summarize(original.ir).weight_bytes / SAVED_BYTES_PER_SECOND * (output is not None)
    budget.seconds = max(allowed - 0.3 - saving, 0.8 * allowed)
    with Measurer(settings) as measurer:
        track = Track(measurer, settings, original, space, sizes, stock, budget, progress)
        tuning = run_search(track, watcher)
    if output is not None and tuning.verified:
        progress.report("Saving", 1.0)
        try:
            tuning = replace(tuning, saved=tuning.model.save(output))
        except WorkbenchError as error:  # the search must not be lost with the file
            found = " ".join(tuning.best.passes) or "empty"
            raise WorkbenchError(f"{error} The best recipe is {found}") from error
    return replace(tuning, seconds=budget.spent, time_budget=allowed)


def run_search(track: Track, watcher: Callable[[Tuning], object] | None = None) -> Tuning:
    search = Search(track)
    if watcher:
        track.changed = lambda: watcher(conclude(search, track, finished=False))
    search.run()
    winner = search.standings.winner
    if winner.passes:
        search.explain(winner)
    with search.stage("Checking the front"):
        while unchecked := [
            entry for entry in front(search.standings, track, hoping=True) if not entry.accuracy
        ]:
            track.admits(unchecked[0])
    return conclude(search, track)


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
