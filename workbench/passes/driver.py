"""Applying one pass: copy the model, run the pass, sweep up, and make the record."""

from dataclasses import replace

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from workbench.graph import flash_call, walk
from workbench.graph.editing import clone, name_nodes, remove_dead, remove_dead_functions
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.record import Step


def apply_pass(source: ir.Model, applied: Pass) -> tuple[ir.Model, Step]:
    """The rewritten model, or `source` itself where nothing was rewritten, and the record."""
    model = clone(source)
    inlined = _inline_functions(model, applied.looks_for)
    edit = Edit(model, applied.skip)
    applied.run(edit)
    if edit.rewritten:
        remove_dead(model.graph)
        remove_dead_functions(model)
        name_nodes(model.graph)
        if inlined:
            edit.note(f"Inlined to reach the nodes inside: {', '.join(inlined)}.")
    else:
        model = source
    alive = {node.name for node in walk.nodes(model.graph)}
    step = Step(
        applied=applied,
        rewritten=tuple(
            r if r.replacement in alive else replace(r, replacement=None) for r in edit.rewritten
        ),
        declined=tuple(edit.declined),
        notes=tuple(edit.notes),
        lossy=edit.lossy and bool(edit.rewritten),
        nodes_before=sum(1 for _ in walk.nodes(source.graph)),
        nodes_after=len(alive),
    )
    return model, step


def _inline_functions(model: ir.Model, op_types: frozenset[str]) -> list[str]:
    """Inline the functions that hold any of `op_types`, directly or through calls, and name them."""
    chosen: dict[ir.OperatorIdentifier, str] = {}
    while more := {
        identifier: function.name
        for identifier, function in model.functions.items()
        if identifier not in chosen
        and function.domain != flash_call.DOMAIN
        and any(n.op_type in op_types or n.op_identifier() in chosen for n in walk.nodes(function.graph))
    }:
        chosen |= more
    if chosen:
        InlinePass(lambda function: function.identifier() in chosen)(model)
        name_nodes(model.graph)
    return sorted(set(chosen.values()))
