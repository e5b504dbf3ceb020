"""An If whose condition is known becomes the branch that runs."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.passes.cleanup.cleaner import Cleaner


def inline(node: ir.Node, cleaner: Cleaner) -> list[ir.Node] | None:
    """The nodes that took the place of `node`, or None where it stays."""
    condition = cleaner.ints(node, 0) if walk.is_op(node, "If") else None
    if condition is None or len(condition) != 1:
        return None
    branch, graph = node.attributes.get_graph("then_branch" if condition[0] else "else_branch"), node.graph
    if branch is None or graph is None or len(branch.outputs) != len(node.outputs):
        return None
    results, moved = list(branch.outputs), list(branch)
    branch.outputs.clear()
    for name in list(branch.initializers):
        graph.register_initializer(branch.initializers.pop(name))
    branch.remove(moved)
    graph.insert_before(node, moved)
    cleaner.forward(node, *results)
    cleaner.record(node, "Replaced by the branch that always runs")
    return moved
