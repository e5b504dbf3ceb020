"""Each operator's own example, as a model."""

import numpy as np
import onnx_ir as ir

import workbench as wb
from workbench import ops
from workbench.graph.calls import DOMAIN
from workbench.graph.facts import Facts
from workbench.ops.emit import Binder
from workbench.ops.spec import WrittenOp

WRITTEN = [op for op in ops.OPERATORS if isinstance(op, WrittenOp)]


def every_example():
    """ONNX Runtime's CPU provider cannot run a body in bfloat16."""
    return [(op, dtype) for op in WRITTEN for dtype in op.types if dtype != ir.DataType.BFLOAT16]


def called(op, dtype):
    """A model that is one call, and its inputs."""
    example = op.example(dtype)
    feed = {f"x{index}": array for index, array in enumerate(example.inputs)}
    inputs = [ir.val(name, ir.DataType.from_numpy(x.dtype), x.shape) for name, x in feed.items()]
    count = sum(not slot.optional for slot in op.outputs) or 1
    call = ir.node(op.name, inputs, example.attributes, domain=DOMAIN, num_outputs=count, name="call")
    model = ir.Model(
        ir.Graph(inputs, call.outputs, nodes=[call], opset_imports={"": 18}, name="g"), ir_version=10
    )
    facts = Facts(model)
    signature = example.signature or op.signature(call, facts, 18)
    assert Binder(model, facts, [call]).bind(call, op, signature) is None
    for output in call.outputs:
        output.dtype, output.shape = facts.dtype(output), ir.Shape(facts.shape(output))
    return wb.load(ir.to_proto(model)), feed


def assert_agrees(outputs, expected):
    for output, wanted in zip(outputs, expected, strict=True):
        limit = 4e-3 if wanted.dtype == np.float16 else 2e-5
        np.testing.assert_allclose(output, wanted, rtol=limit, atol=limit, strict=True)
