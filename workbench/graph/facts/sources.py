"""What is known of the values that no node computes: inputs and stored tensors."""

from collections.abc import Container, Iterable

import numpy as np
import onnx_ir as ir

from workbench.graph.facts.scope import Scope
from workbench.graph.facts.site import COUNTING_TYPES, Known, is_small
from workbench.graph.facts.sizes import Dim, Size

Axes = Container[tuple[ir.Value, int]]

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


def of_inputs(inputs: Iterable[ir.Value], scope: Scope, tied: Axes | None) -> dict[ir.Value, Known]:
    """A runtime enforces an input's rank and fixed sizes, but not that axes of one name are equal.

    A formula such as `past + 1` means nothing, and is often untrue of the real run.
    """
    seen: set[str] = set()
    shared: dict[str, Dim] = {}

    def size(value: ir.Value, axis: int, dim: int | ir.SymbolicDim) -> Dim:
        if isinstance(dim, int):
            return dim if dim >= 0 else scope.fresh()
        name, is_tied = str(dim.value), tied is None or (value, axis) in tied
        if not name.isidentifier() or name.lower() in _PLACEHOLDERS:
            return scope.fresh()
        if is_tied and name in shared:
            return shared[name]
        own = scope.namesake(name) if name in seen else Size.named(name)
        seen.add(name)
        return shared.setdefault(name, own) if is_tied else own

    def known(value: ir.Value) -> Known:
        if (dtype := declared_type(value)) is None or value.shape is None:
            return Known(dtype)
        return Known(dtype, tuple(size(value, *item) for item in enumerate(value.shape)))

    return {value: known(value) for value in inputs}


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
