"""The contract of a `workbench.SwiGLU` call, which `fuse` writes and a small kernel runs.

Its input is the result of stacked gate and up layers, [B, S, 2 W], of one of `append_call.KERNEL_TYPES`. Its
output, [B, S, W], is SiLU of the first half times the second. One body serves every call.
"""

import onnx_ir as ir

from workbench.graph.flash_call import DOMAIN

KERNEL_NAME = "SwiGLU"


def is_swiglu_call(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type == KERNEL_NAME
