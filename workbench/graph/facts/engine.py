"""Types, shapes and constants, as the file declares them."""

from typing import Any

import numpy.typing as npt
import onnx_ir as ir

Dim = int | ir.SymbolicDim


class Facts:
    """Answers are None where nothing is known. Values added to the model later can be asked about too."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return value.dtype

    def shape(self, value: ir.Value) -> tuple[Dim, ...] | None:
        """A size is an int or symbolic. Sizes that compare equal are provably equal."""
        return None if value.shape is None else tuple(value.shape)

    def constant(self, value: ir.Value) -> npt.NDArray[Any] | None:
        """The value, where it is the same in every run. An initializer that is also an input is not."""
        tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
        return None if tensor is None else tensor.numpy()

    def forget(self) -> None:
        """Drop all that was worked out. Call it after changing a value's type or shape."""
