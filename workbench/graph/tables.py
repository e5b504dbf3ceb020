"""The lookup tables that bound a model's inputs: its vocabulary, and its table of positions."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts

_VIEWS = {
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}
_LOOKUPS = ("Gather", "GatherBlockQuantized", "GatherElements", "GatherND")
_TABLE_INPUT = {  # (operator, index of the ids) -> index of the table
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
}
_POSITION_TABLE_INPUT = {
    ("com.microsoft", "EmbedLayerNormalization"): 3,
    ("com.microsoft", "GroupQueryAttention"): 7,
    ("com.microsoft", "RotaryEmbedding"): 2,
}


def readers(value: ir.Value, through: Collection[str] = _VIEWS) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that read the value's elements, perhaps rearranged, with the index of that input."""
    pending, seen = [value], {value}
    while pending:
        for node, index in pending.pop().uses():
            yield node, index
            passes_on = node.op_type in through and (index == 0 or node.op_type not in _VIEWS)
            if passes_on and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                pending.append(node.outputs[0])


def rows_indexed_by(value: ir.Value, facts: Facts, model: ir.Model) -> int | None:
    """The length of the shortest axis that this value indexes."""
    sizes = []
    for node, index in readers(value, _VIEWS | {"Concat", "Where"}):
        if function := model.functions.get(node.op_identifier()):
            sizes += [
                _rows(node.inputs[function.inputs.index(table)], inner.attributes.get_int("axis", 0), facts)
                for inner, at in readers(function.inputs[index])
                if inner.op_type in _LOOKUPS and at == 1 and (table := inner.inputs[0]) in function.inputs
            ]
        elif node.op_type in _LOOKUPS and index == 1:
            sizes.append(_rows(node.inputs[0], node.attributes.get_int("axis", 0), facts))
        elif (node.op_type, index) in _TABLE_INPUT:
            sizes.append(_rows(walk.optional_input(node, _TABLE_INPUT[node.op_type, index]), 0, facts))
    return min(filter(None, sizes), default=None)


class PositionTable(NamedTuple):
    safe: int | None  # a sequence this long surely fits
    rows: int | None  # a longer one surely does not


def position_table(model: ir.Model, facts: Facts, positions: Collection[ir.Value]) -> PositionTable:
    """How long a sequence the model's tables of positions cover. Nothing is known where it has none."""
    counters, safe, rows = list(positions), [], []
    for node in walk.nodes(model.graph):
        if walk.is_op(node, "Range", "CumSum"):
            counters.append(node.outputs[0])
        elif walk.is_op(node, "Slice"):
            safe.append(_sliced_table(node, facts))
        elif function := model.functions.get(node.op_identifier()):
            tables = [_position_table_read(inner) for inner in function]
            given = [v for formal, v in zip(function.inputs, node.inputs, strict=False) if formal in tables]
            rows += [_rows(table, 0, facts) for table in given if comes_from_file(table)]
        elif table := _position_table_read(node):
            rows.append(_rows(table, 0, facts))
    for counter in counters:
        for node, index, offset in _shifted_readers(counter, facts):
            if size := _table_looked_up(node, index, facts):
                (rows if counter in positions else safe).append(size - offset)
    return PositionTable(_shortest([*safe, *rows]), _shortest(rows))


def _position_table_read(node: ir.Node) -> ir.Value | None:
    if walk.is_op(node, "RotaryEmbedding"):  # without positions, it gets a row for each token and no table
        return walk.optional_input(node, 3) and node.inputs[1]
    index = _POSITION_TABLE_INPUT.get((node.domain, node.op_type))
    return None if index is None else walk.optional_input(node, index)


def _shifted_readers(counter: ir.Value, facts: Facts) -> Iterator[tuple[ir.Node, int, int]]:
    """As `readers`, through arithmetic too, with what was added: RoBERTa, OPT and BART count from 2."""
    pending, seen = [(counter, int(walk.is_op(counter.producer(), "CumSum")))], set()
    while pending:
        value, offset = pending.pop()
        for node, index in readers(value):
            yield node, index, max(offset, 0)
            if walk.is_op(node, "Add", "Sub", "Mul") and node not in seen:
                seen.add(node)
                other = (facts.elements(walk.required_input(node, 1 - index)) or (None,))[0]
                sign = {"Add": 1, "Sub": -1, "Mul": 0}[node.op_type]
                pending.append((node.outputs[0], offset + sign * other if isinstance(other, int) else offset))


def _shortest(sizes: list[int | None]) -> int | None:
    return min((size for size in sizes if size and size >= 8), default=None)  # shorter ones hold shapes


def _table_looked_up(node: ir.Node, index: int, facts: Facts) -> int | None:
    if node.op_type in _LOOKUPS and index == 1 and comes_from_file(node.inputs[0]):
        return _rows(node.inputs[0], node.attributes.get_int("axis", 0), facts)
    return _rows(node.inputs[1], 0, facts) if walk.is_op(node, "RotaryEmbedding") and index == 3 else None


def _sliced_table(node: ir.Node, facts: Facts) -> int | None:
    """The length of a stored table of which a run takes as much as it needs."""
    table, bounds, axes = node.inputs[0], node.inputs[1:3], walk.optional_input(node, 3)
    while earlier := walk.made_by(table, "Slice"):
        table = earlier.inputs[0]
    if not comes_from_file(table) or all(facts.constant(bound) is not None for bound in bounds if bound):
        return None
    sliced = [0] if axes is None or (known := facts.constant(axes)) is None else known.tolist()
    return max(_rows(node.inputs[0], axis, facts) or 0 for axis in sliced)


def comes_from_file(value: ir.Value | None) -> bool:
    while value is not None and walk.is_op(node := value.producer(), "Cast", "Identity", "DequantizeLinear"):
        value = node.inputs[0] if node else None
    return value is not None and walk.is_in_file(value)


def _rows(table: ir.Value | None, axis: int, facts: Facts) -> int | None:
    shape = facts.shape(table) if table else None
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None
