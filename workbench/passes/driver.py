"""Applying one pass: copy the model, run the pass, remove what is dead, and make the record."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.graph import walk
from workbench.graph.editing import clone, kept_though_dead, name_nodes, remove_dead, remove_dead_functions
from workbench.graph.inlining import inline_holders
from workbench.passes import old_opsets, skipping
from workbench.passes.base import Pass
from workbench.passes.compile import compile_again
from workbench.passes.compile.expanding import expanded
from workbench.passes.edit import Edit
from workbench.passes.record import Step
from workbench.passes.removals import Before

MOST_ATTEMPTS = 8
MOST_LISTED = 12


def apply_pass(source: ir.Model, applied: Pass, earlier: Iterable[ir.Model] = ()) -> tuple[ir.Model, Step]:
    """The rewritten model, or `source` itself where nothing was rewritten, and the record.

    `earlier` are the models from which `source` was made. The skip list may name their nodes too.
    """
    plain = source if applied.sees_regions else expanded(source)
    edit, unmatched = _run_keeping_skipped(plain, applied)
    _explain_skips(edit, applied, unmatched, plain, earlier)
    if edit.rewritten and plain is not source and applied.keeps_regions():
        compile_again(edit.model)
        edit.note("The model was compiled before, so its regions were made again.")
    if edit.rewritten and edit.facts.names_relied_on and not applied.may_lose_accuracy():
        names = _listed(sorted(edit.facts.names_relied_on))
        edit.note(f"Input axes that share a name and meet in the graph are taken to be equal: {names}.")
    model = edit.model if edit.rewritten else source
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


def _run_keeping_skipped(source: ir.Model, applied: Pass) -> tuple[Edit, set[str]]:
    """Run the pass. If it removes a skipped node, run it again without the rewrites that did so.

    Also gives the entries of the skip list that stand for nothing.
    """
    also_skipped: dict[str, str] = {}
    unused: set[str] = set()
    for _ in range(MOST_ATTEMPTS):
        model = clone(source)
        inlined = _inline(model, applied.looks_for)
        edit, before = Edit(model, applied.skip, also_skipped), Before(model.graph)
        unmatched = edit.skip_list.unmatched(model)
        _run(applied, edit, before, unused)
        if not edit.rewritten:
            return edit, unmatched
        alive = set(walk.nodes(model.graph))
        lost = [node for node in edit.skipped if node not in alive and node.name not in also_skipped]
        if not lost:
            before.pass_on_names(alive, edit.successors)
            if inlined:
                edit.note(f"These functions were inlined to reach the nodes inside: {_listed(inlined)}.")
            return edit, unmatched
        known = len(also_skipped) + len(unused)
        for node in lost:
            name = before.names[node][0]
            if (needed := before.needed_to_keep(node, alive, edit.rewritten_nodes)) is None:
                unused.add(name)
            for other in (before.names[one][0] for one in needed or () if one not in edit.skipped):
                also_skipped.setdefault(other, f"Rewriting it would remove {name}, which is listed in skip.")
        if len(also_skipped) + len(unused) == known:
            break
    raise WorkbenchError(
        f"{applied.name} cannot leave {before.names[lost[0]][0]} alone. Take it off the skip list, "
        "or leave the pass out."
    )


def _run(applied: Pass, edit: Edit, before: Before, unused: Collection[str]) -> None:
    root = edit.model.graph
    weights = (value for graph in walk.graphs(root) for value in graph.initializers.values())
    named = [value for value in weights if value.name in edit.skip_list.entries]
    with kept_though_dead([*named, *(node for node in edit.skipped if node.name in unused)]):
        applied.run(edit)
        if edit.rewritten:
            remove_dead(root)
            remove_dead_functions(edit.model)
            old_opsets.respell_constants(edit, before.names)
            name_nodes(root)


def _inline(model: ir.Model, op_types: Collection[str]) -> list[str]:
    """The nodes of a body take their call's metadata, and so answer to the call's name."""
    calls = {
        node: dict(node.metadata_props)
        for node in (walk.nodes(model.graph) if model.functions else ())
        if node.op_identifier() in model.functions
    }
    for call in calls:
        call.metadata_props[skipping.REPLACES] = "\n".join(skipping.names_of(call))
    if inlined := inline_holders(model, op_types):
        remove_dead_functions(model)
    for call, metadata in calls.items():
        call.metadata_props.clear()
        call.metadata_props.update(metadata)
    return inlined


def _explain_skips(
    edit: Edit, applied: Pass, unmatched: set[str], source: ir.Model, earlier: Iterable[ir.Model]
) -> None:
    """Refuse an entry that stands for nothing: a misspelt name would leave its node unprotected."""
    declined = {item.node for item in edit.declined}
    unmatched = unmatched.difference(*map(edit.skip_list.naming, declined))
    unknown_names = unmatched
    for model in earlier if unmatched else ():
        unknown_names = skipping.SkipList(unknown_names).unmatched(model)
    if unknown_names:
        known = (node.name or "" for node in walk.nodes(source.graph))
        raise unknown("node", min(unknown_names), known, f"in the skip list of {applied.name}")
    if unmatched:
        edit.note(
            f"These are listed in skip, but an earlier pass removed them: {_listed(sorted(unmatched))}."
        )
    merged = {
        name: node.name
        for node in edit.skipped
        if node.name in declined and not any(edit.skip_list.naming(node.name))
        for name in skipping.earlier_names(node)[::-1]
        if any(edit.skip_list.naming(name))
    }
    if merged:
        name, whole = min(merged.items())
        edit.note(f"A merged node is left alone as a whole. For example, {name} is now part of {whole}.")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:MOST_LISTED]) + ", .." * (len(names) > MOST_LISTED)
