"""The contract of a `workbench.FlashDecode` call, which the pass writes and the fused kernel runs.

Inputs
    Q [B, Hq, M, D], K [B, Hkv, N, D] and V [B, Hkv, N, Dv], of one floating type T. Query head h reads
    KV head h // (Hq / Hkv). Any of the three may have a batch of 1 in place of B.

    Then up to `MAX_TERMS` terms. Each has a rank of at most 4, broadcasts to the scores [B, Hq, M, N] as
    in NumPy, and acts on them in the order given. Its type says how:

    T or float32   is added
    bool           where it is false, the score becomes `fill`
    int32          a limit, with a last dimension of 1: keys from that index on get -inf

Attributes
    scale              float, multiplies Q Kᵀ
    softcap            float; unless 0, a scaled score s becomes softcap * tanh(s / softcap), before the terms
    fill               float, may be -inf
    zero_masked_rows   int; a row whose scores are all -inf gives zeros if 1, and NaN as Softmax does if 0
    splits             int, the number of parts along N; 0 chooses at run time

Outputs
    O [B, Hq, M, Dv] and, as an optional second, the log-sum-exp of the scores, [B, Hq, M, 1]; both of type T.

The function's body computes the same in standard operators. Calls that need different bodies need different
names, so the kernel answers to all of `KERNEL_NAMES`. A call that it cannot run takes a name that starts
with `PORTABLE_NAME`, since ONNX Runtime does not fall back from a registered operator to the body.
"""

import onnx_ir as ir

DOMAIN = "workbench"
KERNEL_NAMES = ("FlashDecode", *(f"FlashDecode_{number}" for number in range(2, 33)))
PORTABLE_NAME = "FlashDecodePortable"

KERNEL_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT)
MAX_HEAD_SIZE = 256
MAX_TERMS = 3


def is_flash_call(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type.startswith("FlashDecode")


def is_kernel_call(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type in KERNEL_NAMES
