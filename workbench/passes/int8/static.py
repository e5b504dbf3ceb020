"""Calibrated quantisation in the QDQ form: QuantizeLinear and DequantizeLinear around float operators.

A runtime turns an operator with such pairs on all its sides into one integer kernel.
"""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import nbits, walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.graph.facts import Facts
from workbench.passes.calibration import Measurements
from workbench.passes.edit import Edit
from workbench.passes.int8.weights import Weights, unsaturating_scales
from workbench.passes.quantize import layers
from workbench.passes.quantize.layers import Layer

JOINS = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "MaxPool")
"""Between quantised tensors these are quantised too, which saves going to floats and back."""
PER_CHANNEL_OPSET = 13
_LARGEST_GAIN = 8.0
_LARGEST_BIAS = 2.0**30
_UNREACHED = "No example of the calibration reached it, so its range is unknown."


def observed_tensors(found: Mapping[ir.Node, Layer | str], graph: ir.Graph, facts: Facts) -> list[ir.Value]:
    """Those whose range the pass may ask for."""
    wanted = [one.input for one in found.values() if isinstance(one, Layer) and not one.is_lookup]
    made = set[ir.Value | None]()
    for node in walk.nodes(graph):
        is_convolution = node.op_type == "Conv" and isinstance(found.get(node), Layer)
        if is_convolution or (walk.is_op(node, *JOINS) and made.issuperset(node.inputs)):
            wanted += (ends := [one.outputs[0] for one in (node, *_followers(node, facts))])
            made.update(ends)
    return list(dict.fromkeys(wanted))


def _followers(node: ir.Node, facts: Facts) -> Iterator[ir.Node]:
    """What belongs in the node's kernel: a convolution's batch norm, and then a Relu or a Clip."""
    reader = _only_reader(node)
    if node.op_type == "Conv" and reader and _norm_parameters(reader, facts):
        yield reader
        reader = _only_reader(reader)
    if reader and node.op_type in ("Conv", "Add") and walk.is_op(reader, "Relu", "Clip"):
        yield reader


def _only_reader(node: ir.Node) -> ir.Node | None:
    result = node.outputs[0]
    uses = [use for use in result.uses() if any(map(walk.is_used, use.node.outputs))]
    if result.is_graph_output() or len(uses) != 1 or uses[0].idx or uses[0].node.graph is not node.graph:
        return None
    return uses[0].node


def _norm_parameters(node: ir.Node, facts: Facts) -> list[Array] | None:
    if not walk.is_op(node, "BatchNormalization") or len(node.outputs) > 1:
        return None
    arrays = [facts.constant(walk.required_input(node, index)) for index in range(1, 5)]
    known = [array.astype(np.float64) for array in arrays if array is not None and array.ndim == 1]
    return known if len(known) == 4 else None


