"""The nodes that take a layer's place. A table may add its common part, and the errors of its first rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from workbench.graph import nbits
from workbench.graph.builder import Builder
from workbench.passes.quantize import layers
from workbench.passes.quantize.layers import Layer
from workbench.passes.quantize.rounding import Format, Quantized

REFINES_SINCE = 12  # the opset with Min of integers


@dataclass(frozen=True)
class StoredMatrix:
    quantized: Quantized
    form: Format
    values: list[ir.Value]  # weights, scales, and perhaps zero points
    common: list[ir.Value]  # amounts and directions, if any

    @property
    def rows(self) -> int:
        return len(self.quantized.weights)

    @property
    def attributes(self) -> dict[str, Any]:
        return {"domain": nbits.DOMAIN, "bits": self.form.bits, "block_size": self.form.block_size}


def store(build: Builder, made: Quantized, form: Format) -> StoredMatrix:
    parts = {"quantized": made.weights, "scales": made.scales}
    if made.zero_points is not None:
        parts["zero_points"] = made.zero_points.reshape(-1)  # MIGraphX reads them only flat
    values, common = (
        [build.constant(array, label=label) for label, array in arrays.items()]
        for arrays in (parts, made.common._asdict() if made.common else {})
    )
    return StoredMatrix(made, form, values, common)


def product(
    build: Builder, layer: Layer, stored: Sequence[StoredMatrix], level: int
) -> tuple[ir.Node, ir.Value]:
    """The main node, and the layer's result."""
    x, (n, k) = layers.product_input(build, layer), layer.rows.shape
    main, *errors = (
        build.node(
            "MatMulNBits", x, *one.values, K=k, N=one.rows, accuracy_level=level or None, **one.attributes
        )
        for one in stored
    )
    result = main.outputs[0]
    if errors:
        first, rest = build.split(result, [stored[1].rows, n - stored[1].rows], -1)
        result = build.concat([build.op("Add", first, errors[0].outputs[0]), rest], -1)
    if stored[0].common:
        amounts, directions = (build.transpose(value, [1, 0]) for value in stored[0].common)
        result = build.op("Add", result, build.op("MatMul", build.op("MatMul", x, directions), amounts))
    return main, layers.gemm_tail(build, layer, result)


def lookup(
    build: Builder, layer: Layer, stored: Sequence[StoredMatrix], id_type: ir.DataType | None
) -> tuple[ir.Node, ir.Value]:
    """The main node, and the layer's result."""
    k = layer.rows.shape[1]
    main, result = _rows(build, stored[0], layer.input, k)
    for errors in stored[1:]:
        ids = layer.input if id_type else build.cast(layer.input, ir.DataType.INT64)
        dtype = id_type or ir.DataType.INT64
        ids = build.op("Mod", ids, build.constant(stored[0].rows, dtype))  # a negative id counts from the end
        ids = build.op("Min", ids, build.constant(errors.rows - 1, dtype))  # the last row holds zeros
        result = build.op("Add", result, _rows(build, errors, ids, k)[1])
    if stored[0].common:
        amounts, directions = stored[0].common
        result = build.op(
            "Add", result, build.op("MatMul", build.op("Gather", amounts, layer.input), directions)
        )
    return main, result


def _rows(build: Builder, stored: StoredMatrix, ids: ir.Value, k: int) -> tuple[ir.Node, ir.Value]:
    (weights, scales, *points), (_, blocks, block_bytes) = stored.values, stored.quantized.weights.shape
    # Views, so that a tied table is in the file once. ONNX Runtime folds them on loading.
    table, *points = (build.reshape(value, [stored.rows, -1]) for value in (weights, *points))
    # Some kernels miss the padding after a row's zero points, so rows get blocks until there is none.
    spare = -blocks % (8 // stored.form.bits) if points and build.opset >= 11 else 0
    if spare:
        table = build.op("Pad", table, build.ints([0, 0, 0, spare * block_bytes]))
        scales = build.op("Pad", scales, build.ints([0, 0, 0, spare]))
    inputs = (table, ids, scales, *points)
    new = build.node("GatherBlockQuantized", *inputs, gather_axis=0, quantize_axis=1, **stored.attributes)
    is_padded = spare or k % stored.form.block_size
    return new, build.slice(new.outputs[0], [0], [k], [-1]) if is_padded else new.outputs[0]
