"""What becomes simple once the mask is known to be as long as the past and the new tokens together."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import remove_unused
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit
from workbench.passes.gather_rewrite.counted import counted_view
from workbench.passes.matching import either_way, substitute
from workbench.passes.static_cache.lengths import Lengths


def under_contract(edit: Edit, lengths: Lengths) -> None:
    while _drop_idle_bounds(edit, lengths):  # bounds nest
        edit.facts.forget()
        edit.facts.survey()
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


def _drop_idle_bounds(edit: Edit, lengths: Lengths) -> bool:
    """Such as that of `table[max(0, rows - total):]`, where the table is as long as the cache."""
    is_changed = False
    for node in list(edit.model.graph):
        if node.graph and not edit.skips(node) and (chosen := _always_chosen(node, edit.facts, lengths)):
            substitute(node.outputs[0], chosen, edit)
            is_changed = True
    return is_changed


def _always_chosen(node: ir.Node, facts: Facts, lengths: Lengths) -> ir.Value | None:
    """The operand that a Max or Min of two sizes gives in every step."""
    if not walk.is_op(node, "Max", "Min") or len(node.inputs) != 2:
        return None
    for one, other in either_way(node):
        (own, *more), (rival, *_) = (facts.elements(value) or (None,) for value in (one, other))
        if own is None or rival is None or more or facts.shape(one) != facts.shape(node.outputs[0]):
            continue
        if lengths.never_negative(own - rival if node.op_type == "Max" else rival - own):
            return one
    return None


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
