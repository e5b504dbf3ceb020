"""What is known of the values that no node computes: inputs and stored tensors."""

import numpy as np
import onnx_ir as ir

from workbench.graph.facts.scope import Scope
from workbench.graph.facts.site import COUNTING_TYPES, Known, is_small
from workbench.graph.facts.sizes import Dim, Size

# Converters write these for "any size", on axes that have nothing to do with each other.
_PLACEHOLDERS = frozenset({"_", "any", "dim", "dyn", "dynamic", "none", "null", "unk", "unknown", "var"})

_CONSTANT_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


def declared_type(value: ir.Value) -> ir.DataType | None:
    return value.dtype if isinstance(value.type, ir.TensorType) and value.dtype else None


def of_input(value: ir.Value, scope: Scope) -> Known:
    """A runtime enforces an input's rank and fixed sizes, and the standard makes axes of one name equal.

    It gives no meaning to a formula such as `past + 1`, which is often untrue of the real run.
    """

    def size(dim: int | ir.SymbolicDim) -> Dim:
        if isinstance(dim, int):
            return dim if dim >= 0 else scope.fresh()
        name = str(dim.value)
        return (
            Size.named(name) if name.isidentifier() and name.lower() not in _PLACEHOLDERS else scope.fresh()
        )

    dtype = declared_type(value)
    return Known(dtype, None if dtype is None or value.shape is None else tuple(map(size, value.shape)))


def of_tensor(tensor: ir.TensorProtocol) -> Known:
    shape, elements = tuple(tensor.shape.numpy()), None
    if tensor.dtype in COUNTING_TYPES and is_small(shape):
        elements = tensor.numpy().astype(np.int64).astype(object)
    return Known(tensor.dtype, shape, elements, fixed=True)


def constant_tensor(name: str, attribute: ir.Attr) -> ir.TensorProtocol | None:
    """What a Constant node with this attribute gives, unless that is sparse or a list of strings."""
    if name == "value":
        return attribute.as_tensor()
    return ir.Tensor(np.array(attribute.value, _CONSTANT_TYPES[name])) if name in _CONSTANT_TYPES else None
