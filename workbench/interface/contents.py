"""What the graph expects to find in an input: sizes, lengths, known categories, or a switch."""

import math
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from workbench.graph import tables, walk
from workbench.graph.facts import Dim, Facts

_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_SIZE_INPUT = {"Reshape": 1, "Expand": 1, "Tile": 1, "Resize": 3, "ConstantOfShape": 0, "AffineGrid": 1}
_SIZE_ARITHMETIC = {
    *("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Gather", "Split", "Concat"),
    *("Add", "Sub", "Mul", "Div", "Floor", "Ceil", "Round"),
}
_MOST_SIZES = 8
_LENGTHS_INPUT = {"RNN": 4, "GRU": 4, "LSTM": 4, "ReverseSequence": 1}
_CATEGORIES = (
    "cats_strings",
    "cats_int64s",
    "keys_strings",
    "keys_int64s",
    "classes_strings",
    "pool_strings",
)
_VIEWS = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def is_short(value: ir.Value) -> bool:
    """Whether it is one short row of numbers, as a shape is. An open number of rows counts as one."""
    shape = [size if isinstance(size, int) and size >= 0 else None for size in value.shape or ()]
    row = shape[1:] if len(shape) == 2 and shape[0] in (1, None) else shape
    return (
        value.shape is not None and len(row) < 2 and 0 < math.prod(size or 0 for size in row) <= _MOST_SIZES
    )


def holds_sizes(value: ir.Value) -> bool:
    """Whether its few elements become the shape of a tensor, as an image's size or a grid of patches does."""
    pending, seen = [value] * is_short(value), {value}
    while pending:
        for node, index in pending.pop().uses():
            if walk.is_op(node, *_SIZE_INPUT) and _SIZE_INPUT[node.op_type] == index:
                return True
            if node.op_type in _SIZE_ARITHMETIC and (index == 0 or node.op_type not in ("Gather", "Slice")):
                pending += (output for output in node.outputs if output not in seen)
                seen.update(node.outputs)
    return False


def holds_lengths(value: ir.Value) -> bool:
    """Whether it says how much of each row is in use."""
    for node, index in tables.readers(value):
        if _LENGTHS_INPUT.get(node.op_type) == index:
            return True
        if walk.is_op(node, *_COMPARISONS):
            other = node.inputs[1 - index]
            while view := walk.made_by(other, *_VIEWS, "Expand"):
                other = view.inputs[0]
            if walk.made_by(other, "Range"):
                return True
    return False


def measured_sizes(lengths: ir.Value, facts: Facts) -> Iterator[Dim]:
    """The sizes of the axes that these lengths seem to count along."""
    for node, index in tables.readers(lengths):
        if _LENGTHS_INPUT.get(node.op_type) == index:
            axis = node.attributes.get_int("time_axis", node.attributes.get_int("layout", 0))
            yield from (facts.shape(walk.required_input(node, 0)) or ())[axis : axis + 1]
        elif walk.is_op(node, *_COMPARISONS):
            own, other = (facts.shape(walk.required_input(node, at)) or () for at in (index, 1 - index))
            yield from (size for size in other if size != 1 and size not in own)


def indexed_sizes(indices: ir.Value, facts: Facts) -> Iterator[Dim]:
    """The sizes of the axes that it or its rows index, as a graph's edges index its nodes."""
    pending, seen = [indices], {indices}
    while pending:
        for node, index in pending.pop().uses():
            if index == 1 and walk.is_op(node, "Gather", "GatherElements", "Scatter", "ScatterElements"):
                shape, axis = facts.shape(walk.required_input(node, 0)), node.attributes.get_int("axis", 0)
                yield from (shape or ())[axis:][:1]
            elif index == 0 and walk.is_op(node, *_VIEWS, "Gather", "Slice", "Split", "Expand", "Transpose"):
                pending += (output for output in node.outputs if output not in seen)
                seen.update(node.outputs)


def search_setting(value: ir.Value, prompt_length: int) -> float | None:
    """A value that suits it, if it is a setting of one of ONNX Runtime's search operators."""
    for node, index in value.uses():
        if node.domain == "com.microsoft" and node.op_type.endswith(
            ("BeamSearch", "GreedySearch", "Sampling")
        ):
            # The longest and the shortest result. Then beams, results and two penalties, or one penalty.
            rest = (2, 1, 1, 1) if node.op_type.endswith("BeamSearch") else (1,)
            settings = (prompt_length + 4, 1, *rest)
            return settings[index - 1] if 0 < index <= len(settings) else None
    return None


def categories(value: ir.Value, facts: Facts) -> dict[int | None, list[Any]]:
    """The values that the model's encoders list, by the input's column; under None for all columns."""
    found: dict[int | None, list[Any]] = {}
    pending: list[tuple[ir.Value, int | None]] = [(value, None)]
    while pending:
        part, column = pending.pop()
        for node, index in part.uses():
            if listed := next((node.attributes[key] for key in _CATEGORIES if key in node.attributes), None):
                found.setdefault(column, [x.decode() if isinstance(x, bytes) else x for x in listed.value])
            elif node.op_type == "Equal" and value.dtype == ir.DataType.STRING:
                if (known := facts.constant(walk.required_input(node, 1 - index))) is not None:
                    texts = (x.decode() if isinstance(x, bytes) else x for x in known.flat)
                    found.setdefault(column, ["other"]).extend(texts)
            elif index == 0 and node.op_type in _VIEWS:
                pending.append((node.outputs[0], column))
            elif index == 0 and node.op_type in ("Gather", "ArrayFeatureExtractor", "Slice"):
                picker = walk.optional_input(node, 1)
                first = picker and (facts.elements(picker) or (None,))[0]
                pending.append(
                    (node.outputs[0], first if column is None and isinstance(first, int) else column)
                )
    return {column: listed for column, listed in found.items() if listed}


def switch_values(value: ir.Value, facts: Facts) -> tuple[int, int] | None:
    """For an integer that is only ever tested, a value that passes the test and one that does not."""
    tested: list[object] = []
    for node, index in tables.readers(value, {"Identity", "Reshape", "Squeeze", "Unsqueeze"}):
        if walk.is_op(node, "Cast") and node.attributes.get_int("to") == ir.DataType.BOOL:
            tested.append(1)
        elif walk.is_op(node, "Equal"):
            tested.extend(facts.elements(walk.required_input(node, 1 - index)) or [None])
        elif not walk.is_op(node, "Identity", "Reshape", "Squeeze", "Unsqueeze"):
            return None
    numbers = sorted({number for number in tested if isinstance(number, int)})
    if not numbers or None in tested:
        return None
    return numbers[-1], numbers[0] if numbers[1:] else int(numbers[0] == 0)
