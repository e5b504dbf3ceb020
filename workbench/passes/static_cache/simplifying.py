"""What becomes simple once the mask is known to be as long as the past and the new tokens together."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import remove_unused
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit
from workbench.passes.gather_rewrite.counted import counted_view


def under_contract(edit: Edit) -> None:
    for node in list(edit.model.graph):
        if node.graph is None or edit.skips(node):
            continue
        if view := counted_view(node, edit.facts):  # a GatherND cannot be replayed in a CUDA graph
            edit.replace(node.outputs[0], view.write(edit.before(node)))
        elif _takes_rows(node, edit.facts):
            b, (table, rows) = edit.before(node), node.inputs
            assert rows is not None
            edit.replace(node.outputs[0], b.op("Gather", table, b.squeeze(rows, [-1])))
        elif _pads_nothing(node, edit.facts):  # from opset 24, Attention pads a mask that is too short
            edit.replace(node.outputs[0], walk.required_input(node, 0))
        else:
            continue
        remove_unused(node)


def _takes_rows(node: ir.Node, facts: Facts) -> bool:
    """Whether it is table[indices], as Whisper looks up its positions."""
    if not walk.is_op(node, "GatherND") or node.attributes.get_int("batch_dims"):
        return False
    return (facts.shape(walk.required_input(node, 1)) or ())[-1:] == (1,)


def _pads_nothing(node: ir.Node, facts: Facts) -> bool:
    if walk.is_op(node, "Pad"):
        return set(facts.elements(walk.required_input(node, 1)) or [None]) == {0}
    is_pair = walk.is_op(node, "Concat") and len(node.inputs) == 2
    return is_pair and 0 in (facts.shape(walk.required_input(node, 1)) or ())
