"""The fused operators. Each is one folder with one declaration, and one line in `OPERATORS`."""

import onnx_ir as ir

from workbench.graph.calls import operator_name
from workbench.ops.append_heads import APPEND_HEADS
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.ops.region import REGION
from workbench.ops.spec import FusedOp, Slot, Use
from workbench.ops.swiglu import SWIGLU

OPERATORS: list[FusedOp] = [
    FLASH_DECODE,
    APPEND_HEADS,
    SWIGLU,
    REGION,
]


def named(name: str | None) -> FusedOp | None:
    return next((op for op in OPERATORS if op.name == name), None)


def op_of(node: ir.Node | ir.Function) -> FusedOp | None:
    """The fused operator that a node calls, or that a function is the body of."""
    name = operator_name(node)
    return None if name is None else named(name)


def has_kernel(node: ir.Node) -> bool:
    """Whether a kernel runs in place of this call's body, once the library is loaded."""
    op = op_of(node)
    return op is not None and op.answers_to(node.op_type)


def is_mask(node: ir.Node, index: int) -> bool:
    """Whether this input of a fused operator acts on attention scores."""
    slot = slot_of(node, index)
    return slot is not None and slot.use is Use.MASK


def slot_of(node: ir.Node, index: int) -> Slot | None:
    """What a fused operator declares of one of its inputs."""
    op = op_of(node)
    return op.inputs[min(index, len(op.inputs) - 1)] if op and op.inputs else None
