"""All that lies between a stacked QKV layer and attention on a static cache becomes one AppendHeads call.

That is a Split, three transposes, two rotations and two writes: eight launches that each move a few
kilobytes in a decode step. The call's body holds the same operators, and the kernel does it in one.
"""

from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.calls import DOMAIN
from workbench.graph.facts import Facts, Shape
from workbench.graph.walk import made_by
from workbench.interface import LENGTH_AXIS
from workbench.ops.append_heads import APPEND_HEADS, HEADS_FIRST, AppendSignature
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.passes.calls import bind
from workbench.passes.fuse.fusing import CONTRIB, Fusing
from workbench.passes.matching import substitute
from workbench.passes.record import SKIPPED

_VIEWS = ("Reshape", "Unsqueeze")
_OTHER_LAYOUT = "the heads do not lie side by side in its output"


@dataclass(frozen=True)
class _RotaryCall:
    domain: str
    interleaved: int
    tables: tuple[ir.Value, ...]  # cos, sin, and perhaps positions


@dataclass(frozen=True)
class _Heads:
    """The way from one output of the Split to [batch, heads, sequence, head size]."""

    part: ir.Value
    count: int
    size: int
    rotation: _RotaryCall | None
    nodes: list[ir.Node]


@dataclass(frozen=True)
class _Match:
    signature: AppendSignature
    inputs: list[ir.Value]
    results: list[ir.Value]
    nodes: list[ir.Node]  # the Split comes first
    shapes: dict[ir.Node, Shape]  # Shape nodes that read a step, and what they give


def fuse_appends(fusing: Fusing) -> None:
    edit = fusing.edit
    calls: dict[ir.Node, AppendSignature] = {}
    for attention in filter(FLASH_DECODE.is_call, list(edit.model.graph)):
        if (found := _match(attention, fusing.facts)) is None:
            continue
        if isinstance(found, str):
            edit.decline(attention, f"Its cache writes are not fused with the QKV layer, because {found}.")
            continue
        if skipped := next(filter(edit.skips, found.nodes), None):
            edit.decline(skipped, SKIPPED)
            continue
        calls[_write(found, attention, fusing)] = found.signature
    if calls:
        bind(edit, calls)
        edit.model.graph.sort()


def _match(attention: ir.Node, facts: Facts) -> _Match | str | None:
    """None where the attention reads no static cache of floats; else a match, or what is in its way."""
    results = [walk.required_input(attention, index) for index in range(3)]
    writes = [node for value in results[1:] if (node := made_by(value, "ScatterElements"))]
    if (
        len(writes) != 2
        or not all(map(_overwrites_rows, writes))
        or facts.dtype(results[1]) == ir.DataType.INT8
    ):
        return None
    (past_key, places, new_key), (past_value, value_places, new_value) = (
        [walk.required_input(node, index) for index in range(3)] for node in writes
    )
    q, k, v = (_heads(value, facts) for value in (results[0], new_key, new_value))
    if isinstance(q, str) or isinstance(k, str) or isinstance(v, str):
        return next(heads for heads in (q, k, v) if isinstance(heads, str))
    if (split := q.part.producer()) is None or list(split.outputs) != [q.part, k.part, v.part]:
        return "Q, K and V are not the three parts of one layer, in that order"
    if (q.rotation, v.rotation) != (k.rotation, None):
        return "Q and K are not rotated alike, or V is rotated"
    qkv, cache = walk.required_input(split, 0), facts.shape(past_key) or ()
    fits = (
        split.attributes.get_int("axis", 0) in (-1, 2)
        and (q.size, v.size, v.count, q.size % 2) == (k.size, k.size, k.count, 0)
        and (cache[1::2], facts.shape(past_value)) == ((k.count, k.size), cache)
        and places is value_places
        and facts.dtype(places) == ir.DataType.INT64
        and facts.dtype(qkv) in APPEND_HEADS.types
    )
    if not fits:
        return "the kernel does not take these types or head sizes"
    rotation = q.rotation or _RotaryCall("", 0, ())
    inputs = [qkv, past_key, past_value, places, *rotation.tables]
    nodes = [split, *q.nodes, *k.nodes, *v.nodes]
    shapes = _shape_readers(nodes, writes, results[0], facts)
    if shapes is None or _depend_on(inputs[1:], {*nodes, *writes}, {*shapes, qkv.producer()}):
        return "a step between them is also read elsewhere"
    signature = AppendSignature(
        q.count, k.count, k.size, rotation.domain, rotation.interleaved, len(rotation.tables)
    )
    return _Match(signature, inputs, results, [*nodes, *writes], shapes)


def _overwrites_rows(scatter: ir.Node) -> bool:
    attributes = scatter.attributes
    return attributes.get_int("axis") == LENGTH_AXIS and attributes.get_string("reduction", "none") == "none"


