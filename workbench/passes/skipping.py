"""Which nodes a skip list stands for.

An entry is a name, or a pattern in which * is any text and ? any one character. A node answers to its own
name, to its weights' names, and to the names of the nodes that earlier passes merged into it.
"""

import fnmatch
import re
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from workbench.graph import walk

REPLACES = "workbench.replaces"  # in a node's metadata, so that a saved file keeps it: a name on each line


class SkipList:
    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.entries = frozenset(entries)
        self._patterns = {
            entry: re.compile(fnmatch.translate(entry.replace("[", "[[]")))
            for entry in self.entries
            if "*" in entry or "?" in entry
        }

    def naming(self, name: str | None) -> Iterator[str]:
        """The entries that stand for this name. A pattern may leave out the slash that starts it."""
        if name in self.entries:
            yield name
        for entry, pattern in self._patterns.items() if name else ():
            if name and (pattern.match(name) or pattern.match(name.removeprefix("/"))):
                yield entry

    def selecting(self, node: ir.Node) -> set[str]:
        """The entries that stand for this node."""
        if not self.entries:
            return set()
        # Unrelated nodes share their small constants, so those count only by their exact names.
        exact = self.entries.intersection(value.name for value in _initializers(node))
        return {*exact, *(entry for name in names_of(node) for entry in self.naming(name))}

    def unmatched(self, model: ir.Model) -> set[str]:
        """The entries that stand for no node and no initializer."""
        left = set(self.entries)
        for graph in (graph for root in walk.roots(model) for graph in walk.graphs(root)) if left else ():
            left.difference_update(*map(self.selecting, graph), graph.initializers)
        return left


def names_of(node: ir.Node) -> list[str]:
    weights = (value.name for value in _initializers(node) if _is_matrix(value))
    return [name for name in (node.name, *earlier_names(node), *weights) if name]


def earlier_names(node: ir.Node) -> list[str]:
    return list(filter(None, node.metadata_props.get(REPLACES, "").split("\n")))


def inherit(node: ir.Node, names: Iterable[str]) -> None:
    """Have the node answer to these names too."""
    own = set(names_of(node))
    if more := [name for name in dict.fromkeys(names) if name not in own]:
        node.metadata_props[REPLACES] = "\n".join([*earlier_names(node), *more])


def _initializers(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and value.is_initializer()]


def _is_matrix(value: ir.Value) -> bool:
    tensor = value.const_value
    return tensor is not None and sum(size != 1 for size in tensor.shape.numpy()) > 1
