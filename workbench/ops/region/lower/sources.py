"""Operators that make a tensor out of sizes and constants."""

from collections.abc import Sequence

import onnx_ir as ir

from workbench.graph.facts import Dim
from workbench.graph.facts.sources import constant_tensor
from workbench.ops.region.expressions import Element, Unsupported, ValueKind
from workbench.ops.region.indices import Index
from workbench.ops.region.lower.call import Call, rule
from workbench.ops.region.tensors import MAX_RANK, Lowering, Tensor, kind_of

MOST_LISTED = 2 * MAX_RANK  # a larger constant is an input of the kernel


def listed(low: Lowering, dtype: ir.DataType, shape: Sequence[Dim], items: Sequence[Dim | float]) -> Tensor:
    kind = kind_of(dtype)

    def compute(index: Index) -> Element:
        elements = [low.number(x) if isinstance(x, float) else x for x in items] or [0]
        offset = low.flatten(index, tuple(shape))
        if isinstance(offset, int) or len(set(elements)) == 1:
            return elements[offset % len(elements) if isinstance(offset, int) else 0]
        *earlier, result = (low.as_kind(element, kind) for element in elements)
        for position, element in reversed(list(enumerate(earlier))):
            result = low.select(low.negative(offset - position - 1), element, result)
        return result

    return low.computed(dtype, shape, (), compute)


def of_tensor(low: Lowering, tensor: ir.TensorProtocol) -> Tensor:
    low.tensor(tensor.dtype, ())  # before its elements are read
    if tensor.size > MOST_LISTED:
        raise Unsupported("It holds a large constant.")
    convert = float if kind_of(tensor.dtype) is ValueKind.FLOAT else int
    return listed(low, tensor.dtype, tensor.shape.numpy(), list(map(convert, tensor.numpy().flat)))


@rule("Constant")
def _constant(call: Call) -> Tensor:
    (name,) = call.node.attributes
    if call.attribute(name) is None or (tensor := constant_tensor(name, call.node.attributes[name])) is None:
        raise Unsupported("Generated kernels do not take this kind of constant.")
    return of_tensor(call.low, tensor)


@rule("Shape")
def _shape(call: Call) -> Tensor:
    sizes = call[0].stored_shape[call.attribute("start", 0) : call.attribute("end")]
    return listed(call.low, ir.DataType.INT64, [len(sizes)], sizes)


@rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Tensor:
    low, given, shape = call.low, call.attribute("value"), call.sizes(0) or []
    for size in shape:
        low.require_equal(low.negative(size), 0)
    fill = listed(low, ir.DataType.FLOAT, (), [0.0]) if given is None else of_tensor(low, given)
    return low.expanded(low.reshaped(fill, ()), tuple(shape))


@rule("Range")
def _range(call: Call) -> Tensor:
    low = call.low
    (start,), (limit,), (step,) = low.sizes_in(call[0]), low.sizes_in(call[1]), call.numbers(2) or []
    if not step:
        raise Unsupported("Its step is 0.")
    count = low.divide(low.clamp(limit - start if step > 0 else start - limit) + abs(step) - 1, abs(step))
    return low.computed(call[0].dtype, [count], (), lambda index: start + step * index[0])
