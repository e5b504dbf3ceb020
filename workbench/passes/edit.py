"""A pass's handle on the model that it is rewriting."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

import onnx_ir as ir

from workbench.graph import walk, wiring
from workbench.graph.builder import Builder
from workbench.graph.editing import Names, name_values
from workbench.graph.facts import Facts
from workbench.interface import ModelInterface, Role
from workbench.passes.record import SKIPPED, Decline, Declined, Done, Rewrite
from workbench.passes.skipping import SkipList

M = TypeVar("M")


class Edit:
    """The model, what is known about it, tools to change it, and the record of the changes.

    Replaced nodes need not be removed: the driver removes what is dead. A pass that records no rewrite
    has, by definition, changed nothing, and its copy of the model is thrown away.
    """

    def __init__(
        self, model: ir.Model, skip: Collection[str] = (), also_skipped: Mapping[str, str] | None = None
    ) -> None:
        """`also_skipped` are the exact names of further nodes to leave alone, each with its reason."""
        self.model = model
        self.facts = Facts(model, _equal_by_role(model))
        self.names = Names.of(model.graph)
        self.rewritten: list[Rewrite] = []
        self.rewritten_nodes: set[ir.Node] = set()
        self.declined: list[Decline] = []
        self.notes: list[str] = []
        self.lossy = False  # set by a pass that has changed results by more than rounding
        self.successors: dict[ir.Node, ir.Node] = {}
        self.skip_list, self._also_skipped = SkipList(skip), also_skipped or {}
        self.skipped: dict[ir.Node, str] = {}  # with the reason to give
        self._old_values = set(walk.values(model.graph))
        for node in walk.nodes(model.graph):
            wiring.prepare(node)
            if self.skip_list.selecting(node):
                self.skipped[node] = SKIPPED
            elif node.name and node.name in self._also_skipped:
                self.skipped[node] = self._also_skipped[node.name]
        name_values(model.graph, self.names)
        self.redirect = wiring.Redirector()

    def fresh(self, also_skipped: Iterable[ir.Node] = ()) -> "Edit":
        """Another handle on the same model, with the same skip list but its own facts and record."""
        more = {node.name or "": SKIPPED for node in also_skipped}
        return Edit(self.model, self.skip_list.entries, {**more, **self._also_skipped})

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    def skips(self, item: ir.Node | ir.Value) -> bool:
        """Whether the user wants this node, or this input, output or initializer, left alone."""
        return item in self.skipped if isinstance(item, ir.Node) else any(self.skip_list.naming(item.name))

    def each_match(
        self, match: Callable[[ir.Node, Facts], M | str | None], rewrite: Callable[[M, "Edit"], str | Done]
    ) -> None:
        """Offer each node, in subgraphs too, to `match`; then rewrite it, or record why not."""
        for node, found in self.matches(match):
            done = rewrite(found, self) or "rewritten"
            self.record(node, *(done if isinstance(done, Done) else (done,)))

    def matches(self, match: Callable[[ir.Node, Facts], M | str | None]) -> Iterator[tuple[ir.Node, M]]:
        """Each node that `match` accepts and that is not skipped. The other candidates are declined."""
        for node in list(walk.nodes(self.model.graph)):
            if node.graph is None or not any(map(walk.is_used, node.outputs)):
                continue
            try:
                found = match(node, self.facts)
            except Declined as reason:
                found = str(reason)
            if found is None:
                continue
            if self.skips(node):
                self.decline(node, SKIPPED)
            elif isinstance(found, str):
                self.decline(node, found)
            else:
                yield node, found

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
            self.successors.setdefault(producer, successor)

    def import_domain(self, domain: str, version: int = 1) -> None:
        self.model.opset_imports.setdefault(domain, version)

    def record(self, node: ir.Node, description: str, kind: str = "") -> None:
        shown = self.successors.get(node, node)
        self.rewritten.append(Rewrite(node.name or "", node.op_type, description, shown.name, kind))
        self.rewritten_nodes.add(node)

    def record_value(self, value: ir.Value, role: str, description: str) -> None:
        """Record a change to what is no node. `role` is Input, Output or Initializer."""
        self.rewritten.append(Rewrite(value.name or "", role, description))

    def declines_value(self, value: ir.Value, role: str) -> bool:
        """Whether it is listed in skip, which is then recorded."""
        if skipped := self.skips(value):
            self.declined.append(Decline(value.name or "", role, SKIPPED))
        return skipped

    def point_at(self, node: ir.Node, replacement: ir.Node) -> None:
        """Name the node to show for the rewrite of `node`, if not the one that gives its result."""
        self.successors[node] = replacement

    def decline(self, node: ir.Node, reason: str) -> None:
        reason = self.skipped.get(node, reason) if reason is SKIPPED else reason
        self.declined.append(Decline(node.name or "", node.op_type, reason))

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)


def _equal_by_role(model: ir.Model) -> set[tuple[ir.Value, int]]:
    """The axes on which the inputs that describe one batch of tokens must agree."""
    inputs = ModelInterface(model).inputs if all(value.dtype for value in model.graph.inputs) else ()
    own = [item for item in inputs if not item.is_encoder_side]
    roles = [item.role for item in own]
    if roles.count(Role.TOKENS) + roles.count(Role.EMBEDDINGS) != 1 or roles.count(Role.MASK) > 1:
        return set()
    per_token = {Role.TOKENS, Role.EMBEDDINGS, Role.TOKEN_TYPES, Role.POSITIONS}
    if Role.CACHE not in roles:  # or else the mask covers the past too
        per_token.add(Role.MASK)
    batches = {(item.value, 0) for item in inputs if item.role in (*per_token, Role.MASK, Role.CACHE)}
    return batches | {(item.value, 1) for item in own if item.role in per_token}
