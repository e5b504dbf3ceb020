"""A FlashDecode call on a growing cache becomes ONNX's own Attention, with its heads and its cache inside.

On the CPU a call runs as its body. With the views around it that is some twenty nodes, and in a decode step
each costs more to start than to run. `flash-decoding` turns the operator back into a call.
"""

from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim, Facts
from workbench.graph.walk import made_by
from workbench.interface import LENGTH_AXIS
from workbench.ops.append_heads import HEADS_FIRST
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding.fused.common import counting, merge_heads, split_heads
from workbench.passes.flash_decoding.sharing import Built, SharingBuilder
from workbench.passes.flash_decoding.spans import SWALLOWS_SCORES
from workbench.passes.fuse.cache_append import whole_rotation
from workbench.passes.lower import opsets
from workbench.passes.matching import only_reader, substitute

OPSET = 23
FLOAT, BOOL = ir.DataType.FLOAT, ir.DataType.BOOL
_LOWEST_FILL = -1e38  # ONNX Runtime takes the very lowest float for -inf


@dataclass(frozen=True)
class _Match:
    appends: list[ir.Node]  # the Concats of keys and of values
    operands: list[ir.Value]  # Q and the new K and V, as [batch, heads, sequence, head size]
    terms: list[ir.Value]  # at most a mask and its span


def fuse_attention(edit: Edit) -> None:
    obstacle, own_opset = opsets.obstacle_to_raising(edit, OPSET), edit.opset
    built: Built = {}

    def match(node: ir.Node, facts: Facts) -> _Match | str | None:
        found = _match(node, facts) if FLASH_DECODE.is_call(node) and node.graph is edit.model.graph else None
        return obstacle if found and obstacle else found

    for call, found in edit.matches(match):
        if edit.opset < OPSET:
            opsets.raise_to(edit, OPSET)
        node = _write(call, found, SharingBuilder(edit, built, call, call), edit)
        if own_opset < OPSET:
            node.metadata_props[opsets.RAISED_FROM] = str(max(own_opset, opsets.OLDEST))
            edit.note(f"The opset went from {own_opset} to {OPSET}, which has Attention.")
    if built:
        edit.model.graph.sort()


def _match(call: ir.Node, facts: Facts) -> _Match | str | None:
    """None where it reads no growing cache."""
    query, key, value, *terms = (walk.required_input(call, at) for at in range(len(call.inputs)))
    appends = [node for x in (key, value) if x.is_graph_output() and (node := made_by(x, "Concat"))]
    if len(set(appends)) != 2 or not all(map(_appends, appends)):
        return None
    operands = [query, *(walk.required_input(node, 1) for node in appends)]
    shapes = [facts.shape(x) or () for x in operands]
    if facts.dtype(query) != FLOAT:
        return "It is not in float32, so it is likely meant for a GPU, where the call is faster."
    if not all(len(s) == 4 and isinstance(s[1], int) and isinstance(s[3], int) for s in shapes):
        return "The count or the size of its heads is not fixed."
    if not all(facts.equal_by_name(shapes[0][axis], shape[axis]) for shape in shapes for axis in (0, 2)):
        return "Its queries and its new keys cannot be shown to belong to the same tokens."
    if len(call.outputs) > 1 or call.attributes.get_float("softcap"):
        return "It caps its scores or gives their log-sum-exp, which Attention does not do alike."
    if call.attributes.get_float("scale", 1.0) <= 0:
        return "Its scale is not positive, which ONNX Runtime refuses in Attention."
    if terms and not _is_one_mask(call, terms, shapes[0][2], facts):
        return "Attention takes one mask, which is added and has an entry for each query and key."
    return _Match(appends, operands, terms)


def _appends(concat: ir.Node) -> bool:
    return len(concat.inputs) == 2 and concat.attributes.get_int("axis") in (LENGTH_AXIS, LENGTH_AXIS - 4)


def _is_one_mask(call: ir.Node, terms: list[ir.Value], queries: Dim, facts: Facts) -> bool:
    read, dtype = call.attributes.get_int, facts.dtype(terms[0])
    shape = facts.shape(terms[-1]) or ()  # a span has the rows, and its mask all the keys
    if len(terms) != 1 + bool(read("span")) or len(shape) < 2 or shape[-1] == 1:
        return False
    if not facts.equal_by_name(shape[-2], queries):
        return False
    return dtype == FLOAT or (dtype == BOOL and (bool(read("span_adds")) or _fill(call) < SWALLOWS_SCORES))