def _heads(value: ir.Value, facts: Facts) -> _Heads | str:
    shape = facts.shape(value)
    if not shape or len(shape) != 4 or not isinstance(shape[1], int) or not isinstance(shape[3], int):
        return "the count or the size of its heads is not fixed"
    batch, count, length, size = shape[0], shape[1], shape[2], shape[3]
    side_by_side = (batch, length, count * size)
    nodes, rotation, transposed = [], None, False
    while (node := value.producer()) is not None and not walk.is_op(node, "Split"):
        own = facts.shape(value)
        if walk.is_op(node, "Transpose") and not transposed and own == shape:
            if tuple(node.attributes.get_ints("perm", ())) != HEADS_FIRST:
                return _OTHER_LAYOUT
            transposed = True
        elif rotation is None and node.op_type == "RotaryEmbedding" and node.domain in ("", CONTRIB):
            rotation = whole_rotation(node, size, facts)
            fits = own == side_by_side and node.attributes.get_int("num_heads") == count
            if rotation is None or not (fits if transposed else own == shape):
                return "its rotary embedding does not simply turn whole heads"
        elif not walk.is_op(node, *_VIEWS):
            return f"the kernel cannot take in the {node.op_type} before them"
        nodes.append(node)
        value = walk.required_input(node, 0)
    in_order = transposed or 1 in (count, length)
    fits = in_order and facts.shape(value) == side_by_side
    return _Heads(value, count, size, rotation, nodes) if fits else _OTHER_LAYOUT


def whole_rotation(node: ir.Node, size: int, facts: Facts) -> _RotaryCall | None:
    """None unless it turns whole heads."""
    tables = [value for value in node.inputs[1:] if value is not None]
    if node.domain:
        tables = [*tables[1:], tables[0]]
    attributes = node.attributes
    is_plain = (
        attributes.get_int("rotary_embedding_dim", 0) in (0, size)
        and not attributes.get_int("is_packed_batching")
        and attributes.get_float("scale", 1.0) == 1
        and (facts.shape(tables[0]) or ())[-1:] == (size // 2,)
    )
    return _RotaryCall(node.domain, attributes.get_int("interleaved", 0), tuple(tables)) if is_plain else None


def _shape_readers(
    nodes: list[ir.Node], writes: list[ir.Node], query: ir.Value, facts: Facts
) -> dict[ir.Node, Shape] | None:
    """None where more than the shape of a step is needed elsewhere."""
    inside, found = {*nodes, *writes}, {}
    leading = (facts.shape(nodes[0].outputs[0]) or ())[:2]
    for value in (value for node in nodes for value in node.outputs):
        if value.is_graph_output() and value is not query:
            return None
        for reader in (node for node in value.consumers() if node not in inside):
            shape = facts.shape(value) if walk.is_op(reader, "Shape") else None
            if shape and all(isinstance(dim, int) or dim in leading for dim in shape):
                found[reader] = shape[reader.attributes.get_int("start") : reader.attributes.get_int("end")]
            elif value is not query:
                return None
    return found


def _depend_on(values: list[ir.Value], nodes: set[ir.Node], harmless: set[ir.Node | None]) -> bool:
    """Whether any of the values may come from these nodes, other than through a harmless one."""
    pending, seen = [value.producer() for value in values], set(harmless)
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        if node in nodes or any(True for _ in walk.subgraphs(node)):
            return True
        seen.add(node)
        pending += (value.producer() for value in node.inputs if value is not None)
    return False


def _write(found: _Match, attention: ir.Node, fusing: Fusing) -> ir.Node:
    edit, qkv, split = fusing.edit, found.inputs[0], found.nodes[0]
    build = edit.before(attention, stem=split.name or "")
    interleaved = found.signature.interleaved
    call = build.node(APPEND_HEADS.name, *found.inputs, domain=DOMAIN, outputs=3, interleaved=interleaved)
    edit.point_at(split, call)
    rotated = ", rotary embedding" if found.signature.tables else ""
    edit.record(split, f"Heads{rotated} and cache writes fused into AppendHeads")
    leading = (fusing.facts.shape(qkv) or ())[:2]
    for reader, shape in found.shapes.items():
        b, fixed = edit.before(reader), [dim for dim in shape if isinstance(dim, int)]
        picks = [3 + fixed.index(dim) if isinstance(dim, int) else leading.index(dim) for dim in shape]
        sizes = b.concat([b.op("Shape", qkv), *([b.ints(fixed)] if fixed else [])])
        substitute(reader.outputs[0], b.op("Gather", sizes, b.ints(picks)), fusing.edit)
    for old, new in zip(found.results, call.outputs, strict=True):
        substitute(old, new, fusing.edit)
    return call
