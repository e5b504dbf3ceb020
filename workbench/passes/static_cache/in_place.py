"""Carrying out what the proof found: the cache is written in place, and lengths come from the mask."""

import functools
from collections.abc import Callable, Sequence

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim
from workbench.interface import LENGTH_AXIS
from workbench.passes.calls import bind_calls
from workbench.passes.edit import Edit
from workbench.passes.static_cache.lengths import INT64, Lengths
from workbench.passes.static_cache.proof import Changes

INT32 = ir.DataType.INT32


def rewrite(edit: Edit, changes: Changes, lengths: Lengths) -> None:
    b, facts = lengths.build, edit.facts

    @functools.cache
    def shaped(value: ir.Value, dtype: ir.DataType | None, shape: tuple[Dim, ...]) -> ir.Value:
        value = (
            value if len(shape) == 1 else b.reshape(value, [size for size in shape if isinstance(size, int)])
        )
        return value if dtype in (INT64, None) else b.cast(value, dtype or INT64)

    def substitute(
        node: ir.Node, index: int, make: Callable[[Sequence[Dim]], ir.Value], sizes: Sequence[Dim]
    ) -> None:
        old = walk.required_input(node, index)
        node.replace_input_with(index, shaped(make(sizes), facts.dtype(old), facts.shape(old) or ()))

    def counting(start: Dim, count: Dim) -> ir.Value:
        if count != lengths.total:
            return lengths.count_from(start, count)
        return (
            lengths.every_position
            if start == 0
            else b.op("Add", lengths.every_position, lengths.on_device([start]))
        )

    for (node, index), sizes in changes.extents.items():
        substitute(node, index, lengths.on_host, sizes)
    for (node, index), sizes in changes.numbers.items():
        substitute(node, index, lengths.on_device, sizes)
    for node, (start, count) in changes.ranges.items():
        output = node.outputs[0]
        edit.replace(output, shaped(counting(start, count), facts.dtype(output), (count,)))
    for node, (axis, start, count) in changes.slices.items():
        part = walk.required_input(node, 0)
        if start != 0 or (facts.shape(part) or ())[axis] != count:
            near, places = edit.before(node), counting(start, count)
            if start != 0 and count == lengths.total:  # the unused positions lie beyond a table's end
                places = near.op("Min", places, lengths.on_host([start + count - 1]))
            part = near.op("Gather", part, places, axis=axis)
        edit.replace(node.outputs[0], part)
    for node, rows in changes.lookups.items():  # a used index is in range already, and stays as it is
        near, indices = edit.before(node), walk.required_input(node, 1)
        low, high = (near.constant(end, facts.dtype(indices) or INT64) for end in (-rows, rows - 1))
        node.replace_input_with(1, near.op("Min", near.op("Max", indices, low), high))
    _write_in_place(edit, changes.writes, lengths)
    _limit_keys(edit, changes.calls, lengths)
    lengths.old_mask.replace_all_uses_with(lengths.mask)


def _write_in_place(edit: Edit, writes: Sequence[ir.Node], lengths: Lengths) -> None:
    """ONNX Runtime skips ScatterElements' copy when its input and its output are one buffer."""
    positions = lengths.build.unsqueeze(lengths.count_from(lengths.total - lengths.new, lengths.new), [1])
    indices: dict[object, ir.Value] = {}
    for node in writes:
        b, (past, new) = edit.before(node), (walk.required_input(node, index) for index in (0, 1))
        key = edit.facts.shape(node.outputs[0])
        if key not in indices:
            indices[key] = b.expand(positions, b.op("Shape", new))
        edit.replace(node.outputs[0], b.op("ScatterElements", past, indices[key], new, axis=LENGTH_AXIS))


def _limit_keys(edit: Edit, calls: Sequence[ir.Node], lengths: Lengths) -> None:
    limit = lengths.build.cast(lengths.valid, INT32)
    for call in calls:
        call.resize_inputs(len(call.inputs) + 1)
        call.replace_input_with(len(call.inputs) - 1, limit)
    bind_calls(edit, calls)
