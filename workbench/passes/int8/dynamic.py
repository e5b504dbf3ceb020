"""Dynamic quantisation: each run rounds a layer's input to the range that it has in that run."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.passes.edit import Edit
from workbench.passes.int8.weights import Weights
from workbench.passes.quantize import layers
from workbench.passes.quantize.layers import Layer

FIRST_OPSET = 11


class Dynamic:
    def __init__(self, edit: Edit, weights: Weights) -> None:
        self._edit, self._weights = edit, weights
        self._inputs: dict[tuple[ir.Value, ir.Graph], tuple[ir.Value, ...]] = {}

    def run(self, found: Mapping[ir.Node, Layer | str]) -> None:
        if self._edit.opset < FIRST_OPSET:
            reason = f"Dynamic quantisation needs opset {FIRST_OPSET}, and the model has {self._edit.opset}."
            found = {node: reason if isinstance(one, Layer) else one for node, one in found.items()}
        self._weights.multiplied = layers.multiplied_keys(found.values())
        self._edit.each_match(lambda node, _: found.get(node), self._rewrite)

    def _rewrite(self, layer: Layer, edit: Edit) -> str:
        if layer.is_lookup:
            return self._weights.look_up(layer)
        build = edit.before(layer.node)
        if layer.node.op_type == "Conv":
            return self._convolve(layer, build)
        made, levels, scales = self._weights.matrix(layer)
        x, scale, point = self._quantized(layers.product_input(build, layer), build)
        sums = build.op("MatMulInteger", x, levels, point)
        result = layers.gemm_tail(build, layer, _in_floats(sums, scale, scales, build))
        self._replace(layer, result, sums)
        return made.description

    def _convolve(self, layer: Layer, build: Builder) -> str:
        made, store = self._weights.rounded(layer.rows), self._weights.builder(layer)
        per_channel = [-1, *[1] * (len(layer.shape) - 2)]
        # As uint8 around 128, which every version of ConvInteger takes.
        shifted = (made.levels.astype(np.int16) + 128).astype(np.uint8).reshape(layer.shape)
        levels, middle = store.constant(shifted, label="quantized"), store.constant(np.uint8(128))
        x, scale, point = self._quantized(layer.input, build)
        sums = build.op("ConvInteger", x, levels, point, middle, **layer.node.attributes)
        scales = store.constant(made.scales.reshape(per_channel), label="scales")
        result = _in_floats(sums, scale, scales, build)
        if bias := walk.optional_input(layer.node, 2):
            result = build.op("Add", result, build.reshape(bias, per_channel))
        self._replace(layer, result, sums)
        self._edit.note("Dynamic convolutions are smaller, but seldom faster. For speed, use mode=static.")
        return made.description

    def _quantized(self, x: ir.Value, build: Builder) -> tuple[ir.Value, ...]:
        """Its levels, scale and zero point. Layers that read the same tensor share them."""
        if (key := (x, build.graph)) not in self._inputs:
            self._inputs[key] = tuple(build.node("DynamicQuantizeLinear", x, outputs=3).outputs)
        return self._inputs[key]

    def _replace(self, layer: Layer, result: ir.Value, sums: ir.Value) -> None:
        self._edit.replace(layer.node.outputs[0], result)
        if maker := sums.producer():
            self._edit.point_at(layer.node, maker)


def _in_floats(sums: ir.Value, input_scale: ir.Value, weight_scales: ir.Value, build: Builder) -> ir.Value:
    """Spelled as ONNX Runtime expects it, which then runs a whole product as one kernel."""
    return build.op("Mul", build.cast(sums, ir.DataType.FLOAT), build.op("Mul", input_scale, weight_scales))
