"""Measure what a rewrite did: accuracy against the reference, and latency against the original."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.jobs.parts import on_each_graph
from workbench.jobs.trials import Measurer, TrialRequest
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
    """Measure the accuracy and the latency of `after` against `before`. Stored trials are never used.

    `inputs` is an .npz file or arrays by name. Other inputs are generated, at the sizes in `dims`.
    `tolerance` bounds each output's relative L2 error; by default it follows the types and the passes.
    `seconds` is the time to spend on timing, and 0 skips that.
    `scheduler` is the address of a Dask scheduler, one of whose workers then runs both.
    Of two whole models every graph is compared, and the result's `other_graphs` has all but the main one.
    """
    request = TrialRequest(
        provider=provider,
        provider_options=provider_options,
        scheduler=scheduler,
        tolerance=tolerance,
        seconds=seconds,
    )

    def one_graph(before: Model, after: Model, progress: Progress | None, **own: Any) -> Comparison:
        return compare_with(replace(request, **own), before, after, progress)

    models = load(before), load(after)
    return _judged_whole(on_each_graph(one_graph, models, dims=dims, inputs=inputs, progress=progress))


def _judged_whole(main: Comparison) -> Comparison:
    """Every graph must be accurate. The latency stays that of the main graph, and notes give the others'."""
    for name, other in main.other_graphs.items():
        accuracy, latency = other.accuracy, other.latency
        note = f"The figures above are of the main graph. For {name}: {accuracy.qualified_verdict}."
        if latency and latency.before_ms:
            note += f" It went from {latency.before_ms:,.4g} ms to {latency.after_ms:,.4g} ms."
        main = replace(main, notes=(*main.notes, note))
        if main.accuracy.verdict == "pass" != accuracy.verdict:
            main = replace(
                main, accuracy=main.accuracy.judged_by(accuracy.verdict, f"In {name}: {accuracy.reason}")
            )
    return main


def compare_with(request: TrialRequest, before: Model, after: Model, progress: Progress | None) -> Comparison:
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
    request, early, due = TrialRequest(seconds=seconds, **arguments), dict[int, Comparison](), 0
    with Measurer(request, remember=False) as measurer:
        for position, result in measurer.each([request.trial(before, after=c) for c in candidates], progress):
            early[position] = result
            while due in early:
                yield early.pop(due)
                due += 1
