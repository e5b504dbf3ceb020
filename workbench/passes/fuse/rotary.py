"""Rotary embedding: x * cos + rotate(x) * sin, where rotate swaps the halves of a head, or its neighbours."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.facts import Shape
from workbench.graph.walk import made_by
from workbench.passes.fuse.fusing import KERNEL_TYPES, Fusing
from workbench.passes.matching import Fusion, either_way, read_elsewhere

MAX_HEAD_SIZE = 1024  # the CUDA kernel gives each element of a head a thread of one block
_DEEPEST_TABLE = 24
_VIEWS = ("Expand", "Flatten", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class _Rotation:
    x: ir.Value
    shape: Shape
    size: int  # of a head
    interleaved: bool
    nodes: list[ir.Node]


def match(add: ir.Node, fusing: Fusing) -> Fusion | str | None:
    for first, second in either_way(add):
        plain, turned = made_by(first, "Mul"), made_by(second, "Mul")
        for rotated, sin in either_way(turned) if plain and turned else ():
            rotation = _rotation(rotated, fusing)
            for x, cos in either_way(plain) if plain and turned and rotation else ():
                if plain and turned and rotation and x is rotation.x:
                    return _fusion(rotation, cos, sin, [*rotation.nodes, plain, turned, add], fusing)
    return None


def _rotation(value: ir.Value, fusing: Fusing) -> _Rotation | None:
    shape, merge = fusing.facts.shape(value), made_by(value, "Reshape")
    concat = made_by(merge.inputs[0] if merge else value, "Concat")
    if not shape or concat is None or len(concat.inputs) != 2 or not isinstance(size := shape[-1], int):
        return None
    if not _is_last_axis(concat, fusing) or size % 2:
        return None
    nodes, parts = [concat], list(concat.inputs)
    if merge:  # the pairs are stacked along a new last axis
        stacked = [made_by(part, "Unsqueeze", "Reshape") for part in parts]
        if fusing.facts.shape(concat.outputs[0]) != (*shape[:-1], size // 2, 2) or None in stacked:
            return None
        nodes += [merge, *filter(None, stacked)]
        parts = [node.inputs[0] for node in filter(None, stacked)]
    negation = made_by(parts[0], "Neg")
    second, first = _part(negation.inputs[0] if negation else None, fusing), _part(parts[1], fusing)
    if negation is None or first is None or second is None:
        return None
    x, whole = walk.required_input(first[0], 0), range(size)
    wanted = (whole[0::2], whole[1::2]) if merge else (whole[: size // 2], whole[size // 2 :])
    if (first[1], second[1]) != wanted or second[0].inputs[0] is not x or fusing.facts.shape(x) != shape:
        return None
    return _Rotation(x, shape, size, merge is not None, [*nodes, negation, first[0], second[0]])


def _is_last_axis(node: ir.Node, fusing: Fusing) -> bool:
    rank = len(fusing.facts.shape(node.outputs[0]) or ())
    return node.attributes.get_int("axis", 0) in (-1, rank - 1)


def _part(value: ir.Value | None, fusing: Fusing) -> tuple[ir.Node, range] | None:
    """The node that cuts `value` from the last axis of its input, and the positions that it takes."""
    node = made_by(value, "Slice", "Split")
    if node is None or value is None:
        return None
    source, own = fusing.facts.shape(walk.required_input(node, 0)), fusing.facts.shape(value)
    if (
        not source
        or not own
        or not isinstance(size := source[-1], int)
        or not isinstance(count := own[-1], int)
    ):
        return None
    if node.op_type == "Split":
        if len(node.outputs) != 2 or not _is_last_axis(node, fusing):
            return None
        return node, range(count) if value is node.outputs[0] else range(size - count, size)
    starts, ends = fusing.ints(node, 1, "starts"), fusing.ints(node, 2, "ends")
    steps = [1] if walk.optional_input(node, 4) is None else fusing.ints(node, 4)
    if fusing.ints(node, 3, "axes") not in ([-1], [len(source) - 1]) or not (starts and ends and steps):
        return None
    return (node, range(size)[starts[0] : ends[0] : steps[0]]) if steps[0] > 0 else None


def _fusion(
    rotation: _Rotation, cos: ir.Value, sin: ir.Value, nodes: list[ir.Node], fusing: Fusing
) -> Fusion | str:
    facts, shape, result = fusing.facts, rotation.shape, nodes[-1].outputs[0]
    if fusing.opset < 23 and not fusing.contrib:
        return "RotaryEmbedding is a standard operator from opset 23. Use target=ort, or a newer opset."
    if facts.dtype(result) not in KERNEL_TYPES or rotation.size > MAX_HEAD_SIZE or fusing.opset < 11:
        return f"RotaryEmbedding needs opset 11, float32 or float16, and heads of up to {MAX_HEAD_SIZE}."
    table = facts.shape(cos)
    axis = None if table is None or table != facts.shape(sin) else _sequence_axis(shape, table)
    if axis is None:
        return "Its cos and sin cannot be shown to hold one row for each position, the same for every head."
    if not all(_repeats(value, rotation, fusing) for value in (cos, sin)):
        return "Its cos and sin cannot be shown to hold each angle twice, which RotaryEmbedding assumes."

    def write(build: Builder) -> ir.Value:
        key = ("rotary", build.graph, cos, sin, axis, shape[0], rotation.interleaved)
        if key not in fusing.shared:
            fusing.shared[key] = _tables(rotation, cos, sin, axis, build, fusing)
        x, heads = rotation.x, None
        if axis == 1 and isinstance(heads := shape[2], int):  # the operator wants these heads side by side
            x = build.reshape(x, [0, 0, heads * rotation.size])
        options = {"interleaved": int(rotation.interleaved), "num_heads": heads}
        if fusing.opset >= 23:
            y = build.op("RotaryEmbedding", x, *fusing.shared[key], **options)
        else:
            y = fusing.contrib_node(build, "RotaryEmbedding", x, *fusing.shared[key], **options).outputs[0]
        return build.reshape(y, [0, 0, heads, rotation.size]) if isinstance(heads, int) else y

    return read_elsewhere(nodes, result) or Fusion("Fused into RotaryEmbedding", nodes, result, write)


def _sequence_axis(shape: Shape, table: Shape) -> int | None:
    """2 where x is [batch, heads, sequence, head size], and 1 where the heads come after the sequence."""
    if len(shape) != 4 or not 2 <= len(table) <= 4:
        return None
    batch, *rest = (1,) * (4 - len(table)) + table
    if batch != 1 and shape[0] != batch and (shape[0] == 1 or not isinstance(shape[0], int)):
        return None  # the table might be the one that sets the batch
    if rest == [1, shape[2], shape[3]]:
        return 2
    return 1 if rest == [shape[1], 1, shape[3]] and isinstance(shape[2], int) else None


def _repeats(value: ir.Value, rotation: _Rotation, fusing: Fusing) -> bool:
    """Whether both elements of each rotated pair provably meet the same number."""
    facts, size = fusing.facts, rotation.size
    for _ in range(_DEEPEST_TABLE):
        node, shape = value.producer(), facts.shape(value)
        if not shape or shape[-1] != size:
            return False
        if facts.is_constant(value) and (array := facts.constant(value)) is not None:
            pairs = (array[..., ::2], array[..., 1::2]) if rotation.interleaved else np.split(array, 2, -1)
            return np.array_equal(*pairs)
        if node is None or node.domain:
            return False
        if node.op_type == "Concat" and _is_last_axis(node, fusing):
            return not rotation.interleaved and len(node.inputs) == 2 and node.inputs[0] is node.inputs[1]
        source = _row_source(node, fusing)
        if source is None:
            return False
        if node.op_type == "Reshape" and (facts.shape(source) or ())[-2:] == (size // 2, 2):
            return rotation.interleaved and _is_doubled(source, fusing)
        value = source
    return False


def _row_source(node: ir.Node, fusing: Fusing) -> ir.Value | None:
    """The input whose rows the node moves whole, or whose elements it all treats alike."""
    source = walk.optional_input(node, 0)
    rank = 0 if source is None else len(fusing.facts.shape(source) or ())
    if node.op_type == "Mul":
        return next(
            (x for x, factor in either_way(node) if fusing.scalar(factor, beside=x) is not None), None
        )
    if node.op_type == "Gather":
        whole_rows = node.attributes.get_int("axis", 0) not in (-1, rank - 1)
    elif node.op_type == "Slice":
        whole_rows = not {-1, rank - 1} & set(fusing.ints(node, 3, "axes") or [-1])
    elif node.op_type == "Transpose":
        whole_rows = node.attributes.get_ints("perm", [0])[-1] == rank - 1
    else:
        whole_rows = node.op_type in (*_VIEWS, "Cast", "Cos", "Identity", "Sin")
    return source if whole_rows else None


def _is_doubled(pairs: ir.Value, fusing: Fusing) -> bool:
    node = made_by(pairs, "Concat", "Expand", "Tile")
    if node is None or (fusing.facts.shape(walk.required_input(node, 0)) or ())[-1:] != (1,):
        return False
    return node.op_type != "Concat" or len(set(node.inputs)) == 1


def _tables(
    rotation: _Rotation, cos: ir.Value, sin: ir.Value, axis: int, build: Builder, fusing: Fusing
) -> list[ir.Value]:
    """The operator's inputs after x. Every layer that has this cos and sin shares them."""
    table, size = fusing.facts.shape(cos) or (), rotation.size
    cut = ([0], [size], [-1], [2]) if rotation.interleaved else ([0], [size // 2], [-1], [1])
    rows = [build.op("Flatten", build.slice(value, *cut), axis=len(table) - 1) for value in (cos, sin)]
    one_batch = len(table) < 4 or table[0] == 1
    if one_batch and fusing.opset < 23:
        return [build.ints([0]), *rows]  # a single position is the first of a run
    zero, one = (build.constant(number, ir.DataType.INT64) for number in (0, 1))
    positions = build.op("Range", zero, build.op("Gather", build.op("Shape", rows[0]), zero), one)
    if one_batch or table[0] == rotation.shape[0]:
        grid = build.op("Gather", build.op("Shape", rotation.x), build.ints([0, axis]))
        positions = build.expand(positions, grid) if one_batch else _reshape(positions, grid, build)
    else:  # x has a fixed batch, and the table has that or 1
        own = build.op("Gather", build.op("Shape", cos), build.ints([0, axis]))
        batch = rotation.shape[0]
        positions = build.expand(_reshape(positions, own, build), [batch if isinstance(batch, int) else 1, 1])
    return [*rows, positions] if fusing.opset >= 23 else [positions, *rows]


def _reshape(x: ir.Value, sizes: ir.Value, build: Builder) -> ir.Value:
    """To computed sizes, where a 0 is an empty sequence."""
    return build.op("Reshape", x, sizes, allowzero=1 if build.opset >= 14 else None)
