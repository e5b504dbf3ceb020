"""Measure what a rewrite did: accuracy against the reference, and latency against the original."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench.jobs.trials import Measurer, Request
from workbench.measure.results import Comparison
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model, ModelSource, load
from workbench.progress import Progress

DEFAULT_SECONDS = 2.0


def compare(
    before: ModelSource,
    after: ModelSource,
    *,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    seconds: float = DEFAULT_SECONDS,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Run both models in a worker process, now: the store of trials is not asked.

    `inputs` is an .npz file or arrays by name; what it lacks is generated, at the sizes in `dims`.
    `tolerance` bounds each output's relative L2 error; by default it follows the types and the passes.
    `seconds` is the time to spend on timing, and 0 skips that.
    `scheduler` is the address of a Dask scheduler, one of whose workers then runs both.
    """
    request = Request(
        provider=provider,
        provider_options=provider_options,
        scheduler=scheduler,
        dims=dims,
        inputs=inputs,
        tolerance=tolerance,
        seconds=seconds,
    )
    return compare_with(request, load(before), load(after), progress)


def compare_with(request: Request, before: Model, after: Model, progress: Progress | None) -> Comparison:
    with Measurer(request, remember=False) as measurer:
        return measurer.all([request.trial(before, after=after)], progress)[0]


def compare_each(
    before: Model,
    candidates: Sequence[Model],
    *,
    seconds: float = DEFAULT_SECONDS,
    progress: Progress | None = None,
    **arguments: Any,
) -> Iterator[Comparison]:
    """Compare each candidate with one original, in order. The arguments are `compare`'s."""
    request, early, due = Request(seconds=seconds, **arguments), dict[int, Comparison](), 0
    with Measurer(request, remember=False) as measurer:
        for position, result in measurer.each([request.trial(before, after=c) for c in candidates], progress):
            early[position] = result
            while due in early:
                yield early.pop(due)
                due += 1
