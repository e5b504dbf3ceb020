"""Which nodes of a rewritten model compute in fewer bits than the original does."""

import zlib
from collections.abc import Hashable, Iterator

import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.ops.flash_decode.quantized import ends_quantize

_ACTIVATION_QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear", "DynamicQuantizeMatMul", "QAttention")
_SAMPLED_ELEMENTS = 256


def quantizes_activations(node: ir.Node) -> bool:
    is_int8_nbits = nbits.is_nbits(node) and node.attributes.get_int("accuracy_level", 0) == 4
    return is_int8_nbits or node.op_type in _ACTIVATION_QUANTIZERS or ends_quantize(node)


def newly_quantized(before: ir.Model, after: ir.Model) -> list[ir.Node]:
    """The nodes of `after` that quantise or read quantised weights, and have no equal in `before`."""
    known = {key for _, key in _quantized(before)}
    return [node for node, key in _quantized(after) if key not in known]


def with_inner_nodes(node: ir.Node, model: ir.Model) -> Iterator[ir.Node]:
    """The node and, if it calls a local function, the nodes that this runs. Each body comes once."""
    pending, called = [node], set()
    while pending:
        yield (one := pending.pop())
        if (key := one.op_identifier()) in model.functions and key not in called:
            called.add(key)
            pending += walk.nodes(model.functions[key].graph)


def _quantized(model: ir.Model) -> Iterator[tuple[ir.Node, Hashable]]:
    """Each with what tells it from others."""
    for node in walk.nodes(model.graph):
        parts = [
            one for one in with_inner_nodes(node, model) if quantizes_activations(one) or _reads_few_bits(one)
        ]
        if parts:
            yield (
                node,
                tuple((one.op_type, quantizes_activations(one), *map(_mark, _stored(one))) for one in parts),
            )


def _stored(node: ir.Node) -> list[ir.TensorProtocol]:
    tensors = (walk.stored_tensor(value) for value in node.inputs if value and walk.is_in_file(value))
    return [tensor for tensor in tensors if tensor is not None and not tensor.dtype.is_string()]


def _reads_few_bits(node: ir.Node) -> bool:
    return any(t.dtype != ir.DataType.BOOL and t.dtype.bitwidth <= 8 for t in _stored(node))


def _mark(tensor: ir.TensorProtocol) -> Hashable:
    return tensor.dtype, tensor.size, zlib.crc32(tensor.numpy().flat[:_SAMPLED_ELEMENTS].tobytes())
