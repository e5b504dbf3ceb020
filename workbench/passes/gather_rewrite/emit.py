"""Writing a plan's steps as ONNX nodes, around axes whose sizes may be unknown or zero."""

import math
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from workbench.graph.builder import END, Builder
from workbench.passes.gather_rewrite.plan import (
    Cut,
    Join,
    Operation,
    Permute,
    Repeat,
    Shape,
    View,
    every_step,
)
from workbench.passes.gather_rewrite.selection import GatherSelection, Sizes
from workbench.passes.matching import extra_axes

MAX_RANK = 8  # CUDA's kernels keep sizes and strides in arrays of eight


def obstacle(
    steps: Sequence[Operation], selection: GatherSelection, dtype: ir.DataType | None, opset: int
) -> str | None:
    """Why ONNX Runtime could not run these steps, if it could not."""
    flat = list(every_step(steps))
    if any(isinstance(step, Repeat) for step in flat):
        if opset < 8:
            return (
                f"Repeating elements needs Expand, which opset {opset} lacks. Export with opset 9 or later."
            )
        if dtype == ir.DataType.BFLOAT16:
            return "Repeating elements needs Expand, which ONNX Runtime's CPU provider lacks for bfloat16."
    if selection.before is None:
        if selection.axis < 0 and opset < 11:
            return "Its axis is negative and the rank of its data is not known. Declare the input shapes."
        if any(len(step.shape) > 1 or isinstance(step, Repeat) for step in flat):
            return "The rank of its data is not known. Declare the input shapes."
    elif _rank(steps, _collapsed(selection)) > MAX_RANK:
        return (
            f"It would need tensors of rank {_rank(steps, selection)}, and CUDA supports at most rank "
            f"{MAX_RANK}."
        )
    return None


def write_steps(
    build: Builder,
    data: ir.Value,
    steps: Sequence[Operation],
    selection: GatherSelection,
    dtype: ir.DataType | None,
) -> ir.Value:
    if selection.crop:
        axes, ends = zip(*selection.crop, strict=True)
        data = build.slice(data, [0] * len(axes), ends, axes)
    if _rank(steps, selection) <= MAX_RANK or (small := _collapsed(selection)) == selection:
        return Writer(build, selection, dtype).chain(data, selection.block, steps)
    sides = [*(small.before or ()), *small.block, *(small.after or ())]
    data = build.reshape(data, [size or 0 for size in sides])
    result = Writer(build, small, dtype).chain(data, small.block, steps)
    sides = [*(selection.before or ()), *selection.indices.shape, *(selection.after or ())]
    return build.reshape(result, [size or 0 for size in sides])


def _rank(steps: Sequence[Operation], selection: GatherSelection) -> int:
    """The highest rank at which anything is moved. A view moves nothing."""
    around = len(selection.before or ()) + len(selection.after or ())
    return max((around + len(s.shape) for s in every_step(steps) if not isinstance(s, View)), default=0)


def _collapsed(selection: GatherSelection) -> GatherSelection:
    """With the axes on each side merged into one, if all their sizes are known."""
    before, after = selection.before, selection.after
    if before is None or after is None or not all((*selection.block, *after)):
        return selection

    def merged(sizes: Sizes) -> Sizes:
        return (math.prod(filter(None, sizes)),) if sizes and all(sizes) else sizes

    return replace(selection, axis=len(merged(before)), before=merged(before), after=merged(after))


class Writer:
    def __init__(self, build: Builder, selection: GatherSelection, dtype: ir.DataType | None) -> None:
        self._build, self._axis = build, selection.axis
        self._dtype = None if selection.before is None else dtype
        self._before, self._after = selection.before or (), selection.after or ()
        self._written: dict[tuple[ir.Value, Operation], ir.Value] = {}  # a Join's parts often start alike

    def chain(self, x: ir.Value, block: Sizes, steps: Sequence[Operation]) -> ir.Value:
        for step in steps:
            if (x, step) not in self._written:
                self._written[x, step] = self._step(x, block, step)
            x, block = self._written[x, step], step.shape
        return x

    def _step(self, x: ir.Value, block: Sizes, step: Operation) -> ir.Value:
        build, axis = self._build, self._axis
        match step:
            case View(shape):
                return self._view(x, block, shape)
            case Cut(_, bounds):
                ends = [(END if b.step > 0 else -END) if b.stop is None else b.stop for b in bounds]
                axes = [axis + b.axis for b in bounds]
                cut = build.slice(x, [b.start for b in bounds], ends, axes, [b.step for b in bounds])
                if build.opset == 10 and self._dtype:
                    # ONNX infers that Slice-10 keeps a symbolic size, and ONNX Runtime then shares buffers
                    # between tensors that differ. A declared size wins.
                    cut.dtype, cut.shape = self._dtype, ir.Shape([*self._before, *step.shape, *self._after])
                return cut
            case Permute(_, order):
                rest = range(axis + len(order), axis + len(order) + len(self._after))
                return build.transpose(x, [*range(axis), *(axis + source for source in order), *rest])
            case Repeat(shape):
                return build.expand(x, [*(1 for _ in self._before), *shape, *(1 for _ in self._after)])
            case Join(_, along, parts):
                return build.concat([self.chain(x, block, part) for part in parts], axis + along)

    def _view(self, x: ir.Value, block: Sizes, shape: Shape) -> ir.Value:
        build, axis, grown = self._build, self._axis, len(shape) - len(block)
        if tuple(block) == shape:
            return x
        if (ones := extra_axes(shape, block)) is not None:
            return build.unsqueeze(x, [axis + position for position in ones])
        if (ones := extra_axes(block, shape)) is not None:
            return build.squeeze(x, [axis + position for position in ones])
        front = [0] * len(self._before)
        if all(self._after):
            return build.reshape(x, [*front, *shape, *filter(None, self._after)])
        # -1 is ambiguous beside a size that may be 0.
        if grown and all(self._before) and sum(not size for size in self._after) == 1:
            return build.reshape(x, [*front, *shape, *(size or -1 for size in self._after)])
        # A 0 copies the size at the same position, so the rank must not change in the Reshape itself.
        if grown > 0:
            x = build.unsqueeze(x, range(axis, axis + grown))
        x = build.reshape(x, [*front, *[1] * -grown, *shape, *[0] * len(self._after)])
        return build.squeeze(x, range(axis, axis - grown)) if grown < 0 else x
