"""A pass's handle on the model that it is rewriting."""

from collections.abc import Callable, Collection
from typing import TypeVar

import onnx_ir as ir

from workbench.graph import walk, wiring
from workbench.graph.builder import Builder
from workbench.graph.editing import Names
from workbench.graph.facts import Facts
from workbench.passes.record import SKIPPED, Decline, Rewrite

M = TypeVar("M")


class Edit:
    """The model, what is known about it, tools to change it, and the record of the changes.

    Replaced nodes need not be removed: the driver sweeps what is dead. A pass that records no rewrite
    has, by definition, changed nothing, and its copy of the model is thrown away.
    """

    def __init__(self, model: ir.Model, skip: Collection[str] = ()) -> None:
        self.model = model
        self.facts = Facts(model)
        self.names = Names.of(model.graph)
        self.rewritten: list[Rewrite] = []
        self.declined: list[Decline] = []
        self.notes: list[str] = []
        self.lossy = False  # set by a pass that has changed results by more than rounding
        self._skip = frozenset(skip)
        self._old_values = set(walk.values(model.graph))
        self._successors: dict[ir.Node, ir.Node] = {}
        # Subgraphs may reuse a name, and a node that came to read the outer value would get the inner one.
        seen = set()
        for value in list(walk.values(model.graph)):
            if value.name and value.name in seen:
                value.name = self.names.fresh(value.name)
            seen.add(value.name)
        self.redirect = wiring.Redirector()
        for node in walk.nodes(model.graph):
            wiring.prepare(node)

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    def skips(self, node: ir.Node) -> bool:
        return node.name in self._skip

    def each_match(
        self, match: Callable[[ir.Node, Facts], M | str | None], rewrite: Callable[[M, "Edit"], str]
    ) -> None:
        """Offer each node, in subgraphs too, to `match`; then rewrite it, or record why not."""
        for node in list(walk.nodes(self.model.graph)):
            if node.graph is None or not any(map(walk.is_used, node.outputs)):
                continue
            found = match(node, self.facts)
            if found is None:
                continue
            if self.skips(node):
                self.decline(node, SKIPPED)
            elif isinstance(found, str):
                self.decline(node, found)
            else:
                self.record(node, rewrite(found, self) or "rewritten")

    def before(self, node: ir.Node, stem: str = "") -> Builder:
        """A builder that puts nodes in front of `node`, and names them after it or after `stem`."""
        assert node.graph is not None
        return self.builder(node.graph, stem or node.name or node.op_type, node)

    def builder(self, graph: ir.Graph, stem: str, before: ir.Node | None) -> Builder:
        """One that puts nodes in front of `before`, or else at the end of `graph`."""
        in_nodes = self.model.ir_version < 4  # there a new initializer would be a new input
        return Builder(
            graph, opset=self.opset, names=self.names, stem=stem, before=before, constant_nodes=in_nodes
        )

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Make all that reads a node's output `old` read `new`, which must hold the same.

        A value that this pass made takes over the old name, so outputs keep theirs and the two models
        can be compared tensor by tensor.
        """
        producer = old.producer()
        assert producer is not None
        adoptable = new not in self._old_values and new.producer() is not None and new.graph is old.graph
        if old.is_graph_output() and not adoptable:
            new, adoptable = self.before(producer).op("Identity", new), True
        if adoptable:
            name = old.name
            old.name = self.names.fresh(f"{name}/replaced")
            new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
            new.metadata_props.update(old.metadata_props)
            if old in self._old_values:
                self._old_values.add(new)
        self.redirect(old, new)
        if successor := new.producer():
            self._successors.setdefault(producer, successor)

    def import_domain(self, domain: str, version: int = 1) -> None:
        self.model.opset_imports.setdefault(domain, version)

    def record(self, node: ir.Node, description: str, kind: str = "") -> None:
        shown = self._successors.get(node, node)
        self.rewritten.append(Rewrite(node.name or "", node.op_type, description, shown.name, kind))

    def point_at(self, node: ir.Node, replacement: ir.Node) -> None:
        """Name the node to show for the rewrite of `node`, if not the one that gives its result."""
        self._successors[node] = replacement

    def decline(self, node: ir.Node, reason: str) -> None:
        self.declined.append(Decline(node.name or "", node.op_type, reason))

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)
