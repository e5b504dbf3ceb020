"""What a region's kernels have to do: its tensors by slot, and the parts that compute the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.graph.facts import Dim
from workbench.ops.region.expressions import Element, Unsupported
from workbench.ops.region.schedule import Part, schedule
from workbench.ops.region.tensors import Lowering, Tensor
from workbench.ops.region.tiles import Finish, finishes

MOST_INPUTS, MOST_OUTPUTS, MOST_SIZES = 20, 10, 16  # arguments.h has room for these


@dataclass(frozen=True)
class Multiplying:
    """The product of a region. Its left operand and its result lie in slots, which may be scratch."""

    left: int
    result: int
    after: Sequence[Part]  # for many rows: the outputs, from the stored result
    finishes: Sequence[Finish]  # for a few: the same, from the sums of a tile
    distance: int


@dataclass(frozen=True)
class Program:
    low: Lowering
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    before: Sequence[Part]  # all, or all that comes before the product
    product: Multiplying | None

    @property
    def scratch(self) -> int:
        """The first slot after the outputs."""
        return len(self.inputs) + len(self.outputs)


def program_of(low: Lowering, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Program:
    if len(inputs) > MOST_INPUTS or len(outputs) > MOST_OUTPUTS:
        raise Unsupported(
            f"One kernel reads at most {MOST_INPUTS} tensors, and writes at most {MOST_OUTPUTS}."
        )
    by_slot = dict(enumerate(outputs, len(inputs)))
    if not (whole := low.product):
        return Program(low, inputs, outputs, schedule(low, by_slot, None), None)

    scratch = len(inputs) + len(outputs)
    late = {slot: x for slot, x in by_slot.items() if x.follows_product}
    early = {slot: x for slot, x in by_slot.items() if not x.follows_product}
    if not late:
        raise Unsupported("Nothing reads its product.")
    left = whole.left.source.slot if whole.left.keeps_order else None
    if left is None:
        left, early[scratch] = scratch, whole.left
    found, distance = finishes(low, late)
    (result, only), *others = late.items()
    after = []
    if others or not (only.keeps_order and only.source is whole.result):
        result = scratch + 1
        stored = low.stored(result, whole.left.dtype, (whole.rows, whole.columns))

        def read(row: Dim, column: Dim) -> Element:
            return low.read(stored, (row, column))

        after = schedule(low, late, read)
    return Program(
        low, inputs, outputs, schedule(low, early, None), Multiplying(left, result, after, found, distance)
    )
