"""Putting regions' operators back into the graph, so that another pass can see and change them."""

import json
from collections.abc import Sequence

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import clone, name_nodes, remove_dead, remove_dead_functions
from workbench.graph.inlining import inline_calls
from workbench.graph.transposing import transposed_weight
from workbench.ops.region import region_functions
from workbench.passes import skipping

NODE_NAMES = "workbench.node_names"  # of a call: the names that each node of the shared body had there


def note_names(call: ir.Node, originals: Sequence[ir.Node | None]) -> None:
    names = [[node.name or "", *skipping.earlier_names(node)] if node else [] for node in originals]
    call.metadata_props[NODE_NAMES] = json.dumps(names)


def expanded(source: ir.Model) -> ir.Model:
    """The model itself, or a copy whose nodes have their old names back, and its weights their old layout."""
    if not (functions := region_functions(source)):
        return source
    model = clone(source)
    inline_calls(model, functions, visit=_restore)
    remove_dead(model.graph)
    remove_dead_functions(model)
    name_nodes(model.graph)
    return model


def _restore(call: ir.Node, nodes: Sequence[ir.Node]) -> None:
    try:
        listed = [list(map(str, names)) for names in json.loads(call.metadata_props.get(NODE_NAMES, "[]"))]
    except (ValueError, TypeError, RecursionError):  # the names are a convenience
        listed = []
    for node, names in zip(nodes, listed, strict=False):
        node.metadata_props.clear()
        if names:
            node.name = names[0]
            skipping.inherit(node, names[1:])
    for node in nodes:
        turn = walk.made_by(node.inputs[1], "Transpose") if walk.is_op(node, "MatMul") else None
        if turn and turn in nodes and turn.attributes.get_ints("perm") in ((1, 0), [1, 0]):
            weight = walk.required_input(turn, 0)
            turn.outputs[0].replace_all_uses_with(
                transposed_weight(weight) if _is_own_matrix(weight) else turn.outputs[0]
            )


def _is_own_matrix(value: ir.Value) -> bool:
    """Weights are counted by their readers, which include calls that are not expanded yet."""
    is_stored = value.is_initializer() and not (value.is_graph_input() or value.is_graph_output())
    return is_stored and len(value.uses()) == 1 and len(value.shape or ()) == 2
