"""Try every combination of some options, each beside the original."""

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.errors import WorkbenchError
from workbench.jobs.compare import compare_each
from workbench.measure.results import Sweep
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model, ModelSource, load
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.recipes import expand_sweep


def sweep(
    model: ModelSource,
    passes: str | Pass | Sequence[str | Pass],
    *,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    seconds: float = 1.0,
    progress: Progress | None = None,
) -> Sweep:
    """`passes` may list values between slashes, as in "flash-decoding:splits=1/2/4".

    `seconds` is the time to spend on timing each trial. The other arguments are `compare`'s.
    """
    if not passes:
        raise WorkbenchError("Name a pass to sweep, such as flash-decoding:splits=1/2/4/8.")
    combinations = expand_sweep(passes)
    original, progress = load(model), progress or Progress()
    made: dict[tuple[str, ...], Model] = {(): original}  # combinations share their first steps
    for position, combination in enumerate(combinations):
        progress.report("Rewriting", 0.1 * position / len(combinations))
        texts = tuple(map(str, combination))
        for depth, applied in enumerate(combination):
            if texts[: depth + 1] not in made:
                made[texts[: depth + 1]] = made[texts[:depth]].apply(applied)
    candidates = [made[tuple(map(str, combination))] for combination in combinations]
    if len({str([value.shape for value in candidate.ir.graph.inputs]) for candidate in candidates}) > 1:
        raise WorkbenchError(
            "The trials of one sweep share their inputs, so they must fix the same dimensions."
        )
    trials = compare_each(
        original,
        candidates,
        provider=provider,
        dims=dims,
        inputs=inputs,
        provider_options=provider_options,
        tolerance=tolerance,
        seconds=seconds,
        progress=progress.part(0.1, 1),
    )
    return Sweep(tuple(trials))
