"""Choosing the inputs of a comparison, and running the reference on them."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import WorkbenchError
from workbench.jobs.encoded_inputs import with_own_encoding
from workbench.jobs.reference import Reference
from workbench.jobs.runner import Runner
from workbench.measure.inputs import InputMaker, InputSet
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model
from workbench.progress import Progress

_RETRIES: tuple[tuple[dict[str, Any], str], ...] = (
    ({"cautious": True}, "short ones with floats in (0, 1)"),
    *(({"longer": factor}, "longer ones") for factor in (4, 32, 128)),
)


def prepare(
    runner: Runner,
    before: Model,
    after: Model,
    dims: Mapping[str, int],
    inputs: UserInputs | None,
    progress: Progress,
) -> tuple[Reference, InputSet]:
    """The reference's results, and the inputs to time with."""
    maker = InputMaker(before)
    sets = maker.sets(after, dims, inputs)
    if inputs is None:
        sets = with_own_encoding(runner, before, sets, progress.part(0, 0))
    reference = Reference(runner, before, sets, progress)
    if not reference.failure:
        return reference, sets[0]
    for retry, note in _RETRIES if inputs is None else ():
        try:
            others = maker.sets(after, dims, None, **retry)
        except WorkbenchError:  # too large for the memory
            break
        is_new = others[0].dims != sets[0].dims or "cautious" in retry
        if is_new and not (retried := Reference(runner, before, others, progress.part(1, 1))).failure:
            runner.note(f"The original fails on the usual inputs, so {note} were used.")
            return retried, others[0]
    limit = maker.dimensions.position_table.safe
    if limit and sets[0].total > limit:
        reference.failure += f" Its position table seems to end at {limit} tokens."
    return reference, sets[0]
