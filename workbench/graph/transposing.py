"""Storing a matrix of weights the other way round."""

import numpy as np
import onnx_ir as ir


class _Transposed(ir.LazyTensor):
    """It is computed each time that it is read, so a large model never holds all its weights twice."""

    def __init__(self, source: ir.TensorProtocol) -> None:
        def compute() -> ir.TensorProtocol:
            return ir.Tensor(np.ascontiguousarray(source.numpy().T), source.dtype)

        super().__init__(compute, source.dtype, ir.Shape(source.shape.numpy()[::-1]), name=source.name)
        self.source = source


def transposed_weight(weight: ir.Value) -> ir.Value:
    """A new initializer, which takes over the name. The old one must have no readers left afterwards."""
    tensor, graph = weight.const_value, weight.graph
    assert tensor is not None
    assert graph is not None
    assert weight.name is not None
    turned = tensor.source if isinstance(tensor, _Transposed) else _Transposed(tensor)
    del graph.initializers[weight.name]
    value = ir.Value(
        name=weight.name,
        const_value=turned,
        type=ir.TensorType(turned.dtype),
        shape=ir.Shape(turned.shape.numpy()),
    )
    graph.register_initializer(value)
    return value
