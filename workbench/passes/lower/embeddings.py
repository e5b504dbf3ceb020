"""GatherBlockQuantized in standard operators. The table stays packed: only the chosen rows are unpacked."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit


@dataclass(frozen=True)
class Lookup:
    node: ir.Node
    dtype: ir.DataType
    bits: int
    blocks: int
    block_size: int
    id_rank: int


def match(node: ir.Node, facts: Facts) -> Lookup | str | None:
    if not walk.is_op(node, "GatherBlockQuantized", domain=nbits.DOMAIN):
        return None
    table, ids, scales = (walk.required_input(node, index) for index in range(3))
    setting, id_shape, dtype = node.attributes.get_int, facts.shape(ids), facts.dtype(scales)
    bits, block_size = setting("bits", 4), setting("block_size", 128)
    is_by_rows = setting("gather_axis", 0) == 0 and setting("quantize_axis", 1) in (1, -1)
    match facts.shape(table), facts.shape(scales):
        case (_, int(row_bytes)), (_, int(blocks)) if row_bytes * 8 == blocks * block_size * bits:
            if is_by_rows and facts.dtype(table) == ir.DataType.UINT8 and dtype and id_shape is not None:
                return Lookup(node, dtype, bits, blocks, block_size, len(id_shape))
    return "Only rows of a uint8 matrix with whole blocks and known shapes can be written out."


def rewrite(lookup: Lookup, edit: Edit) -> str:
    node, build, per_byte = lookup.node, edit.before(lookup.node), 8 // lookup.bits
    table, ids, scales = (walk.required_input(node, index) for index in range(3))
    every_byte = np.arange(256, dtype=np.uint8)[:, None]
    levels = build.constant(nbits.unpack(every_byte, lookup.bits), lookup.dtype, "levels")

    def shaped(rows: ir.Value, *sizes: int) -> ir.Value:
        return build.reshape(rows, [*[0] * lookup.id_rank, *sizes])

    def unpacked(packed: ir.Value) -> ir.Value:
        return build.op("Gather", levels, build.cast(build.op("Gather", packed, ids), ir.DataType.INT64))

    if (packed_points := walk.optional_input(node, nbits.ZERO_POINTS)) is None:
        points = build.constant(nbits.default_zero_point(lookup.bits), lookup.dtype, "zero_point")
    else:
        padded = shaped(unpacked(packed_points), nbits.packed_size(lookup.blocks, lookup.bits) * per_byte, 1)
        points = build.slice(padded, [0], [lookup.blocks], [lookup.id_rank])
    centred = build.op("Sub", shaped(unpacked(table), lookup.blocks, lookup.block_size), points)
    rows = build.op("Mul", centred, shaped(build.op("Gather", scales, ids), lookup.blocks, 1))
    edit.replace(node.outputs[0], shaped(rows, lookup.blocks * lookup.block_size))
    return "its rows are gathered and unpacked by standard operators"
