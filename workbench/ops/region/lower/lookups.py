"""Operators whose indices come from a tensor. A bad read gives zero, and a bad write is dropped."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from workbench.graph.facts import Dim, product
from workbench.ops.region.expressions import Element, Unsupported, ValueKind
from workbench.ops.region.indices import Index
from workbench.ops.region.lower.arithmetic import formula
from workbench.ops.region.lower.call import CONTRIB, Call, replaced, rule
from workbench.ops.region.lower.layouts import joined, strided, transposed
from workbench.ops.region.tensors import Lowering, Tensor, Write, kind_of

Locate = Callable[[Index], tuple[Index, Dim]]


def _looked_up(low: Lowering, x: Tensor, indices: Tensor, shape: Sequence[Dim], place: Locate) -> Tensor:
    def compute(index: Index) -> Element:
        at, inside = place(index)
        if inside == 1 or not x.source.compute:  # a load that is not wanted gives zero
            return low.read(x, at, inside)
        return low.select(inside, low.value(x, at), low.as_kind(0, kind_of(x.dtype)))

    return low.computed(x.dtype, shape, [x, indices], compute)


def _gathered(low: Lowering, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    end = axis + len(indices.shape)

    def place(index: Index) -> tuple[Index, Dim]:
        position, inside = low.position(low.read(indices, index[axis:end]), x.shape[axis])
        return (*index[:axis], position, *index[end:]), inside

    return _looked_up(low, x, indices, replaced(x.shape, axis, *indices.shape), place)


@rule("Gather")
def _gather(call: Call) -> Tensor:
    return _gathered(call.low, call[0], call[1], call.axis(0))


def _element_places(call: Call) -> Locate:
    low, x, indices, axis = call.low, call[0], call[1], call.axis(0)
    for own, whole in zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True):
        low.require_equal(low.negative(whole - own), 0)

    def place(index: Index) -> tuple[Index, Dim]:
        position, inside = low.position(low.read(indices, index), x.shape[axis])
        return replaced(index, axis, position), inside

    return place


@rule("GatherElements")
def _gather_elements(call: Call) -> Tensor:
    return _looked_up(call.low, call[0], call[1], call[1].shape, _element_places(call))


@rule("GatherND")
def _gather_nd(call: Call) -> Tensor:
    low, x, indices = call.low, call[0], call[1]
    call.only("batch_dims", 0)
    *leading, depth = indices.shape
    if not isinstance(depth, int):
        raise Unsupported("The length of its index tuples is not fixed.")

    def place(index: Index) -> tuple[Index, Dim]:
        found = [
            low.position(low.read(indices, (*index[: len(leading)], n)), x.shape[n]) for n in range(depth)
        ]
        return (*(at for at, _ in found), *index[len(leading) :]), product(inside for _, inside in found)

    return _looked_up(low, x, indices, (*leading, *x.shape[depth:]), place)


@rule("ScatterElements")
def _scatter_elements(call: Call) -> Tensor:
    low, target, indices, updates = call.low, call[0], call[1], call[2]
    call.only("reduction", "none")
    if target.slot is None:
        raise Unsupported("The tensor that a scatter writes into must be finished first.")
    for own, other in zip(indices.shape, updates.shape, strict=True):
        low.require_equal(own, other)
    made = low.computed(
        target.dtype, updates.shape, [indices, updates], lambda index: low.read(updates, index)
    )
    made.write = Write(target, _element_places(call))
    return made


@rule("GatherBlockQuantized", CONTRIB)
def _gather_quantised(call: Call) -> Tensor:
    low, table, scales, zero_points = call.low, call[0], call[2], call.optional(3)
    bits, block_size = call.only("bits", 4, 8), int(call.attribute("block_size", 128))
    call.only("gather_axis", 0), call.only("quantize_axis", 1, -1)
    if table.dtype != ir.DataType.UINT8 or len(table.shape) != 2 or block_size < 1:
        raise Unsupported("Generated kernels take a matrix of packed bytes as its table.")

    def unpacked(x: Tensor, row: Dim, column: Dim) -> Element:
        byte = low.read(x, (row, low.divide(column, 8 // bits)))
        return low.make(
            "{0} >> {1} & {2}", ValueKind.FLOAT, byte, bits * low.remainder(column, 8 // bits), 2**bits - 1
        )

    def weight(index: Index) -> Element:
        row, block = index[0], low.divide(index[1], block_size)
        zero = unpacked(zero_points, row, block) if zero_points else 2 ** (bits - 1)
        return low.make(
            "({0} - {1}) * {2}",
            ValueKind.FLOAT,
            unpacked(table, *index),
            zero,
            low.value(scales, (row, block)),
        )

    stored = [table, scales, *([zero_points] if zero_points else [])]
    if any(x.source.compute or len(x.shape) != 2 for x in stored):
        raise Unsupported("Its table, scales and zero points must be stored matrices.")
    weights = low.computed(scales.dtype, (table.shape[0], table.shape[1] * (8 // bits)), stored, weight)
    return _gathered(low, weights, call[1], 0)


def _rotated(call: Call, cos: Tensor, sin: Tensor, positions: Tensor | None, heads: int) -> Tensor:
    """The tables are [batch, length, angles], or else [rows, angles] with positions."""
    low, given, interleaved = call.low, call[0], call.only("interleaved", 0, 1)
    turned = call.attribute("rotary_embedding_dim", 0)
    if len(given.shape) == 4:
        x = transposed(low, given, [0, 2, 1, 3])
    else:
        batch, length, width = given.shape
        size = low.divide(width, heads) if heads else 2 * cos.shape[-1]
        x = low.reshaped(given, [batch, length, low.divide(width, size), size])
    batch, length, _, size = x.shape
    if not isinstance(size, int):
        raise Unsupported("The size of its heads is not fixed.")
    turned = turned or size
    if turned % 2 or turned > size or cos.shape[-1] != turned // 2:
        raise Unsupported("Its tables do not fit the part of a head that it turns.")
    half = turned // 2
    if positions and len(positions.shape) < 2:  # the position of the first token
        low.require_equal(positions.count, 1)
        steps = low.computed(positions.dtype, (1, length), (), lambda index: index[1])
        positions = formula(low, "{0} + {1}", steps, positions)

    def is_first(column: Dim) -> Dim:
        return 1 - low.remainder(column, 2) if interleaved else low.negative(column - half)

    def table(angles: Tensor) -> Tensor:
        rows = low.expanded(
            _gathered(low, angles, positions, 0) if positions else angles, (batch, length, half)
        )
        place = low.divide if interleaved else low.remainder
        return low.view(
            rows, (batch, length, 1, turned), lambda i: (*i[:2], place(i[3], 2 if interleaved else half))
        )

    own = strided(low, x, 3, 0, turned)
    distance = 1 if interleaved else half
    partner = low.view(x, own.shape, lambda i: (*i[:3], i[3] + distance * (2 * is_first(i[3]) - 1)))
    first = low.computed(given.dtype, [turned], (), lambda index: is_first(index[0]))
    result = formula(low, "{0} * {2} + ({4} ? -{1} : {1}) * {3}", own, partner, table(cos), table(sin), first)
    result = joined(low, [result, strided(low, x, 3, turned, size - turned)], 3)
    return (
        transposed(low, result, [0, 2, 1, 3]) if len(given.shape) == 4 else low.reshaped(result, given.shape)
    )


@rule("RotaryEmbedding")
def _rotary(call: Call) -> Tensor:
    return _rotated(call, call[1], call[2], call.optional(3), call.attribute("num_heads", 0))


@rule("RotaryEmbedding", CONTRIB)
def _contrib_rotary(call: Call) -> Tensor:
    call.only("scale", 1), call.only("is_packed_batching", 0)
    return _rotated(call, call[2], call[3], call[1], call.attribute("num_heads", 0))