def _fill(call: ir.Node) -> float:
    fill = call.attributes.get_float("fill", float("-inf"))
    return fill if fill == float("-inf") else max(fill, _LOWEST_FILL)


def _write(call: ir.Node, found: _Match, b: SharingBuilder, edit: Edit) -> ir.Node:
    (batch, heads, length, _), _, (_, kv_heads, _, size) = (b.facts.shape(x) or () for x in found.operands)
    assert isinstance(heads, int)
    assert isinstance(size, int)
    node = b.node(
        "Attention",
        *(_side_by_side(x, b) for x in found.operands),
        _bias(call, found.terms, b) if found.terms else None,
        *(append.inputs[0] for append in found.appends),
        outputs=3,
        q_num_heads=heads,
        kv_num_heads=kv_heads,
        scale=call.attributes.get_float("scale", 1.0),
    )
    edit.point_at(call, node)
    edit.record(call, "Fused into Attention, with its heads and its cache", node.op_type)
    for append, present in zip(found.appends, node.outputs[1:], strict=True):
        # The mask may be made from this cache's length, and so cannot wait for the operator.
        for reader, index in [use for use in append.outputs[0].uses() if use[0] is not call]:
            reader.replace_input_with(index, b.op("Concat", *append.inputs, axis=LENGTH_AXIS))
        edit.replace(append.outputs[0], present)
    turn = only_reader(call.outputs[0], "Transpose")
    merge = only_reader(turn.outputs[0], "Reshape") if turn and _turns_heads(turn) else None
    if merge and b.facts.shape(merge.outputs[0]) == (batch, length, heads * size):
        substitute(merge.outputs[0], node.outputs[0], edit)
    else:
        substitute(call.outputs[0], split_heads(b, node.outputs[0], heads, size), edit)
    return node


def _turns_heads(transpose: ir.Node) -> bool:
    return tuple(transpose.attributes.get_ints("perm", ())) == HEADS_FIRST


def _side_by_side(x: ir.Value, b: SharingBuilder) -> ir.Value:
    """`x` as [batch, sequence, heads * head size], from before its heads were parted if that can be."""
    (batch, heads, length, size), node = b.facts.shape(x) or (), x.producer()
    assert isinstance(heads, int)
    assert isinstance(size, int)
    if node and node.op_type == "RotaryEmbedding" and whole_rotation(node, size, b.facts):
        source, attributes = _side_by_side(walk.required_input(node, 0), b), {**node.attributes}
        attributes["num_heads"] = ir.AttrInt64("num_heads", heads)
        return b.op(node.op_type, source, *node.inputs[1:], domain=node.domain, **attributes)
    if not (node and walk.is_op(node, "Transpose") and _turns_heads(node)):
        return merge_heads(b, x, heads * size)
    view = made_by(source := walk.required_input(node, 0), "Reshape")
    if view and b.facts.shape(whole := walk.required_input(view, 0)) == (batch, length, heads * size):
        return whole
    return b.reshape(source, [0, 0, heads * size])


def _bias(call: ir.Node, terms: list[ir.Value], b: SharingBuilder) -> ir.Value:
    mask, *spans = terms
    if b.facts.dtype(mask) == FLOAT:  # a row that is hidden by the lowest float must not become zeros
        is_lowest = b.op("Equal", mask, b.constant(FLOAT.min, FLOAT))
        return b.op("Where", is_lowest, b.constant(_LOWEST_FILL, FLOAT), mask)
    for span in spans:
        keys = counting(b, 0, b.size(mask, len(b.facts.shape(mask) or ()) - 1))
        first, end = (b.op("Gather", span, b.ints([at]), axis=-1) for at in (0, 1))
        mask = b.op("And", b.op("And", b.op("GreaterOrEqual", keys, first), b.op("Less", keys, end)), mask)
    return b.op("Where", mask, b.constant(0, FLOAT), b.constant(_fill(call), FLOAT))