class Static:
    def __init__(self, edit: Edit, weights: Weights, measured: Measurements, symmetric: bool) -> None:
        self._edit, self._weights, self._measured, self._symmetric = edit, weights, measured, symmetric
        self._ranges = dict(measured.numbers["symmetric_ranges" if symmetric else "ranges"])
        self._domain = "" if edit.opset >= PER_CHANNEL_OPSET else nbits.DOMAIN
        self._inputs: dict[tuple[ir.Value, ir.Graph], ir.Value] = {}
        self._made = set[ir.Value | None]()  # results that are quantised for all their readers
        self._convolutions: set[ir.Node] = set()  # that will be quantised
        self._gains: dict[ir.Value, Array] = {}  # by which a result's channels were multiplied

    def run(self, found: Mapping[ir.Node, Layer | str]) -> None:
        chosen = {node: self._reached(one) if isinstance(one, Layer) else one for node, one in found.items()}
        self._check_model(found.values())
        self._convolutions = {
            node
            for node, one in chosen.items()
            if isinstance(one, Layer) and one.shape and not self._edit.skips(node)
        }
        self._weights.multiplied = layers.multiplied_keys(chosen.values())

        def match(node: ir.Node, facts: Facts) -> Layer | ir.Node | str | None:
            return node if self._is_join(node) and self._made.issuperset(node.inputs) else chosen.get(node)

        self._edit.each_match(match, self._rewrite)
        self._edit.note(f"It was calibrated on {self._measured.source}.")
        if self._domain:
            self._edit.import_domain(self._domain)
            self._edit.note(
                "Below opset 13, only ONNX Runtime's own operators have a scale for each channel."
            )

    def _check_model(self, found: Iterable[Layer | str]) -> None:
        keys = {one.key for one in found if isinstance(one, Layer) and not one.is_lookup}
        if not keys.issubset(self._measured.numbers["weights"]):
            raise WorkbenchError(
                "The calibration of int8 was made for a model with other weights. "
                "Leave the option out, to calibrate again."
            )

    def _reached(self, layer: Layer) -> Layer | str:
        bias = walk.optional_input(layer.node, 2)
        if layer.node.op_type != "Conv":
            return layer if layer.is_lookup or layer.input.name in self._ranges else _UNREACHED
        if bias and self._edit.facts.constant(bias) is None:
            return "Its bias is not constant."
        return layer if {layer.input.name, layer.node.outputs[0].name} <= self._ranges.keys() else _UNREACHED

    def _rewrite(self, found: Layer | ir.Node, edit: Edit) -> str:
        if isinstance(found, ir.Node):
            return self._join(found)
        if found.is_lookup:
            return self._weights.look_up(found)
        return self._convolve(found) if found.node.op_type == "Conv" else self._multiply(found)

    def _multiply(self, layer: Layer) -> str:
        """The result stays in floats, which the integer kernels can give."""
        node, build = layer.node, self._edit.before(layer.node)
        made, levels, scales = self._weights.matrix(layer)
        x, weights = self._input(layer.input, build), self._per_channel(levels, scales, made.scales, 1, build)
        steps, bias = self._grid(layer.input)[0] * made.scales, self._bias(node)
        is_plain = all(node.attributes.get_float(name, 1.0) == 1 for name in ("alpha", "beta"))
        if is_plain and bias is not None and bias.shape == steps.shape and _fits(bias, steps):
            trans_a = node.attributes.get_int("transA")
            new = build.node("Gemm", x, weights, self._stored_bias(bias, steps, build), transA=trans_a)
            result = new.outputs[0]
        else:
            x = build.transpose(x, [1, 0]) if node.attributes.get_int("transA", 0) else x
            new = build.node("MatMul", x, weights)
            result = layers.gemm_tail(build, layer, new.outputs[0])
        self._edit.replace(node.outputs[0], result)
        self._edit.point_at(node, new)
        return made.description

    def _convolve(self, layer: Layer) -> str:
        node, rows, bias = layer.node, layer.rows, self._bias(layer.node)
        followers, bias = self._followers(node), np.zeros(len(rows)) if bias is None else bias
        if followers and (norm := _norm_parameters(followers[0], self._edit.facts)):
            gain, shift, mean, variance = norm
            gain = gain / np.sqrt(variance + (followers[0].attributes.get_float("epsilon", 1e-5) or 0))
            rows, bias = rows * gain[:, None], (bias - mean) * gain + shift
        if (earlier := self._gains.get(layer.input)) is not None:
            groups = node.attributes.get_int("group", 1)
            by_channel = rows.reshape(groups, len(rows) // groups, layer.shape[1], -1)
            rows = (by_channel / earlier.reshape(groups, 1, -1, 1)).reshape(rows.shape)
        if (gains := self._evened([node, *followers][-1])) is not None:
            rows, bias = rows * gains[:, None], bias * gains
        input_scale, build = (
            self._grid(layer.input)[0],
            self._edit.before([node, *followers][-1], node.name or ""),
        )
        for_sums = unsaturating_scales(rows, math.prod(layer.shape[2:]))
        made = self._weights.rounded(rows, np.maximum(for_sums, np.abs(bias) / input_scale / _LARGEST_BIAS))
        store = self._weights.builder(layer)
        levels = store.constant(made.levels.reshape(layer.shape), label="quantized")
        weights = self._per_channel(
            levels, store.constant(made.scales, label="scales"), made.scales, 0, build
        )
        x = self._input(layer.input, self._edit.before(node))
        stored_bias = self._stored_bias(bias, input_scale * made.scales, build)
        new = build.node("Conv", x, weights, stored_bias, domain="", outputs=1, **node.attributes)
        self._finish(node, followers, new, build, gains)
        return made.description

    def _evened(self, last: ir.Node) -> Array | None:
        """A gain for each channel of a result that only convolutions read, which divide it out again.

        All channels share one grid, so one loud channel would leave the others few levels. The gain goes
        half the way, since the readers' weights lose what the activations win.
        """
        result = last.outputs[0]
        ends = self._measured.numbers.get("channels", {}).get(result.name)
        if ends is None or last.op_type == "Clip" or not self._only_convolutions_read(result):
            return None
        low, high = np.array(ends)
        sizes = np.maximum(high, -low)
        gains: Array = np.maximum(sizes / (sizes.max() or 1), _LARGEST_GAIN**-2) ** -0.5
        self._ranges[result.name] = (low * gains).min(initial=0), (high * gains).max(initial=0)
        return gains

    def _only_convolutions_read(self, value: ir.Value) -> bool:
        def takes_gains(node: ir.Node, index: int) -> bool:
            if self._is_join(node) and node.op_type == "MaxPool" and not self._edit.skips(node):
                return self._only_convolutions_read(node.outputs[0])
            return node in self._convolutions and index == 0

        return not value.is_graph_output() and all(takes_gains(*use) for use in value.uses())

    def _is_join(self, node: ir.Node) -> bool:
        return walk.is_op(node, *JOINS) and len(node.outputs) == 1 and node.outputs[0].name in self._ranges

    def _join(self, node: ir.Node) -> str:
        followers = self._followers(node)
        build = self._edit.before([node, *followers][-1], node.name or "")
        if node.op_type == "MaxPool":  # which runs in integers only where both sides have one grid
            self._ranges[node.outputs[0].name] = self._ranges[walk.required_input(node, 0).name]
        new = build.node(node.op_type, *node.inputs, domain="", outputs=1, **node.attributes)
        self._finish(node, followers, new, build, self._gains.get(walk.required_input(node, 0)))
        return "In 8 bits, as its inputs are"

    def _followers(self, node: ir.Node) -> list[ir.Node]:
        found = list(_followers(node, self._edit.facts))
        return [] if any(map(self._edit.skips, found)) else found

    def _finish(
        self, node: ir.Node, followers: list[ir.Node], new: ir.Node, build: Builder, gains: Array | None
    ) -> None:
        last, result = [node, *followers][-1], new.outputs[0]
        if last.op_type in ("Relu", "Clip"):
            result = build.op(last.op_type, result, *last.inputs[1:], **last.attributes)
        self._made.add(result := self._pair(result, self._grid(last.outputs[0]), build))
        self._edit.replace(last.outputs[0], result)
        self._edit.point_at(node, new)
        if gains is not None:  # it no longer holds what the original's tensor of that name does
            old, result.name = result.name, self._edit.names.fresh(f"{result.name}/evened")
            self._gains[result], self._ranges[result.name] = gains, self._ranges[old]

    def _bias(self, node: ir.Node) -> Array | None:
        value = walk.optional_input(node, 2)
        return None if value is None else self._edit.facts.constant(value)

    def _grid(self, value: ir.Value) -> tuple[np.float32, np.integer]:
        low, high = self._ranges[value.name]
        step = np.float32(max(-low, high) / 127 if self._symmetric else (high - low) / 255)
        step = step if step > 1e-30 else np.float32(1)
        return step, np.int8(0) if self._symmetric else np.uint8(round(-low / step))

    def _input(self, x: ir.Value, build: Builder) -> ir.Value:
        """Other readers of a float tensor keep the floats."""
        if (key := (x, build.graph)) not in self._inputs:
            self._inputs[key] = x if x in self._made else self._pair(x, self._grid(x), build)
        return self._inputs[key]

    def _pair(self, x: ir.Value, grid: tuple[np.float32, np.integer], build: Builder) -> ir.Value:
        scale, point = build.constant(grid[0], label="scale"), build.constant(grid[1], label="zero_point")
        levels = build.op("QuantizeLinear", x, scale, point, domain=self._domain)
        return build.op("DequantizeLinear", levels, scale, point, domain=self._domain)

    def _per_channel(
        self, levels: ir.Value, scales: ir.Value, like: Array, axis: int, build: Builder
    ) -> ir.Value:
        zeros = build.constant(np.zeros_like(like, np.int8), label="zero_points")
        return build.op("DequantizeLinear", levels, scales, zeros, axis=axis, domain=self._domain)

    def _stored_bias(self, bias: Array, steps: Array, build: Builder) -> ir.Value:
        """In the steps of the integer sums, to which the kernel adds it."""
        levels = build.constant(np.rint(bias / steps).astype(np.int32), label="bias")
        scales = build.constant(steps.astype(np.float32), label="bias_scales")
        return build.op("DequantizeLinear", levels, scales, axis=0, domain=self._domain)


def _fits(bias: Array, steps: Array) -> bool:
    return bool((np.abs(bias) <= steps * _LARGEST_BIAS).all())
