"""Converting the zero points of MatMulNBits layers."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.passes.edit import Edit
from workbench.passes.zero_point.layer import DT, FLOATS, NBitsLayer, type_name
from workbench.passes.zero_point.regroup import Columns, regroup
from workbench.passes.zero_point.storage import TensorStore, fits_bits, stored_form

_FOLDED = (
    "MatMulNBits takes no {} zero points{}, so the graph turns them into packed uint8. ONNX Runtime does "
    "that once on loading (in every run if its optimisations are off), and the speed is that of uint8."
)
_NO_INT8_COMPUTE = (
    "accuracy_level=4 was removed, because its CPU kernel silently ignores zero points that the graph "
    "computes. Those layers now compute in floating point: more exactly, and on the CPU more slowly."
)
_SLOW_KERNEL = (
    "With float zero points, MatMulNBits cannot use its fast kernels, on the CPU or on CUDA. Every run "
    "dequantises all the weights, which costs most when there are few rows."
)
_KEPT_ON_GPU = (
    "{} zero points beside {} activations would send the node off the GPU or fail to load, so a Cast stands "
    "between them, and the layer computes with {} zero points."
)
_LOWERED = (
    "No CPU kernel takes 8-bit weights with fractional zero points, so standard operators dequantise them. "
    "The file keeps its 8-bit weights, but a session holds them as floats."
)
_REGROUPED = (
    "g_idx was removed, because ONNX Runtime misreads it with most zero points. The weights' columns are "
    "sorted by block, and one Gather in each run sorts the activations to match."
)


class Converter:
    def __init__(self, edit: Edit, store: TensorStore, dtype: ir.DataType, lossy: bool) -> None:
        self._edit, self._store, self._dtype, self._lossy = edit, store, dtype, lossy
        self.unchanged = 0

    def convert(self, layer: NBitsLayer) -> None:
        edit, node = self._edit, layer.node
        if layer.bits == 2:
            edit.note(nbits.TWO_BITS_ON_CUDA)
        if self._is_done(layer):
            self.unchanged += 1
            return None
        nearest = self._nearest(layer)
        loss = ""
        if not np.array_equal(nearest, layer.points):
            if not self._lossy or not np.isfinite(nearest).all():
                return edit.decline(node, self._no_form(layer, nearest))
            loss = self._loss(layer, nearest)
            edit.lossy = True
        before = self._form(layer)
        layer, columns = regroup(replace(layer, points=nearest))
        had_g_idx = walk.optional_input(node, nbits.G_IDX) is not None
        after = self._write(layer, columns)
        return edit.record(node, f"{before} to {after}{'; g_idx removed' if had_g_idx else ''}{loss}")

    def _is_done(self, layer: NBitsLayer) -> bool:
        """Whether the node already is what `_write` would make of it."""
        given = walk.optional_input(layer.node, nbits.ZERO_POINTS)
        if layer.weights is not None or layer.scales is not None:
            return False
        if given is None or self._drops(layer):
            return given is None and self._dtype == DT.UINT8
        stored = stored_form(given)
        tensor = walk.stored_tensor(stored)
        in_place = stored.is_initializer() or self._edit.model.ir_version < 4
        if (
            tensor is None
            or tensor.dtype != self._dtype
            or not in_place
            or nbits.runtime_misreads(layer.node)
        ):
            return False
        if self._as_floats(layer):
            taken, width = layer.bits < 8 and layer.form == type_name(layer.dtype), layer.points.shape[1]
        else:
            taken = layer.form in ("uint8", "packed uint8")
            width = nbits.packed_size(layer.points.shape[1], layer.bits)
        shapes = ((layer.n, width), (layer.n * width,))
        return taken and (stored is not given or tensor.shape.numpy() in shapes)

    def _drops(self, layer: NBitsLayer) -> bool:
        return self._dtype == DT.UINT8 and bool((layer.points == nbits.default_zero_point(layer.bits)).all())

    def _as_floats(self, layer: NBitsLayer) -> bool:
        return self._dtype in FLOATS and (layer.bits < 8 or not fits_bits(layer))

    def _form(self, layer: NBitsLayer) -> str:
        given = walk.optional_input(layer.node, nbits.ZERO_POINTS)
        stored = given and stored_form(given)
        dtype = self._edit.facts.dtype(stored) if stored and stored is not given else None
        return type_name(dtype) if dtype else layer.form

    def _nearest(self, layer: NBitsLayer) -> Array:
        if self._dtype not in FLOATS:
            return np.clip(np.rint(layer.points), 0, layer.top)
        with np.errstate(over="ignore"):
            return layer.points.astype(self._dtype.numpy()).astype(np.float64)

    def _no_form(self, layer: NBitsLayer, nearest: Array) -> str:
        example = layer.points.flat[np.abs(nearest - layer.points).argmax()]
        kind = "float16" if self._dtype in FLOATS else f"whole number from 0 to {layer.top}"
        rounding = ", or set lossy=true to round them" if np.isfinite(nearest).all() else ""
        return f"Its zero point {example:.7g} is not a {kind}. Choose dtype=float32{rounding}."

    def _loss(self, layer: NBitsLayer, nearest: Array) -> str:
        words = f"; rounded by up to {np.abs(nearest - layer.points).max():.3g} of a step"
        weights, scales = (
            self._edit.facts.constant(walk.required_input(layer.node, index)) if own is None else own
            for index, own in ((nbits.WEIGHTS, layer.weights), (nbits.SCALES, layer.scales))
        )
        if weights is None or scales is None:
            return words
        sizes = {"k": layer.k, "n": layer.n, "bits": layer.bits, "block_size": layer.block_size}
        old, new = (
            nbits.dequantize(weights, scales, p, layer.g_idx, **sizes) for p in (layer.points, nearest)
        )
        error = np.linalg.norm(new - old) / (np.linalg.norm(old) or 1)
        return f"{words}, a relative error of {error:.3g} in the weights"

    def _write(self, layer: NBitsLayer, columns: Columns | None) -> str:
        edit, store, node, name = self._edit, self._store, layer.node, type_name(self._dtype)
        build = edit.before(node)
        inputs = [walk.optional_input(node, index) for index in range(nbits.BIAS + 1)]
        inputs[nbits.G_IDX] = None
        if layer.weights is not None:
            inputs[nbits.WEIGHTS] = store.tensor(node, "weights", layer.weights)
        if layer.scales is not None:
            inputs[nbits.SCALES] = store.tensor(node, "scales", layer.scales)
        if columns:
            inputs[nbits.INPUT] = self._sorted_input(build, layer, columns)
            edit.note(_REGROUPED)
        as_floats, dropped = self._as_floats(layer), self._drops(layer)
        inputs[nbits.ZERO_POINTS] = None if dropped else store.zero_points(layer, self._dtype, as_floats)

        if as_floats and layer.bits == 8:
            edit.replace(node.outputs[0], _lowered(build, layer, inputs))
            edit.note(_LOWERED)
            return f"{name}, in standard operators"
        while inputs[-1] is None:
            inputs.pop()
        for index in range(len(inputs), len(node.inputs)):
            node.replace_input_with(index, None)
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        node.attributes["K"] = ir.AttrInt64("K", layer.k)
        if not as_floats and self._dtype != DT.UINT8 and node.attributes.get_int("accuracy_level") == 4:
            del node.attributes["accuracy_level"]
            edit.note(_NO_INT8_COMPUTE)

        if dropped:
            return f"absent, as all were the default, {nbits.default_zero_point(layer.bits)}"
        if self._dtype == DT.UINT8:
            return "packed uint8" if layer.bits < 8 else name
        if not as_floats:
            edit.note(_FOLDED.format(name, " at 8 bits" if self._dtype in FLOATS else ""))
            shifted = " less 128" if self._dtype == DT.INT8 and layer.bits == 8 else ""
            return f"{name}{shifted}, packed on loading"
        if layer.bits == 4:  # 2 bits has no fast kernel to lose
            edit.note(_SLOW_KERNEL)
        if self._dtype == layer.dtype:
            return name
        own = type_name(layer.dtype)
        edit.note(_KEPT_ON_GPU.format(name, own, own))
        return f"{name}, cast to {own} on loading"

    def _sorted_input(self, build: Builder, layer: NBitsLayer, columns: Columns) -> ir.Value:
        node, store = layer.node, self._store
        x, order = walk.required_input(node, nbits.INPUT), store.tensor(node, "columns", columns.order)
        gathered = store.once((x, order, node.graph), lambda: build.op("Gather", x, order, axis=-1))
        if columns.real.all():
            return gathered
        return build.op("Mul", gathered, store.tensor(node, "real", columns.real.astype(layer.dtype.numpy())))


def _lowered(build: Builder, layer: NBitsLayer, inputs: list[ir.Value | None]) -> ir.Value:
    """An 8-bit layer in standard operators."""
    x, weights, scales, points, _, bias = inputs
    assert weights
    assert scales
    assert points
    n, blocks = layer.points.shape
    steps = build.op("Sub", build.cast(weights, layer.dtype), build.reshape(points, [n, blocks, 1]))
    dense = build.reshape(build.op("Mul", steps, build.reshape(scales, [n, blocks, 1])), [n, -1])
    if layer.k % layer.block_size:
        dense = build.slice(dense, [0], [layer.k], [1])
    product = build.op("MatMul", x, build.transpose(dense, [1, 0]))
    return product if bias is None else build.op("Add", product, bias)
