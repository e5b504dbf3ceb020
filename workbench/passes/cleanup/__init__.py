"""The `cleanup` pass: rounds of small, exact rules, until none applies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import remove_dead
from workbench.passes.base import Pass
from workbench.passes.cleanup import branches, chains, duplicates, folding, no_ops, sizes, views
from workbench.passes.cleanup.cleaner import Cleaner, InReach
from workbench.passes.edit import Edit

MOST_ROUNDS = 8  # a round takes a whole chain at once, so two or three are the rule

Rule = Callable[[ir.Node, Cleaner], str | None]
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
        root, cleaner = edit.model.graph, Cleaner(edit)
        _remove_unused(cleaner)
        for number in range(MOST_ROUNDS):
            if cleaner.learnt:
                edit.facts.forget()
            edit.facts.survey()
            cleaner.changed = cleaner.learnt = False
            _clean_graph(root, cleaner, first=number == 0)
            remove_dead(root)
            if not cleaner.changed:
                break
        cleaner.report()


def _remove_unused(cleaner: Cleaner) -> None:
    root = cleaner.edit.model.graph
    nodes = list(walk.nodes(root))
    weights = [value for graph in walk.graphs(root) for value in graph.initializers.values()]
    remove_dead(root)
    for node in nodes:
        if node.graph is None:
            cleaner.record(node, "Removed: nothing reads it")
    for value in weights:
        if not value.is_initializer():
            cleaner.record_weight(value, "Removed: nothing reads it")


def _clean_graph(graph: ir.Graph, cleaner: Cleaner, first: bool) -> None:
    outer = cleaner.in_reach
    cleaner.in_reach = InReach(graph, outer)
    duplicates.merge_weights(graph, cleaner, large_too=first)
    sizes.note_inputs(graph, cleaner)
    pending = list(reversed(graph))
    while pending:
        node = pending.pop()
        if not cleaner.edit.skips(node):
            if (moved := branches.inline(node, cleaner)) is not None:
                pending += reversed(moved)
                continue
            _apply_rules(node, cleaner)
        if node.graph is not None:
            for subgraph in walk.subgraphs(node):
                _clean_graph(subgraph, cleaner, first)
    cleaner.in_reach = outer


def _apply_rules(node: ir.Node, cleaner: Cleaner) -> None:
    for rule in _RULES:
        if description := rule(node, cleaner):
            cleaner.record(node, description)
            if node.graph is None:
                return
