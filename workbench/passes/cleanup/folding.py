"""Constant folding that neither inflates the file nor undoes quantisation."""

import math

import onnx_ir as ir

from workbench.graph import walk, wiring
from workbench.graph.arrays import Array
from workbench.passes import old_opsets
from workbench.passes.cleanup.cleaner import SMALL_BYTES, Cleaner
from workbench.passes.operands import is_stored, unpacks

NODE_BYTES = 24  # the least that a node takes in a file

_QUANTISED = "It unpacks quantised or half-precision weights, which folding would store at full width."


def fold(node: ir.Node, cleaner: Cleaner) -> str | None:
    facts = cleaner.facts
    if not node.outputs or not facts.is_constant(node.outputs[0]):
        return None
    outputs = [value for value in node.outputs if walk.is_used(value)]
    literal = walk.is_op(node, "Constant")
    if literal and (node.outputs[0].is_graph_output() or cleaner.keeps_constant_nodes):
        return None
    if cleaner.keeps_constant_nodes and old_opsets.is_respelt(node, cleaner.edit.opset):
        return None
    if not literal and not _may_fold(node, outputs, cleaner):
        return None
    arrays = [facts.constant(value) if facts.is_constant(value) else None for value in outputs]
    found = [array for array in arrays if array is not None and array.dtype.kind not in "OSU"]
    if len(found) < len(outputs):
        return None
    if cleaner.edit.opset < 9 and any(
        value.is_graph_output() and array.dtype.kind != "f"
        for value, array in zip(outputs, found, strict=True)
    ):
        return None  # an output takes a Constant node, which could hold only floats then
    if not literal and not _pay(node, sum(array.nbytes for array in found), cleaner):
        return None
    results = {
        value: _store(node, value, array, cleaner) for value, array in zip(outputs, found, strict=True)
    }
    cleaner.forward(node, *map(results.get, node.outputs))
    return "Stored as an initializer" if literal else "Folded into a constant"


def _may_fold(node: ir.Node, outputs: list[ir.Value], cleaner: Cleaner) -> bool:
    """All that can be told before anything is computed."""
    inputs = [value for value in node.inputs if value is not None]
    if unpacks(node, cleaner.facts):
        cleaner.reasons[node] = _QUANTISED
    elif node.op_type in ("Shape", "Size") or not any(_is_protected(value, cleaner) for value in inputs):
        return _fits(node, sum(_bytes(value, cleaner) for value in outputs), cleaner)
    cleaner.unfoldable.update(node.outputs)
    return False


def _is_protected(value: ir.Value, cleaner: Cleaner) -> bool:
    producer = value.producer()
    return value in cleaner.unfoldable or (producer is not None and cleaner.edit.skips(producer))


def _fits(node: ir.Node, size: int, cleaner: Cleaner) -> bool:
    room = min(cleaner.room, SMALL_BYTES)
    if size <= room or size <= room + _freed(node, cleaner):
        return True
    cleaner.reasons[node] = "Its result is constant, but storing that would make the file larger."
    return False


def _pay(node: ir.Node, size: int, cleaner: Cleaner) -> bool:
    if not _fits(node, size, cleaner):
        return False
    if size > NODE_BYTES:
        cleaner.room += NODE_BYTES + _freed(node, cleaner) - size
    return True


def _freed(node: ir.Node, cleaner: Cleaner) -> int:
    """The bytes of the stored tensors that go once `node` is folded, or its share of them."""
    total = 0
    for value in set(node.inputs):
        if value is None or not is_stored(value) or value.is_graph_output():
            continue
        size = _bytes(value, cleaner)
        if size > NODE_BYTES and wiring.use_count(value) <= 64:
            readers = set(value.consumers())
            total += size if len(readers) == 1 else _share(node, readers, size, cleaner)
    return total


def _share(node: ir.Node, readers: set[ir.Node], size: int, cleaner: Cleaner) -> int:
    """Slices that cut a weight up take no more room together than it does."""
    if not all(walk.is_op(r, "Slice", "Gather") and not cleaner.edit.skips(r) for r in readers):
        return 0
    parts = {reader: reader.outputs[0] for reader in readers}
    if not all(map(cleaner.facts.is_constant, parts.values())):
        return 0
    return (
        _bytes(parts[node], cleaner) if sum(_bytes(part, cleaner) for part in parts.values()) <= size else 0
    )


def _bytes(value: ir.Value, cleaner: Cleaner) -> int:
    """0 where only computing the value will tell."""
    dtype, shape = cleaner.facts.dtype(value), cleaner.facts.shape(value)
    if dtype is None or dtype == ir.DataType.STRING or shape is None:
        return 0
    return math.ceil(math.prod(dim if isinstance(dim, int) else 0 for dim in shape) * dtype.itemsize)


def _store(node: ir.Node, old: ir.Value, array: Array, cleaner: Cleaner) -> ir.Value:
    if old.is_graph_output():
        return cleaner.edit.before(node).op("Constant", value=ir.Tensor(array))
    name = old.name or "constant"
    known = len(cleaner.in_reach.constants.maps[0])
    new = cleaner.constant(array, name)
    if array.nbytes > SMALL_BYTES or len(cleaner.in_reach.constants.maps[0]) > known:  # it is new
        old.name, new.name = cleaner.edit.names.fresh(f"{name}/replaced"), name
    return new
