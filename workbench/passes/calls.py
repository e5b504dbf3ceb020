"""Binding a pass's calls of fused operators to their functions."""

from collections.abc import Hashable, Iterable, Mapping

import onnx_ir as ir

from workbench import ops
from workbench.ops.emit import Binder
from workbench.ops.spec import WrittenOp
from workbench.passes.edit import Edit


def bind(edit: Edit, signatures: Mapping[ir.Node, Hashable]) -> None:
    """Name each call, and write its function."""
    binder = Binder(edit.model, edit.facts, signatures)
    for call, signature in signatures.items():
        op = ops.op_of(call)
        assert isinstance(op, WrittenOp)
        if sentence := binder.bind(call, op, signature):
            edit.note(sentence)


def bind_calls(edit: Edit, nodes: Iterable[ir.Node]) -> None:
    """Bind those of the nodes whose bodies depend on their types, as these are now."""
    found = {
        node: op.signature(node, edit.facts, edit.opset)
        for node in nodes
        if isinstance(op := ops.op_of(node), WrittenOp)
    }
    bind(edit, {call: signature for call, signature in found.items() if signature is not None})
