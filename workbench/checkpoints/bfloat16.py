"""Arithmetic that a float32 model does in bfloat16, for which ONNX Runtime has no kernels on the CPU."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.editing import Names

FLOAT, BFLOAT16 = ir.DataType.FLOAT, ir.DataType.BFLOAT16


def widen_bfloat16(model: ir.Model) -> None:
    """Compute in float32 and round the result, as PyTorch does."""
    graph, names = model.graph, Names.of(model.graph)
    for node in list(graph):
        if walk.is_op(node, "Add", "Div", "Mul", "Sub") and (old := node.outputs[0]).dtype == BFLOAT16:
            b = Builder(graph, opset=model.opset_imports[""], names=names, stem=node.name or "", before=node)
            wide = b.op(node.op_type, *(b.cast(value, FLOAT) for value in node.inputs if value))
            old.replace_all_uses_with(b.cast(wide, BFLOAT16))
