"""The `cleanup` pass: sweeps of small, exact rules, until none applies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import remove_dead
from workbench.passes.base import Pass
from workbench.passes.cleanup import branches, chains, duplicates, folding, no_ops, sizes, views
from workbench.passes.cleanup.sweep import Scope, Sweep
from workbench.passes.edit import Edit

MOST_SWEEPS = 8  # a sweep takes a whole chain at once, so two or three are the rule

Rule = Callable[[ir.Node, Sweep], str | None]
"""Changes the graph and says how, in words that are the same for every node; or gives None."""

_RULES: tuple[Rule, ...] = (
    folding.fold,
    no_ops.bypass,
    sizes.share,
    views.simplify,
    chains.shorten,
    duplicates.merge_node,
)


@dataclass(frozen=True)
class Cleanup(Pass):
    """Fold constants and shape arithmetic; remove dead code, duplicates and nodes that do nothing."""

    name = "cleanup"
    looks_for = frozenset({"Constant", "If", "Shape", *no_ops.OP_TYPES, *views.OP_TYPES})
    recipe_order = 60
    tune_values: ClassVar = {}

    def run(self, edit: Edit) -> None:
        root, sweep = edit.model.graph, Sweep(edit)
        _remove_unused(sweep)
        for number in range(MOST_SWEEPS):
            if sweep.learnt:
                edit.facts.forget()
            edit.facts.survey()
            sweep.changed = sweep.learnt = False
            _sweep_graph(root, sweep, first=number == 0)
            remove_dead(root)
            if not sweep.changed:
                break
        sweep.report()


def _remove_unused(sweep: Sweep) -> None:
    root = sweep.edit.model.graph
    nodes = list(walk.nodes(root))
    weights = [value for graph in walk.graphs(root) for value in graph.initializers.values()]
    remove_dead(root)
    for node in nodes:
        if node.graph is None:
            sweep.record(node, "Removed: nothing reads it")
    for value in weights:
        if not value.is_initializer():
            sweep.record_weight(value, "Removed: nothing reads it")


def _sweep_graph(graph: ir.Graph, sweep: Sweep, first: bool) -> None:
    outer = sweep.scope
    sweep.scope = Scope(graph, outer)
    duplicates.merge_weights(graph, sweep, large_too=first)
    sizes.note_inputs(graph, sweep)
    pending = list(reversed(graph))
    while pending:
        node = pending.pop()
        if not sweep.edit.skips(node):
            if (moved := branches.inline(node, sweep)) is not None:
                pending += reversed(moved)
                continue
            _apply_rules(node, sweep)
        if node.graph is not None:
            for subgraph in walk.subgraphs(node):
                _sweep_graph(subgraph, sweep, first)
    sweep.scope = outer


def _apply_rules(node: ir.Node, sweep: Sweep) -> None:
    for rule in _RULES:
        if description := rule(node, sweep):
            sweep.record(node, description)
            if node.graph is None:
                return
