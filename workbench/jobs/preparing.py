"""Choosing the inputs of a comparison, and running the reference on them."""

from collections.abc import Mapping

from workbench.jobs.bench import Bench
from workbench.jobs.reference import Reference
from workbench.measure.inputs import InputMaker, InputSet
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model
from workbench.progress import Progress


def prepare(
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
