"""Measure a recipe pass by pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.graph.writing import weight_bytes
from workbench.jobs.parts import main_graph_alone
from workbench.jobs.trials import Measurer, TrialRequest
from workbench.measure.inputs import open_dimensions
from workbench.measure.user_inputs import UserInputs
from workbench.measure.waterfalls import Waterfall, from_comparisons
from workbench.model import Model, ModelSource, load
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten

TOGETHER_BYTES = 4_000_000_000  # of weights in all the sessions that take turns


def waterfall(
    model: ModelSource,
    passes: str | Pass | Recipe | Sequence[str | Pass | Recipe] | None = None,
    *,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    seconds: float = 1.0,
    progress: Progress | None = None,
) -> Waterfall:
    """Measure the latency and the error after each pass, with `seconds` of timing for each.

    Without `passes`, it uses those that were applied to `model`. If there are none, it uses the preset
    "default". The other arguments are those of `compare`.
    """
    progress = progress or Progress()
    request = TrialRequest(
        provider=provider,
        provider_options=provider_options,
        dims=dims,
        inputs=inputs,
        tolerance=tolerance,
        seconds=seconds,
    )
    first = last = load(model)
    if passes is None and last.steps:
        first = last.original
    else:
        last = first.apply(*flatten("default" if passes is None else passes), progress=progress.part(0, 0.1))
    snapshots: list[Model] = []
    while last is not first and last.parent:
        snapshots.append(last)
        last = last.parent
    if not snapshots:
        raise WorkbenchError("A waterfall needs at least one pass.")
    # The last pass's model leads, since the sizes that it has fixed must hold for all.
    changed = [one for one in snapshots if one.steps[-1].rewritten] or snapshots[:1]
    is_small = sum(weight_bytes(one.ir) for one in (first, *changed)) <= TOGETHER_BYTES
    with Measurer(request, remember=False) as measurer:
        if is_small:
            trials = [
                request.trial(first, after=one, seconds=seconds * len(changed), graphs=False, stock=False)
                for one in changed
            ]
            results = measurer.race(trials, progress.part(0.1, 1))
        else:
            results = measurer.all(
                [request.trial(first, after=changed[0], graphs=False, stock=False)], progress.part(0.1, 0.4)
            )
            sizes = {
                label: size for label, size in results[0].dims.items() if label in open_dimensions(first)
            }
            trials = [
                request.trial(first, after=one, dims=sizes, graphs=False, stock=False) for one in changed[1:]
            ]
            results += measurer.all(trials, progress.part(0.4, 1))
    measured = dict(zip(changed, results, strict=True))
    steps = [
        (step.text, len(step.rewritten), measured[one] if step.rewritten else None)
        for one in reversed(snapshots)
        for step in one.steps[-1:]
    ]
    found = from_comparisons(steps, results[0])
    return replace(found, notes=(*found.notes, *main_graph_alone(first)))
