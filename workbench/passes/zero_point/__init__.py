"""`zero-point`: `layer` checks a MatMulNBits and `matmul` converts it; `qdq` converts quantised tensors."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.facts import Facts
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.options import option
from workbench.passes.record import SKIPPED
from workbench.passes.zero_point.layer import NBitsLayer, read_layer
from workbench.passes.zero_point.matmul import Converter
from workbench.passes.zero_point.qdq import convert_pairs, is_dequantize
from workbench.passes.zero_point.storage import TensorStore


@dataclass(frozen=True)
class ZeroPoint(Pass):
    """Check quantised layers, and store their zero points in another type.

    Exact unless `lossy` lets it round. Whatever the type, the result runs in stock ONNX Runtime.
    """

    name: ClassVar[str] = "zero-point"
    looks_for: ClassVar[frozenset[str]] = frozenset({"MatMulNBits", "QuantizeLinear", "DequantizeLinear"})
    recipe_order = 50
    tune_values: ClassVar = {"dtype": ("uint8", "float16", "int8", "float32", "int32")}

    dtype: Literal["uint8", "int8", "int32", "float16", "float32"] = option(
        "uint8",
        "The type in which to store zero points. uint8 is packed, so it is the smallest, and the "
        "fast kernels read it.",
    )
    lossy: bool = option(False, "Round zero points that the type cannot hold, and report the error.")

    def expected_loss(self) -> float | None:
        """Rounding a zero point moves its block by up to half a step, as much as quantising moved it."""
        return 0.5 if self.lossy else None

    def run(self, edit: Edit) -> None:
        nodes = [node for node in walk.nodes(edit.model.graph) if any(map(walk.is_used, node.outputs))]
        if not nodes:
            return
        edit.import_domain("", 13)  # a model of nothing but MatMulNBits may name no standard opset
        dtype, store = ir.DataType.from_numpy(np.dtype(self.dtype)), TensorStore(edit)
        converter = Converter(edit, store, dtype, self.lossy)

        def read(node: ir.Node, facts: Facts) -> NBitsLayer | str | None:
            """A skipped layer is not even checked, so `skip` gets past one that is malformed."""
            if not nbits.is_nbits(node):
                return None
            return SKIPPED if edit.skips(node) else read_layer(node, facts)

        for _, layer in edit.matches(read):
            converter.convert(layer)
        if converter.unchanged:
            edit.note(f"Layers that are valid and already in {self.dtype} form: {converter.unchanged}.")
        if self.dtype in ("uint8", "int8"):
            convert_pairs(edit, store, dtype)
        elif any(map(is_dequantize, nodes)):
            edit.note(
                f"QuantizeLinear and DequantizeLinear stay as they are: {self.dtype} does not apply to them."
            )
