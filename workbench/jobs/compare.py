"""Measure what a rewrite did: accuracy against the reference, and latency against the original."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from workbench.errors import WorkbenchError
from workbench.graph.summary import interface_changes
from workbench.jobs.bench import Bench
from workbench.jobs.reference import Reference
from workbench.jobs.timing import measure_latency
from workbench.jobs.verifying import verify
from workbench.measure.inputs import InputMaker, InputSet
from workbench.measure.results import Comparison
from workbench.measure.tolerance import Tolerance, default_tolerance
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
        reference, timed_inputs = _prepare(
            bench, before, candidates[0], dims or {}, inputs, progress.part(0, setup)
        )
        bench.file(before.ir)  # now, so that it outlasts each candidate's files
        for position, after in enumerate(candidates):
            start, end = (setup + (1 - setup) * done / len(candidates) for done in (position, position + 1))
            stage = progress.part(
                start, end, f"{position + 1} of {len(candidates)}: " * (len(candidates) > 1)
            )
            usual = default_tolerance(before, after)
            allowed = usual if tolerance is None else Tolerance(tolerance, "as asked")
            judge = reference.with_own_cache(stage) if usual.is_lossy and inputs is None else reference
            with bench.temporarily(stage):
                accuracy = verify(bench, judge, after, allowed, stage.part(0, 0.4 if seconds else 1))
                latency, notes = measure_latency(
                    bench, before, after, timed_inputs, seconds, stage.part(0.4, 1)
                )
            if accuracy.verdict == "fail" and allowed.is_lossy and inputs is None:
                notes.append("Generated inputs can overstate what a lossy pass costs. Try real ones.")
            yield Comparison(
                model=before.name,
                fingerprint=before.fingerprint,
                passes=after.passes_since(before),
                dims=timed_inputs.dims,
                environment=bench.environment,
                accuracy=accuracy,
                latency=latency,
                notes=(*bench.notes, *notes, *interface_changes(before.ir, after.ir)),
            )
        progress.report("Done", 1.0)


def _prepare(
    bench: Bench,
    before: Model,
    after: Model,
    dims: Mapping[str, int],
    inputs: UserInputs | None,
    progress: Progress,
) -> tuple[Reference, InputSet]:
    """The reference's results, and the inputs to time with."""
    maker = InputMaker(before)
    sets = maker.sets(after, dims, inputs)
    reference = Reference(bench, before, sets, progress)
    if not reference.failure:
        return reference, sets[0]
    if inputs is None:
        cautious = maker.sets(after, dims, None, cautious=True)
        if not (retried := Reference(bench, before, cautious, progress.part(1, 1))).failure:
            bench.note(
                "The original fails on the usual inputs, so short ones with floats in (0, 1) were used."
            )
            return retried, cautious[0]
    limit = maker.dimensions.position_table.safe
    if limit and sets[0].total > limit:
        reference.failure += f" Its position table seems to end at {limit} tokens."
    return reference, sets[0]
