"""The contract of a `workbench.AppendHeads` call, which `fuse` writes and a small kernel runs.

It cuts a stacked projection into heads, rotates Q and K, and writes K and V into a static cache.

Inputs
    QKV [B, S, (Hq + 2 Hkv) D], of a floating type T, with D even
    past K and past V [B, Hkv, N, D], of type T
    places [B, Hkv, S, D], int64: where along N each new element goes, as in ScatterElements

    Then, to rotate, one of

    cos and sin [B, S, D / 2]
    cos and sin [R, D / 2], and int64 positions: the row for each token, [B, S], or for the first, [1]

Attributes
    interleaved   int; element 2i turns with element 2i + 1 if 1, and i with i + D / 2 if 0

Outputs
    Q [B, Hq, S, D], present K and present V. A present may share its past's buffer.

The function's body computes the same in ordinary operators, and serves every T. Calls that need different
bodies need different names, so the kernel answers to `AppendHeads_2` to `_8` too. It cannot raise an error
from the device: it drops an element whose place is outside the cache, and does not rotate a token whose
position is outside the tables.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.ops.emit import Body
from workbench.ops.spec import Example, Slot, WrittenOp

HEADS_FIRST = (0, 2, 1, 3)
INT64 = ir.DataType.INT64


@dataclass(frozen=True)
class AppendSignature:
    """All that a body depends on."""

    query_heads: int
    kv_heads: int
    size: int
    rotary_domain: str
    interleaved: int
    tables: int


class AppendHeads(WrittenOp):
    name = "AppendHeads"
    types = (ir.DataType.FLOAT16, ir.DataType.FLOAT)
    inputs = (
        Slot("QKV"),
        Slot("past_key"),
        Slot("past_value"),
        Slot("places", INT64),
        Slot("cos", optional=True),
        Slot("sin", optional=True),
        Slot("positions", INT64, optional=True),
    )
    outputs = (Slot("Q"), Slot("present_key"), Slot("present_value"))
    entries = ("append_heads",)
    joins_regions = True
    most_bodies = 8

    def body(self, name: str, signature: AppendSignature, opset: int) -> ir.Function:
        rotates = ", rotates Q and K," if signature.tables else ""
        summary = f"Cuts QKV into heads{rotates} and writes K and V into the cache."
        body = Body(name, [slot.name for slot in self.inputs[: 4 + signature.tables]], opset, summary)
        qkv, past_key, past_value, places, *tables = body.inputs
        b, domain, size = body.build, signature.rotary_domain, signature.size

        counts = (signature.query_heads, signature.kv_heads, signature.kv_heads)
        parts = b.split(qkv, [count * size for count in counts], axis=2)
        q, k, v = (
            b.transpose(b.reshape(part, [0, 0, count, size]), HEADS_FIRST)
            for part, count in zip(parts, counts, strict=True)
        )
        if tables:
            operands = [tables[2], *tables[:2]] if domain else tables
            q, k = (
                b.op("RotaryEmbedding", x, *operands, domain=domain, interleaved=signature.interleaved)
                for x in (q, k)
            )
        writes = [
            b.op("ScatterElements", past, places, new, axis=2)
            for past, new in ((past_key, k), (past_value, v))
        ]
        for value, slot in zip((q, *writes), self.outputs, strict=True):
            value.name = slot.name
        return body.finish([q, *writes], {"interleaved": ir.AttributeType.INT})

    def example(self, dtype: ir.DataType) -> Example:
        random = np.random.default_rng(0)
        shapes = [(2, 3, 30), (2, 1, 7, 6), (2, 1, 7, 6), (9, 3), (9, 3)]
        qkv, keys, values, cos, sin = (random.standard_normal(s).astype(dtype.numpy()) for s in shapes)
        places = np.broadcast_to(np.array([[6], [0], [-3]], np.int64), (2, 1, 3, 6)).copy()
        inputs = [qkv, keys, values, places, cos, sin, random.integers(0, 9, (2, 3))]
        return Example(inputs, AppendSignature(3, 1, 6, "com.microsoft", 0, 3), {"interleaved": 0})


APPEND_HEADS = AppendHeads()
