"""Whole-model edits that every pass needs: copying, naming, replacing values, sweeping."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx_ir as ir

from workbench.graph import walk, wiring

_KEPT = "workbench.kept"


def clone(model: ir.Model) -> ir.Model:
    """A copy that shares only its tensors, which are never changed in place."""
    twin = model.clone()
    for root in walk.roots(twin):
        for value in walk.values(root):
            value.type = copy.copy(value.type)  # onnx_ir's clone shares these, and they are mutable
    return twin


def replace_tensors(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Put `change(tensor)` in the place of each initializer's tensor and each attribute's."""
    for root in walk.roots(model):
        for value in walk.values(root):
            if value.const_value is not None:
                value.const_value = change(value.const_value)
        for node in walk.nodes(root):
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, change(attribute.value), attribute.doc_string)


class Names:
    """Hands out names that no node or value has yet."""

    def __init__(self, taken: Iterable[str | None] = (), first: int = 1) -> None:
        self._taken, self._first = set(taken), first
        self._tried: Counter[str] = Counter()

    @classmethod
    def of(cls, root: ir.Graph) -> "Names":
        return cls([*(node.name for node in walk.nodes(root)), *(value.name for value in walk.values(root))])

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{self._first + self._tried[stem]}"
            self._tried[stem] += 1
        self._taken.add(name)
        return name


def name_nodes(root: ir.Graph) -> None:
    """Give nameless nodes and namesakes names of their own, so that reports can point at them."""
    names = Names(node.name for node in walk.nodes(root))
    seen = set()
    for position, node in enumerate(walk.nodes(root)):
        if not node.name or node.name in seen:
            node.name = names.fresh(f"{node.name or node.op_type}_{position}")
        seen.add(node.name)


def name_values(root: ir.Graph, names: Names) -> None:
    """Give namesakes in different graphs names of their own, or a node could come to read the wrong one.

    Operators such as BeamSearch find their subgraphs' inputs and outputs by name, so those names stay.
    """
    graphs = [root, *(graph for node in walk.nodes(root) if node.domain for graph in walk.subgraphs(node))]
    fixed = {value for graph in graphs for value in (*graph.inputs, *graph.outputs)}
    seen = {value.name for value in fixed}
    for value in [value for value in walk.values(root) if value not in fixed]:
        if value.name and value.name in seen:
            value.name = names.fresh(value.name)
        seen.add(value.name)


@contextlib.contextmanager
def kept_though_dead(items: Sequence[ir.Node | ir.Value]) -> Iterator[None]:
    """Meanwhile, `remove_dead` leaves these nodes and initializers."""
    for item in items:
        item.meta[_KEPT] = True
    yield
    for item in items:
        del item.meta[_KEPT]


def remove_dead(root: ir.Graph) -> None:
    """Drop the nodes and initializers that no output depends on. Inputs stay."""
    for node in reversed(root):
        if any(map(walk.is_used, node.outputs)) or _KEPT in node.meta:
            for subgraph in walk.subgraphs(node):
                remove_dead(subgraph)
        else:
            remove(node)
    for name, value in list(root.initializers.items()):
        if not (walk.is_used(value) or value.is_graph_input() or _KEPT in value.meta):
            del root.initializers[name]


def remove(node: ir.Node) -> None:
    """Take an unused node out, and let go of all that it and its subgraphs read."""
    for reader in (node, *(inner for graph in walk.subgraphs(node) for inner in walk.nodes(graph))):
        for index in range(len(reader.inputs)):
            reader.replace_input_with(index, None)
    wiring.unlink(node)


def remove_unused(last: ir.Node | None) -> None:
    """Remove a node that nothing reads, and all that only it needed."""
    pending = [last]
    while pending:
        node = pending.pop()
        if node is not None and node.graph is not None and not any(map(walk.is_used, node.outputs)):
            sources = [value.producer() for value in node.inputs if value is not None]
            remove(node)
            pending += sources


def remove_dead_functions(model: ir.Model) -> None:
    called, pending = set(), [model.graph]
    while pending:
        for node in walk.nodes(pending.pop()):
            identifier = node.op_identifier()
            if identifier in model.functions and identifier not in called:
                called.add(identifier)
                pending.append(model.functions[identifier].graph)
    dropped = [
        model.functions.pop(identifier) for identifier in list(model.functions) if identifier not in called
    ]
    in_use = {node.domain for root in walk.roots(model) for node in walk.nodes(root)}
    for domain in {function.domain for function in dropped} - in_use - {""}:
        model.opset_imports.pop(domain, None)
