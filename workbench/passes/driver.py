"""Applying one pass: copy the model, run the pass, sweep up, and make the record."""

from dataclasses import replace

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import clone, name_nodes, remove_dead, remove_dead_functions
from workbench.graph.inlining import inline_holders
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.record import Step


def apply_pass(source: ir.Model, applied: Pass) -> tuple[ir.Model, Step]:
    """The rewritten model, or `source` itself where nothing was rewritten, and the record."""
    model = clone(source)
    if inlined := inline_holders(model, applied.looks_for):
        remove_dead_functions(model)
    edit = Edit(model, applied.skip)
    applied.run(edit)
    if edit.rewritten:
        remove_dead(model.graph)
        remove_dead_functions(model)
        name_nodes(model.graph)
        if inlined:
            edit.note(
                f"Inlined to reach the nodes inside: {', '.join(inlined[:12])}{', ..' * bool(inlined[12:])}."
            )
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
