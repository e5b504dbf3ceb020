"""Two snapshots, node by node: what was removed, added, changed and declined, and what stands for what."""

import itertools
from collections import defaultdict, deque

import onnx_ir as ir

from workbench.graph import walk
from workbench.model import Model

SIDES = ("before", "after")
LANDMARKS = ("Conv", "Softmax", "MatMul", "Gemm")


class Diff:
    def __init__(self, before: Model, after: Model) -> None:
        self.models = {"before": before, "after": after}
        self.nodes = {
            side: {node.name or "": node for node in walk.nodes(model.ir.graph)}
            for side, model in self.models.items()
        }
        old, new = self.nodes["before"], self.nodes["after"]
        self.stories: defaultdict[str, list[str]] = defaultdict(list)  # what the passes said of each node
        self._successors: dict[str, str] = {}
        both: dict[str, str] = {}
        for step in after.steps:
            for decline in step.declined:
                both.setdefault(decline.node, "declined")
                self.stories[decline.node].append(f"{step.name} declined: {decline.reason}")
            for rewrite in step.rewritten:
                both[rewrite.node] = "changed"
                for name in {rewrite.node, rewrite.replacement or rewrite.node}:
                    self.stories[name].append(f"{step.name}: {rewrite.description}")
                if rewrite.replacement not in (None, rewrite.node):
                    self._successors[rewrite.node] = rewrite.replacement or ""
        self._predecessors = {new: old for old, new in self._successors.items()}
        both = {name: mark for name, mark in both.items() if name in old and name in new}
        self.marks = {
            "before": both | {name: "removed" for name in old if name not in new},
            "after": both | {name: "added" for name in new if name not in old},
        }

    def first_change(self) -> str:
        """Where to look first: the first rewrite, or else the start of the real work."""
        rewritten = (item.node for step in self.models["after"].steps for item in step.rewritten)
        nodes = self.nodes["before"]
        working = (name for op_type in LANDMARKS for name in nodes if nodes[name].op_type == op_type)
        return next(filter(self.knows, itertools.chain(rewritten, working, nodes)), "")

    def knows(self, name: str) -> bool:
        return any(self.counterpart(name, side) for side in SIDES)

    def counterpart(self, name: str, side: str) -> str | None:
        """The node itself if `side` has it, or else the nearest that gives or takes its result there."""
        other = self.nodes["after" if side == "before" else "before"]
        links = self._successors if side == "after" else self._predecessors
        pending, seen = deque([name]), set()
        while pending:
            name = pending.popleft()
            if name in self.nodes[side]:
                return name
            if name not in seen:
                seen.add(name)
                pending.extend([links[name]] if name in links else _readers(other.get(name)))
        return None

    def rewritten_as_one(self) -> dict[str, str]:
        """For each node that a rewrite removed or added, the original's node that stands for that rewrite."""
        marks, groups = self.marks, {}
        for name in (name for name, mark in marks["after"].items() if mark == "added"):
            if (found := self.counterpart(name, "before") or "") in marks["before"]:
                groups[name] = found
        makers = {value.name: name for name, node in self.nodes["after"].items() for value in node.outputs}
        for name, node in reversed(self.nodes["before"].items()):  # readers come first
            if marks["before"].get(name) == "removed":
                heirs = self._successors.get(name), *(makers.get(value.name) for value in node.outputs)
                near = (groups[one] for one in (*heirs, *_readers(node)) if one in groups)
                groups[name] = next(near, name)
        return {name: group for name, group in groups.items() if name != group}

    def drawn(self, name: str, side: str) -> ir.Node | None:
        """The node to scroll to. A constant is drawn inside the node that reads it."""
        node = self.nodes[side].get(self.counterpart(name, side) or "")
        return next(iter(node.successors()), node) if node and walk.is_op(node, "Constant") else node

    def search(self, query: str) -> list[str]:
        """The nodes of an operator if `query` names one, or else all with it in their name or operator."""
        query, nodes = query.strip().lower(), self.nodes["before"] | self.nodes["after"]
        exact = [name for name, node in nodes.items() if query in (node.op_type.lower(), name.lower())]
        partial = (name for name, node in nodes.items() if query in f"{name}\n{node.op_type}".lower())
        return (exact or list(partial)) if query else []


def _readers(node: ir.Node | None) -> list[str]:
    return [reader.name or "" for reader in node.successors()] if node else []
