"""`int8`: weights and activations in 8 bits, so that products and convolutions run in integers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.passes.calibration import CalibratedPass
from workbench.passes.edit import Edit
from workbench.passes.int8.dynamic import Dynamic
from workbench.passes.int8.static import Static
from workbench.passes.int8.weights import Weights
from workbench.passes.options import OptionValue, option
from workbench.passes.quantize import layers
from workbench.passes.quantize.layers import Layer


@dataclass(frozen=True)
class Int8(CalibratedPass):
    """Compute MatMul, Gemm and Conv in 8-bit integers, with a scale for each output channel.

    Lossy: the weights and each layer's input are rounded.
    """

    name: ClassVar[str] = "int8"
    looks_for: ClassVar[frozenset[str]] = frozenset({"MatMul", "Gemm", "Conv", "Gather"})
    recipe_order: ClassVar[int] = 85
    tune_values: ClassVar[Mapping[str, Sequence[OptionValue]]] = {"mode": ("dynamic", "static")}

    mode: Literal["dynamic", "static"] = option(
        "dynamic", "dynamic finds each input's range in every run; static calibrates, and suits convolutions."
    )
    symmetric: bool = option(
        False, "With mode=static, use int8 activations without a zero point, as TensorRT requires."
    )
    reduce_range: bool = option(False, "Use 7-bit weights, whose sums cannot saturate in any runtime.")
    embeddings: bool = option(True, "Store embedding tables in 8 bits too.")
    calibration: str = option("", "A calibration file. Without one, optimize makes it where it is needed.")

    def expected_loss(self) -> float:
        return 0.5

    @property
    def measures(self) -> Mapping[str, OptionValue]:
        return {"pass": self.name} if self.mode == "static" else {}

    def match(self, node: ir.Node, facts: Facts) -> Layer | str | None:
        if walk.is_op(node, *layers.PRODUCTS):
            found = layers.product(node, facts)
        elif walk.is_op(node, "Conv"):
            found = layers.convolution(node, facts)
        elif walk.is_op(node, "Gather"):
            found = layers.lookup(node, facts)
            if found and not self.embeddings:
                return "It is an embedding, and embeddings is off."
        elif layers.is_other_layer(node, facts):
            return f"int8 takes MatMul, Gemm and Conv, and has no integer form of {node.op_type}."
        else:
            return None
        if isinstance(found, Layer) and found.rows.dtype != np.float32:
            return "It computes in float16, and the integer operators take float32. Apply int8 before fp16."
        return found

    def run(self, edit: Edit) -> None:
        found = layers.matches(edit, self.match)
        chosen = [one for node, one in found.items() if isinstance(one, Layer) and not edit.skips(node)]
        weights = Weights(edit, top=63 if self.reduce_range else 127)
        if self.mode == "static" and chosen:
            Static(edit, weights, self.measurements(), self.symmetric).run(found)
        else:
            Dynamic(edit, weights).run(found)
        edit.lossy = True
        done = {item.node for item in edit.rewritten}
        layers.note_kept_floats(edit, (layer for layer in chosen if layer.name in done))
