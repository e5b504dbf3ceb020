"""Try every combination of some options and sizes, each beside the original."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.errors import WorkbenchError
from workbench.jobs.parts import main_graph_alone
from workbench.jobs.trials import Measurer, TrialRequest
from workbench.measure.results import Comparison, Sweep
from workbench.measure.user_inputs import UserInputs
from workbench.model import ModelSource, load
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.recipes import check_combinations, expand_sweep


def sweep(
    model: ModelSource,
    passes: str | Pass | Sequence[str | Pass],
    *,
    provider: str = "auto",
    dims: Mapping[str, int | Iterable[int]] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    seconds: float = 1.0,
    scheduler: str | None = None,
    fresh: bool = False,
    overlay: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    """Compare the model with every combination of some options and sizes.

    `passes` may list values between slashes, as in "flash-decoding:splits=1/2/4". `dims` may hold lists.

    Each trial is stored as it finishes, and is not measured again unless `fresh`. With `overlay`, the result
    also holds what other devices have stored of these trials.
    `seconds` is the time to spend on timing each trial. The other arguments are `compare`'s.
    """
    if not passes:
        raise WorkbenchError("Name a pass to sweep, such as flash-decoding:splits=1/2/4/8.")
    request = TrialRequest(
        provider=provider,
        provider_options=provider_options,
        scheduler=scheduler,
        inputs=inputs,
        tolerance=tolerance,
        seconds=seconds,
        fresh=fresh,
    )
    recipes, choices, original = expand_sweep(passes), _choices({} if dims is None else dims), load(model)
    check_combinations(map(len, (recipes, *choices.values())))
    trials = [
        request.trial(original, recipe, dims=dict(zip(choices, sizes, strict=True)))
        for sizes in itertools.product(*choices.values())
        for recipe in recipes
    ]
    with Measurer(request) as measurer:
        measurer.check(trials)
        found = tuple(measurer.all(trials, progress, strict=False))  # some options do not suit some sizes
        if len(measurer.refusals) == len(trials):
            raise measurer.refusals[0]
        stored = measurer.stored(trials) if overlay else []
    swept = tuple(label for label, sizes in choices.items() if len(sizes) > 1)
    elsewhere = tuple(Sweep(runs, swept) for runs in _on_other_devices(stored, found[0]))
    return Sweep(found, swept, elsewhere, main_graph_alone(original))


def _choices(dims: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The sizes of each dimension. Whether they are sizes is checked with each trial."""
    if not isinstance(dims, Mapping):
        raise WorkbenchError(f"Dimensions are a dict of sizes by name, not {dims!r}.")
    choices = {}
    for label, given in dims.items():
        sizes = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        if not sizes:
            raise WorkbenchError(f"The list of sizes for {label} is empty.")
        choices[label] = [size for position, size in enumerate(sizes) if size not in sizes[:position]]
    return choices


def _on_other_devices(
    stored: Sequence[Mapping[str, Comparison]], here: Comparison
) -> list[tuple[Comparison, ...]]:
    """A device with several drivers or releases behind it is shown by its newest run."""
    names = dict.fromkeys(name for by_device in stored for name in by_device)
    runs = [tuple(by_device[name] for by_device in stored if name in by_device) for name in names]
    runs.sort(key=lambda run: (max(trial.environment.date for trial in run), len(run)))
    newest = {str(run[0].environment): run for run in runs}
    return [run for where, run in sorted(newest.items()) if where != str(here.environment)]
