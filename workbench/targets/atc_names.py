"""From the names in an ATC log back to the model's nodes.

ATC keeps a node's name and adds to it: `PartitionedCall_NODE_PART_N` for the parts that it splits a node
into, `NODE/Square` for a replacement, `NODE_ascend_mbatch_batch_N` for each batch size, `OWNER_0_BRANCH/NODE`
inside a subgraph, and `NODE1NODE2` for a fusion. What it inserts by itself is called `trans_TYPE_N`.
"""

import enum
import re
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from workbench.graph import walk

_INSERTED = re.compile(r"trans_[a-z0-9]+_\d+|atomic_addr_clean|node_output$|memset", re.IGNORECASE)
_SPLIT = re.compile(r"partitionedcall_(.+)_\d+", re.IGNORECASE)
_BATCH = re.compile(r"_ascend_mbatch_batch_\d+.*", re.IGNORECASE)
_NUMBERED = re.compile(r"([a-z][a-z0-9]*_\d+)(?:[_/].*)?", re.IGNORECASE)
_OPERATORS = {schema.name.lower(): schema.name for schema in onnx.defs.get_all_schemas()}


class NameOrigin(enum.Enum):
    NODE = "node"
    PART = "part"  # ATC made it from the node
    COMPILER = "compiler"  # ATC inserted it
    INPUT = "input"
    UNKNOWN = "unknown"  # the model has nothing of the kind


class Nodes:
    """A model's nodes, to be found by ATC's names in any letter case."""

    def __init__(self, model: ir.Model) -> None:
        self._exact = {node.name or "": node for node in walk.nodes(model.graph)}
        self._folded = {name.lower(): node for name, node in reversed(self._exact.items())}

    def trace(self, name: str) -> tuple[ir.Node | None, NameOrigin]:
        if node := self._named(name):
            return node, NameOrigin.NODE
        if _INSERTED.match(name):
            return None, NameOrigin.COMPILER
        node = next(filter(None, map(self._named, _stems(name))), None)
        return node, NameOrigin.PART if node else NameOrigin.UNKNOWN

    def _named(self, name: str) -> ir.Node | None:
        return self._exact.get(name) or self._folded.get(name.lower())


def guess(name: str) -> tuple[str | None, NameOrigin]:
    """The node's name as far as ATC's own tells it, for when there is no model."""
    if _INSERTED.match(name):
        return None, NameOrigin.COMPILER
    stem = _BATCH.sub("", name)
    if split := _SPLIT.fullmatch(stem):
        stem = split[1].rpartition("_")[0] or split[1]
    if (numbered := _NUMBERED.fullmatch(stem)) and operator_in(numbered[1]):
        stem = numbered[1]
    elif operator_in(parent := stem.rpartition("/")[0]):  # /layer/Pow/Square
        stem = parent
    return stem, NameOrigin.NODE if stem == name else NameOrigin.PART


def operator_in(node_name: str) -> str | None:
    """The operator that an exporter's name for a node spells out, as `Mul_7` and `/layer/Mul` do."""
    last = node_name.rpartition("/")[2].lower().removeprefix("node_")
    return _OPERATORS.get(last.partition("_")[0])


def _stems(name: str) -> Iterator[str]:
    """The stretches of the name that could be a node's, likeliest first."""
    bare = re.sub("^partitionedcall_", "", name, flags=re.IGNORECASE)
    in_branch = re.search(r".*_branch/", bare, re.IGNORECASE | re.DOTALL) if "/" in bare else None
    for text in (bare[in_branch.end() :], bare) if in_branch else (bare,):
        for end in range(len(text), 0, -1):
            last, rest = text[end - 1], text[end:]
            cuts_number = re.match(r"_\d+(?:$|[_/])", rest) and not last.isdigit()  # Mul is not Mul_7
            is_fused = last.isdigit() and rest[:1].isalpha()
            if (rest[:1] in ("", "_", "/") or is_fused) and not (cuts_number and _is_own_number(name, rest)):
                yield text[:end]


def _is_own_number(name: str, rest: str) -> bool:
    """Whether the number that starts `rest` is the exporter's. The last of a split's name is ATC's."""
    return not (_SPLIT.fullmatch(name) and rest[1:].isdigit())
