"""Which tensor of one model is which of another."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

import onnx_ir as ir

from workbench.graph import pieces, walk

Pairs = dict[ir.Value, ir.Value]  # the second model's tensors, to the first's
TELLING_SIZE = 64  # a smaller constant is too common to know a node by
SAMPLED_ELEMENTS = 256


def pair(before: Sequence[ir.Node], after: Sequence[ir.Node]) -> tuple[Pairs, bool]:
    """The pairs among these nodes' results, and whether they were found by structure and not by name."""
    theirs = {value.name: value for node in before for value in node.outputs if walk.is_used(value)}
    results = [value for node in after for value in node.outputs if walk.is_used(value)]
    by_name = {value: theirs[value.name] for value in results if value.name in theirs}
    # Two exports may both number their tensors, and mean other ones by the same number.
    credible = sum(_operator(mine) == _operator(other) for mine, other in by_name.items())
    if credible >= 0.9 * len(results) or len(by_structure := _by_structure(before, after)) <= 1.1 * credible:
        return by_name, False
    outputs = {mine: other for mine, other in by_name.items() if mine.is_graph_output()}
    taken = set(outputs.values())
    return {mine: other for mine, other in by_structure.items() if other not in taken} | outputs, True


def _operator(value: ir.Value) -> str | None:
    return node.op_type if (node := value.producer()) else None


def _by_structure(before: Sequence[ir.Node], after: Sequence[ir.Node]) -> Pairs:
    """Nodes of one type pair up if they read paired tensors or, failing that, the same weights."""
    pairs: Pairs = {}
    marks = {node: _marks(node) for node in (*before, *after)}
    still_there = {marks[node] for node in after}

    def wiring(node: ir.Node) -> Hashable:
        read = pieces.computed_reads(node)
        return node.op_type, tuple(pairs.get(v, v) if v.producer() else v.name for v in read)

    by_wiring, by_weights = defaultdict(list), defaultdict(list)
    for node in before:
        by_wiring[wiring(node)].append(node)
        if any(size >= TELLING_SIZE for size, _ in marks[node]):
            by_weights[node.op_type, marks[node]].append(node)
    taken: set[ir.Node] = set()
    for node in after:
        alike = [one for one in by_wiring[wiring(node)] if one not in taken]
        twins = [one for one in by_weights[node.op_type, marks[node]] if one not in taken]
        ranked = (
            *(one for one in alike if marks[one] == marks[node]),
            *(one for one in alike if marks[one] not in still_there),  # its weights have changed
            *(twins if len(twins) == 1 else ()),
        )
        if ranked:
            taken.add(ranked[0])
            both = zip(node.outputs, ranked[0].outputs, strict=False)
            pairs |= {mine: other for mine, other in both if walk.is_used(mine) and walk.is_used(other)}
    return pairs


def _marks(node: ir.Node) -> tuple[tuple[int, int], ...]:
    """The size of each constant that the node reads, and a checksum of its start."""
    stored = (walk.stored_tensor(value) for value in node.inputs if value)
    return tuple(
        (tensor.size, zlib.crc32(tensor.numpy().flat[:SAMPLED_ELEMENTS].tobytes()))
        for tensor in stored
        if tensor is not None and tensor.dtype != ir.DataType.STRING
    )
