"""Which tensor of one model is which of another."""

import zlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from workbench.graph import pieces, walk

Pairs = dict[ir.Value, ir.Value]  # the second model's tensors, to the first's
TELLING_SIZE = 64  # a smaller constant is too common to know a node by
SAMPLED_ELEMENTS = 256
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def pair(before: Sequence[ir.Node], after: Sequence[ir.Node]) -> tuple[Pairs, bool]:
    """The pairs among these nodes' results, and whether they were found by structure and not by name."""
    pairs, by_structure = _by_name_or_structure(before, after)
    for mine, other in list(pairs.items()):
        if (restored := _restored(mine)) and not _restored(other):
            pairs.setdefault(restored, pairs.pop(mine))
    return pairs, by_structure


def layer_behind(value: ir.Value, other: ir.Value) -> ir.Node | None:
    """The node whose result `value` is after being quantised and restored, unless its equal is that too."""
    restorer = walk.made_by(value, "DequantizeLinear")
    quantizer = restorer and walk.made_by(restorer.inputs[0], "QuantizeLinear")
    if quantizer is None or walk.made_by(other, "DequantizeLinear"):
        return None
    return walk.required_input(quantizer, 0).producer()


def _restored(value: ir.Value) -> ir.Value | None:
    """What later nodes read in its place, if it is only ever quantised.

    A quantiser may do the work of a Relu or a Clip, whose name the tensor before it then gets.
    """
    readers = value.consumers()
    if (
        value.is_graph_output()
        or not readers
        or not all(walk.is_op(one, "QuantizeLinear") for one in readers)
    ):
        return None
    restorers = (node for node in readers[0].outputs[0].consumers() if walk.is_op(node, "DequantizeLinear"))
    return next((node.outputs[0] for node in restorers), None)


def _by_name_or_structure(before: Sequence[ir.Node], after: Sequence[ir.Node]) -> tuple[Pairs, bool]:
    theirs = {value.name: value for node in before for value in node.outputs if walk.is_used(value)}
    results = [value for node in after for value in node.outputs if walk.is_used(value)]
    by_name = {value: theirs[value.name] for value in results if value.name in theirs}
    # Two exports may both number their tensors, and mean other ones by the same number.
    credible = sum(_operator(mine) == _operator(other) for mine, other in by_name.items())
    if credible >= 0.9 * len(results) or len(by_structure := _by_structure(before, after)) <= 1.1 * credible:
        return by_name, False
    outputs = {mine: other for mine, other in by_name.items() if mine.is_graph_output()}
    return by_structure | outputs, True


def _operator(value: ir.Value) -> str | None:
    return node.op_type if (node := value.producer()) else None


def _by_structure(before: Sequence[ir.Node], after: Sequence[ir.Node]) -> Pairs:
    """Nodes of one type pair up if they read paired tensors or, failing that, the same weights."""
    pairs: Pairs = {}
    marks = {node: _marks(node) for node in (*before, *after)}
    still_there = {marks[node] for node in after}

    def wiring(node: ir.Node) -> Hashable:
        read = map(_uncast, pieces.computed_reads(node))
        return node.op_type, tuple(pairs.get(v, v) if v.producer() else v.name for v in read)

    def sizes(node: ir.Node) -> list[int]:
        return [size for size, _ in marks[node]]

    by_wiring, by_weights = defaultdict(list), defaultdict(list)
    for node in before:
        by_wiring[wiring(node)].append(node)
        if any(size >= TELLING_SIZE for size, _ in marks[node]):
            by_weights[node.op_type, marks[node]].append(node)
    changed = defaultdict(list)  # the nodes whose weights the second model no longer has
    for node in (node for group in by_weights.values() for node in group if marks[node] not in still_there):
        changed[node.op_type, *sizes(node)].append(node)
    taken: set[ir.Node] = set()
    for node in (node for node in after if not _is_cast(node)):
        alike = [one for one in by_wiring[wiring(node)] if one not in taken]
        twins = [one for one in by_weights[node.op_type, marks[node]] if one not in taken]
        kin = [one for one in changed[node.op_type, *sizes(node)] if one not in taken]
        ranked = (
            *(one for one in alike if marks[one] == marks[node]),
            *(
                one for one in alike if marks[one] not in still_there and sizes(one) == sizes(node)
            ),  # its weights have changed
            *(twins if len(twins) == 1 else ()),
            *(kin if len(kin) == 1 and not by_weights[node.op_type, marks[node]] else ()),
        )
        if ranked:
            taken.add(ranked[0])
            both = zip(node.outputs, ranked[0].outputs, strict=False)
            pairs |= {mine: other for mine, other in both if walk.is_used(mine) and walk.is_used(other)}
    return pairs


def _is_cast(node: ir.Node) -> bool:
    return walk.is_op(node, "Cast", "Identity") and bool(pieces.computed_reads(node))


def _uncast(value: ir.Value) -> ir.Value:
    """`fp16` puts Casts between nodes that were neighbours."""
    while (node := value.producer()) and _is_cast(node):
        value = walk.required_input(node, 0)
    return value


@np.errstate(over="ignore")
def _checksum(tensor: ir.TensorProtocol) -> int:
    """Of its start, and the same in fp32 and fp16."""
    start = tensor.numpy().flat[:SAMPLED_ELEMENTS]
    return zlib.crc32((start.astype(np.float16) if tensor.dtype.is_floating_point() else start).tobytes())


def _marks(node: ir.Node) -> tuple[tuple[int, int], ...]:
    """The size of each constant that the node reads, and its checksum."""
    stored = (walk.stored_tensor(value) for value in node.inputs if value)
    return tuple(
        (tensor.size, _checksum(tensor))
        for tensor in stored
        if tensor is not None and tensor.dtype != ir.DataType.STRING
    )
