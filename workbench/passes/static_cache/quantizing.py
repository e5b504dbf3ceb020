"""Turning a cache that is written in place into one of 8 bits."""

import functools

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.interface import Cache
from workbench.interface.cache import FORMAT_KEY, QUANTIZED_FORMAT
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.ops.flash_decode.quantized import INT8, TRAILER, write_quantize
from workbench.passes.calls import bind_calls
from workbench.passes.edit import Edit

_LONGER_ROWS = [0, 0, 0, TRAILER]


def obstacle(cache: Cache, facts: Facts) -> tuple[ir.Node, str] | None:
    """The node that keeps the cache from having 8 bits, and why."""
    presents = set(cache.presents.values())
    for past, present in cache.presents.items():
        writer = present.producer()
        assert writer is not None
        if not walk.is_op(writer, "ScatterElements"):
            return writer, "Only a cache that is written in place can have 8 bits."
        if not (past.dtype and past.dtype.is_floating_point()):
            return writer, f"{past.name} does not hold floating-point numbers."
        if _head_size(writer, facts) is None:
            return writer, f"The head size of {past.name} is not fixed (fix-dims can set it)."
        for node, index in (*past.uses(), *present.uses()):
            attends = FLASH_DECODE.is_call(node) and index in (1, 2) and presents.issuperset(node.inputs[1:3])
            if not (attends or node is writer or walk.is_op(node, "Shape")):
                return node, "It reads the cache, and is not an attention on the cache's keys and values."
    return None


def rewrite(edit: Edit, cache: Cache) -> None:
    writers = [node for present in cache.presents.values() if (node := present.producer())]
    sizes = [_head_size(writer, edit.facts) or 0 for writer in writers]

    @functools.cache
    def longer_places(places: ir.Value) -> ir.Value:
        expand = places.producer()
        assert expand is not None
        b, (positions, shape) = edit.before(expand), expand.inputs
        return b.op("Expand", positions, b.op("Add", shape, b.ints(_LONGER_ROWS)))

    for writer, size in zip(writers, sizes, strict=True):
        past, places, new = (walk.required_input(writer, index) for index in range(3))
        assert past.dtype is not None
        writer.replace_input_with(1, longer_places(places))
        writer.replace_input_with(2, write_quantize(edit.before(writer), new, past.dtype, size))
        for value in (past, writer.outputs[0]):
            value.type, value.shape = (
                ir.TensorType(INT8),
                ir.Shape([*(value.shape or ())[:3], size + TRAILER]),
            )
            for reader in [node for node in value.consumers() if walk.is_op(node, "Shape")]:
                _keep_shape(edit, reader)
    edit.model.metadata_props[FORMAT_KEY] = QUANTIZED_FORMAT
    edit.facts = Facts(edit.model)
    bind_calls(edit, filter(FLASH_DECODE.is_call, edit.model.graph))


def _head_size(writer: ir.Node, facts: Facts) -> int | None:
    shapes = (facts.shape(walk.required_input(writer, index)) for index in (0, 2))
    return next((shape[3] for shape in shapes if shape and isinstance(shape[3], int)), None)


def _keep_shape(edit: Edit, node: ir.Node) -> None:
    """What reads the cache's shape still gets the head size."""
    ends = {name: node.attributes.get_int(name) for name in ("start", "end") if name in node.attributes}
    if any(excess := _LONGER_ROWS[ends.get("start") : ends.get("end")]):
        b = edit.before(node)
        edit.replace(node.outputs[0], b.op("Sub", b.op("Shape", node.inputs[0], **ends), b.ints(excess)))
