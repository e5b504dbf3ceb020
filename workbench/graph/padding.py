"""Padding by a length that is known only at run time."""

import onnx_ir as ir

from workbench.graph.builder import Builder


def pad_end(b: Builder, x: ir.Value, rank: int, axis: int, count: ir.Value, fill: ir.Value) -> ir.Value:
    """`x` with `count` (of shape [1]) more entries of the scalar constant `fill` along `axis`."""
    later = range(axis + 1, rank)
    if b.opset >= 11 and fill.dtype != ir.DataType.BFLOAT16:  # which CUDA's Pad does not take
        return b.op(
            "Pad", x, b.concat([b.ints([0] * (rank + axis)), count, *(b.ints([0]) for _ in later)]), fill
        )
    shape = b.op("Shape", x)
    sizes = [count if other == axis else b.op("Gather", shape, b.ints([other])) for other in range(rank)]
    return b.concat([x, b.expand(fill, b.concat(sizes))], axis)
