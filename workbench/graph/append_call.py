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
bodies need different names, so the kernel answers to all of `KERNEL_NAMES`. The kernel cannot raise an error
from the device: it drops an element whose place is outside the cache, and does not rotate a token whose
position is outside the tables.
"""

import onnx_ir as ir

from workbench.graph.flash_call import DOMAIN

KERNEL_NAMES = ("AppendHeads", *(f"AppendHeads_{number}" for number in range(2, 9)))
KERNEL_TYPES = (ir.DataType.FLOAT16, ir.DataType.FLOAT)
QKV, PAST_KEY, PAST_VALUE, PLACES, COS, SIN, POSITIONS = range(7)


def is_append_call(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type in KERNEL_NAMES
