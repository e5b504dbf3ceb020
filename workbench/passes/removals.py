"""What became of the nodes that a pass removed: which rewrite took each, and which node replaces it."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping

import onnx_ir as ir

from workbench.graph import walk
from workbench.passes import skipping


class Before:
    """A graph's nodes, names and wiring, noted before a pass changes them."""

    def __init__(self, root: ir.Graph) -> None:
        self.names = {node: skipping.names_of(node) for node in walk.nodes(root)}
        self._results = {value.producer() for value in root.outputs}
        self._readers: dict[ir.Node | None, list[ir.Node]] = defaultdict(list)
        self._sources: dict[ir.Node, list[ir.Node]] = {}
        for node in self.names:
            read = (*node.inputs, *(value for graph in walk.subgraphs(node) for value in graph.outputs))
            self._sources[node] = [source for value in read if value and (source := value.producer())]
            for source in self._sources[node]:
                self._readers[source].append(node)

    def pass_on_names(self, alive: Collection[ir.Node], successors: Mapping[ir.Node, ir.Node]) -> None:
        """A new node answers to the names of the node that it replaces, and of those that only fed that."""
        heirs: dict[ir.Node, ir.Node] = {}
        names: dict[ir.Node, list[str]] = defaultdict(list)
        for node in reversed(self.names):
            if node in alive or walk.is_op(node, "Constant"):
                continue
            heir = successors.get(node)
            while heir and heir in successors and heir not in alive and heir not in self.names:
                heir = successors[heir]
            heir = heir or next(filter(None, map(heirs.get, self._readers[node])), None)
            if heir is not None and heir in alive and heir not in self.names:
                heirs[node] = heir
                names[heir] += self.names[node]
        for heir, inherited in names.items():
            skipping.inherit(heir, reversed(inherited))

    def needed_to_keep(
        self, lost: ir.Node, alive: Collection[ir.Node], rewritten: Collection[ir.Node]
    ) -> list[ir.Node] | None:
        """The nodes to leave alone so that `lost` stays in use. None if it never was."""

        def onwards(node: ir.Node) -> list[ir.Node]:
            return self._readers[node]

        def backwards(node: ir.Node) -> list[ir.Node]:
            return [source for source in self._sources[node] if source not in alive]

        path = _shortest_path(lost, onwards, lambda node: node in alive or node in self._results)
        if path is None:
            return None
        path = [node for node in path if node not in alive or node in rewritten]
        if not any(node in rewritten for node in path):  # the rewrite is recorded at an earlier node
            path += _shortest_path(path[-1], backwards, rewritten.__contains__) or ()
        return path


def _shortest_path(
    start: ir.Node, neighbours: Callable[[ir.Node], Iterable[ir.Node]], is_goal: Callable[[ir.Node], bool]
) -> list[ir.Node] | None:
    came_from: dict[ir.Node, ir.Node | None] = {start: None}
    pending = deque([start])
    while pending:
        if is_goal(node := pending.popleft()):
            path = [node]
            while (previous := came_from[path[-1]]) is not None:
                path.append(previous)
            return path[::-1]
        for neighbour in neighbours(node):
            if neighbour not in came_from:
                came_from[neighbour] = node
                pending.append(neighbour)
    return None
