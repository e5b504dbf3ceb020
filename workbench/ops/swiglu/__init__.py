"""The contract of a `workbench.SwiGLU` call, which `fuse` writes and a small kernel runs.

Its input is the result of stacked gate and up layers, [B, S, 2 W], of float16 or float32. Its
output, [B, S, W], is SiLU of the first half times the second. One body serves every call.
"""

import numpy as np
import onnx_ir as ir

from workbench.ops.emit import Body
from workbench.ops.spec import Example, Slot, WrittenOp


class SwiGLU(WrittenOp):
    name = "SwiGLU"
    types = (ir.DataType.FLOAT16, ir.DataType.FLOAT)
    inputs = (Slot("gate_and_up"),)
    outputs = (Slot("gated"),)
    entries = ("swiglu",)
    joins_regions = True

    def body(self, name: str, signature: None, opset: int) -> ir.Function:
        body = Body(name, [self.inputs[0].name], opset, "SiLU of the first half, times the second.")
        b = body.build
        gate, up = b.node(
            "Split", *body.inputs, outputs=2, axis=2, num_outputs=2 if opset >= 18 else None
        ).outputs
        return body.finish([b.op("Mul", b.op("QuickGelu", gate, domain="com.microsoft", alpha=1.0), up)])

    def example(self, dtype: ir.DataType) -> Example:
        return Example([np.random.default_rng(0).standard_normal((2, 3, 1030)).astype(dtype.numpy())])


SWIGLU = SwiGLU()
