"""From ONNX operators to tensors of expressions. What has no rule here cannot join a region."""

from collections.abc import Iterable

import onnx_ir as ir

from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.lower import arithmetic, layouts, lookups, products, reductions, sources  # noqa: F401
from workbench.ops.region.lower.call import RULES, Call
from workbench.ops.region.tensors import Lowering, Tensor

OLDEST_OPSET = 11


def has_rule(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in RULES


def lower(low: Lowering, nodes: Iterable[ir.Node], tensors: dict[ir.Value, Tensor], opset: int) -> None:
    """Adds the nodes' results to `tensors`, which holds all else that they read."""
    for node in nodes:
        if opset < OLDEST_OPSET or not has_rule(node):
            raise Unsupported(f"No kernel is generated for {node.op_type}.")
        call = Call(low, node, [None if value is None else tensors[value] for value in node.inputs], opset)
        try:
            found = RULES[node.domain, node.op_type](call)
        except (IndexError, KeyError, TypeError, ValueError) as error:  # such a node could never run
            raise Unsupported("Its inputs or attributes do not fit the operator.") from error
        if call.unread:
            raise Unsupported(f"Generated kernels do not take its attribute {min(call.unread)}.")
        results = found if isinstance(found, list) else [found]
        for index, value in enumerate(node.outputs):
            if index < len(results) and (result := results[index]):
                tensors[value] = result
            elif value.uses() or value.is_graph_output():
                raise Unsupported(f"Generated kernels do not give its output {index}.")
