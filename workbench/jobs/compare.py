"""Measure what a rewrite did: accuracy against the reference, and latency against the original."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench.errors import RunError, WorkbenchError
from workbench.graph import walk
from workbench.jobs.bench import Bench
from workbench.jobs.verifying import Verifier
from workbench.measure.inputs import InputMaker, InputSet, UserInputs
from workbench.measure.latency import Latency, summarize
from workbench.measure.results import Comparison
from workbench.measure.tolerance import Tolerance, default_tolerance
from workbench.model import Model, ModelSource, load
from workbench.progress import Progress
from workbench.runtime import host, tensors

SINGLE_LAYER_NODES = 24  # up to here a model is taken for part of a larger one, whose launches would overlap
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
    progress: Progress | None = None,
) -> Comparison:
    """Run both models in a worker process.

    `inputs` is an .npz file or arrays by name; what it lacks is generated, at the sizes in `dims`.
    `tolerance` bounds each output's relative L2 error; by default it follows the types and the passes.
    `seconds` is the time to spend on timing, and 0 skips that.
    """
    (result,) = compare_each(
        load(before),
        [load(after)],
        provider=provider,
        dims=dims,
        inputs=inputs,
        provider_options=provider_options,
        tolerance=tolerance,
        seconds=seconds,
        progress=progress,
    )
    return result


def compare_each(
    before: Model,
    candidates: Sequence[Model],
    *,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    seconds: float = DEFAULT_SECONDS,
    progress: Progress | None = None,
) -> Iterator[Comparison]:
    """Compare each candidate with one original, on the same inputs. A crash costs only its own result."""
    progress = progress or Progress()
    for name, number in (("tolerance", tolerance), ("time to spend", seconds)):
        if number is not None and not 0 <= number < math.inf:
            raise WorkbenchError(f"The {name} must be 0 or more, not {number}.")
    with Bench(provider, provider_options, progress) as bench:
        setup = 0.6 / (len(candidates) + 1)
        verifier, timed_inputs = _prepare(
            bench, before, candidates[0], dims or {}, inputs, progress.part(0, setup)
        )
        bench.file(before.ir)  # now, so that it outlasts each candidate's files
        for position, after in enumerate(candidates):
            start, end = (setup + (1 - setup) * done / len(candidates) for done in (position, position + 1))
            stage = progress.part(
                start, end, f"{position + 1} of {len(candidates)}: " * (len(candidates) > 1)
            )
            allowed = (
                default_tolerance(before, after) if tolerance is None else Tolerance(tolerance, "as asked")
            )
            with bench.temporarily(stage):
                accuracy = verifier.verify(after, allowed, stage.part(0, 0.4 if seconds else 1))
                latency, notes = _time(bench, before, after, timed_inputs, seconds, stage.part(0.4, 1))
            yield Comparison(
                model=before.name,
                fingerprint=before.fingerprint,
                passes=tuple(map(str, after.passes_since(before))),
                dims=timed_inputs.dims,
                environment=bench.environment,
                accuracy=accuracy,
                latency=latency,
                notes=(*bench.notes, *notes),
            )
        progress.report("Done", 1.0)


def _prepare(
    bench: Bench,
    before: Model,
    after: Model,
    dims: Mapping[str, int],
    inputs: UserInputs | None,
    progress: Progress,
) -> tuple[Verifier, InputSet]:
    """The reference's results, and the inputs to time with."""
    maker = InputMaker(before)
    sets = maker.sets(after, dims, inputs)
    verifier = Verifier(bench, before, sets, progress)
    if not verifier.failure:
        return verifier, sets[0]
    if inputs is None and (short := maker.sets(after, dims, None, short=True))[0].dims != sets[0].dims:
        retried = Verifier(bench, before, short, progress)
        if not retried.failure:
            bench.note("The original fails at the default lengths, so shorter ones were used.")
            return retried, short[0]
    limit = maker.dimensions.position_table.safe
    if limit and maker.sizes(sets[0].dims).total > limit:
        verifier.failure += f" Its position table seems to end at {limit} tokens."
    return verifier, sets[0]


def _time(
    bench: Bench, before: Model, after: Model, inputs: InputSet, seconds: float, progress: Progress
) -> tuple[Latency | None, list[str]]:
    if not seconds:
        return None, []
    original, candidate = bench.stage(before, progress), bench.stage(after, progress)
    fewest_nodes = min(sum(1 for _ in walk.nodes(model.ir.graph)) for model in (before, after))
    events = host.has_events(bench.provider) and fewest_nodes <= SINGLE_LAYER_NODES
    events &= all(map(tensors.is_plain_tensor, inputs.arrays.values()))
    feed = bench.feed(inputs, after)
    alone = [(candidate.best, feed), *([(candidate.stock, feed)] if candidate.fused else [])]
    both = [(original.best, bench.feed(inputs, before)), *alone]
    tf32 = dict(candidate.stock.provider_options).get("use_tf32") != "0"
    refusal = None
    for runs, by_events in [*[(both, True)] * events, (both, False), (alone, False)]:
        try:
            timings = bench.worker.call(host.time_in_turns, progress, runs, seconds, by_events)
        except RunError as error:
            refusal = error
            if by_events:
                bench.worker.stop()  # a capture that failed may have left its sessions in any state
            continue
        first = timings.pop(0) if runs is both else None
        stock = timings[1] if candidate.fused else None
        notes = [] if first else [f"The original has no latency here. {refusal}"]
        return summarize(first, timings[0], stock, _method(bench.provider, by_events, tf32)), notes
    return None, [f"The second model has no latency. {refusal}"]


def _method(provider: str, events: bool, tf32: bool) -> str:
    if provider == "cpu":
        return "wall time"
    clock = (
        "a CUDA graph timed by events, L2 cache evicted"
        if events
        else "wall time, inputs bound on the device"
    )
    return f"{clock}; TF32 on for timing, off for accuracy" if provider == "cuda" and tf32 else clock
