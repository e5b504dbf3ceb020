"""Reading one MatMulNBits, and refusing one that has no meaning."""

import math
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import nbits, walk
from workbench.graph.arrays import Array
from workbench.graph.facts import Facts

DT = ir.DataType
FLOATS = (DT.FLOAT, DT.FLOAT16, DT.BFLOAT16)
ZERO_POINT_TYPES = (DT.UINT8, DT.INT8, DT.INT32, *FLOATS)
_ROLES = ("input", "weights", "scales", "zero points", "g_idx", "bias")


@dataclass(frozen=True)
class NBitsLayer:
    node: ir.Node
    k: int
    n: int
    bits: int
    block_size: int
    dtype: ir.DataType  # of the activations and the scales
    points: Array  # [N, blocks], as they are subtracted from unsigned weights
    form: str  # how the node gets them now, in words
    # These are None where the node's own will do, and else the arrays to put in their place.
    weights: Array | None = None  # packed, [N, blocks, bytes]
    scales: Array | None = None  # [N, blocks]
    g_idx: Array | None = None  # [K]

    @property
    def top(self) -> int:
        """The largest weight, and the largest whole zero point."""
        return (1 << self.bits) - 1


def type_name(dtype: ir.DataType) -> str:
    return "string" if dtype == DT.STRING else dtype.numpy().name


def read_layer(node: ir.Node, facts: Facts) -> NBitsLayer | str:
    """The layer, or the reason to leave it. A wrong type, size or range raises `WorkbenchError`."""
    return _LayerReader(node, facts).layer()


class _LayerReader:
    def __init__(self, node: ir.Node, facts: Facts) -> None:
        self.node, self.facts = node, facts
        self.k, self.n, self.block_size = (
            node.attributes.get_int(name, 0) for name in ("K", "N", "block_size")
        )
        self.bits = node.attributes.get_int("bits", 4)
        if self.bits not in (2, 4, 8):
            self.refuse(f"bits is {self.bits}, but must be 2, 4 or 8")
        if self.block_size < 16 or self.block_size & (self.block_size - 1):
            self.refuse(f"block_size is {self.block_size}, but must be a power of two from 16")
        if min(self.k, self.n) < 1:
            self.refuse(f"its sizes are K={self.k} and N={self.n}, but must be 1 or more")
        for index in (nbits.INPUT, nbits.WEIGHTS, nbits.SCALES):
            if self.value(index) is None:
                self.refuse(f"it has no {_ROLES[index]}, but must have input, weights and scales")
        self.blocks = nbits.block_count(self.k, self.block_size)

    def layer(self) -> NBitsLayer | str:
        n, blocks, bits = self.n, self.blocks, self.bits
        dtype = self.check_types()
        if self.node.attributes.get_int("weight_prepacked", 0):
            return "Its weights are prepacked for one CUDA kernel. Start from the model before prepacking."
        if 0 in (self.shape(nbits.WEIGHTS) or ()):
            return "Its weights are empty, so its zero points are never read."
        weight_shape = (n, blocks, self.block_size * bits // 8)
        self.check_sizes(math.prod(weight_shape))
        if dtype is None:
            return "The type of its scales is not known. Store them as an initializer."

        signed = self.dtype(nbits.WEIGHTS) == DT.INT8
        regrouped = self.value(nbits.G_IDX) is not None
        new_weights = signed or regrouped or self.shape(nbits.WEIGHTS) not in (None, weight_shape)
        new_scales = regrouped or self.shape(nbits.SCALES) not in (None, (n, blocks), (n * blocks,))
        needed = {
            nbits.ZERO_POINTS: True,
            nbits.G_IDX: True,
            nbits.WEIGHTS: new_weights,
            nbits.SCALES: new_scales,
        }
        arrays: dict[int, Array] = {}
        for index, wanted in needed.items():
            if wanted and (value := self.value(index)) is not None:
                if (array := self.facts.constant(value)) is None:
                    return f"{value.name} can change between runs. Store the {_ROLES[index]} as a constant."
                arrays[index] = array

        stored = arrays.get(nbits.ZERO_POINTS)
        points = nbits.read_zero_points(stored, n=n, blocks=blocks, bits=bits)
        if stored is not None:
            self.check_range(points, stored, -128 if signed else 0)
            points += 128 * signed
        weights, scales, g_idx = (arrays.get(index) for index in (nbits.WEIGHTS, nbits.SCALES, nbits.G_IDX))
        if g_idx is not None:
            g_idx = g_idx.reshape(-1)[: self.k]
            if not 0 <= g_idx.min() <= g_idx.max() < blocks:
                found = g_idx.min() if g_idx.min() < 0 else g_idx.max()
                self.refuse(f"g_idx holds {found}, which is outside the allowed range, 0 to {blocks - 1}")
        if weights is not None:
            weights = (weights.view(np.uint8) ^ 0x80 if signed else weights).reshape(weight_shape)
        scales = None if scales is None else scales.reshape(n, blocks)
        form = self.form(stored)
        return NBitsLayer(
            self.node, self.k, n, bits, self.block_size, dtype, points, form, weights, scales, g_idx
        )

    def check_types(self) -> ir.DataType | None:
        dtype = self.dtype(nbits.INPUT) or self.dtype(nbits.SCALES)
        same = (dtype,) if dtype in FLOATS else FLOATS
        weights = (DT.UINT8, DT.INT8) if self.bits == 8 else (DT.UINT8,)
        for index, allowed in enumerate((FLOATS, weights, same, ZERO_POINT_TYPES, (DT.INT32,), same)):
            found = self.dtype(index)
            if found is not None and found not in allowed:
                *others, last = map(type_name, allowed)
                choices = f"{', '.join(others)} or {last}" if others else last
                self.refuse(
                    f"the data type of its {_ROLES[index]} is {type_name(found)}, but must be {choices}"
                    + (", like its input" if allowed == (dtype,) else "")
                )
        return dtype

    def check_sizes(self, weight_bytes: int) -> None:
        n, blocks = self.n, self.blocks
        packed = (
            {n * nbits.packed_size(blocks, self.bits)} if self.dtype(nbits.ZERO_POINTS) == DT.UINT8 else set()
        )
        allowed = {
            nbits.WEIGHTS: {weight_bytes},
            nbits.SCALES: {n * blocks},
            nbits.ZERO_POINTS: {n * blocks, *packed},
            nbits.G_IDX: {self.k, blocks * self.block_size},
            nbits.BIAS: {n},
        }
        for index, sizes in allowed.items():
            if (shape := self.shape(index)) is None:
                continue
            long_axes = [size for size in shape if size != 1]
            by_rows = len(long_axes) < 2 or long_axes[0] == n or n == 1 or long_axes[0] == n * blocks
            if math.prod(shape) not in sizes or not by_rows or (index >= nbits.G_IDX and len(shape) != 1):
                layout = "in one dimension" if index >= nbits.G_IDX else f"flat or in {n} rows"
                expected = " or ".join(map(str, sorted(sizes)))
                self.refuse(
                    f"the shape of its {_ROLES[index]} is {list(shape)}, but with N={n}, K={self.k} and "
                    f"{blocks} blocks a row the size must be {expected} elements, {layout}"
                )
        value = self.value(nbits.INPUT)
        width = ((value and self.facts.shape(value)) or (self.k,))[-1]
        if isinstance(width, int) and width >= 0 and width != self.k:
            self.refuse(f"the last size of its input is {width}, but must be K={self.k}")

    def check_range(self, points: Array, stored: Array, low: int) -> None:
        high = low + (1 << self.bits) - 1
        if stored.dtype.kind in "iu":
            wrong, allowed = (points < low) | (points > high), f"{low} to {high} for {self.bits}-bit weights"
        else:
            wrong, allowed = ~np.isfinite(points), "the finite numbers"
        if wrong.any():
            row, block = np.argwhere(wrong)[0]
            self.refuse(
                f"the zero point of row {row}, block {block} is {points[row, block]:.10g}, "
                f"which is outside the allowed range: {allowed}"
            )

    def form(self, stored: Array | None) -> str:
        if stored is None:
            return "absent"
        if stored.dtype != np.uint8 or self.bits == 8:
            return stored.dtype.name
        packed = nbits.is_packed(stored.dtype, stored.size, n=self.n, blocks=self.blocks, bits=self.bits)
        return "packed uint8" if packed else "unpacked uint8"

    def value(self, index: int) -> ir.Value | None:
        return walk.optional_input(self.node, index)

    def dtype(self, index: int) -> ir.DataType | None:
        value = self.value(index)
        if value is None:
            return None
        tensor = walk.stored_tensor(value)
        return self.facts.dtype(value) if tensor is None else tensor.dtype

    def shape(self, index: int) -> tuple[int, ...] | None:
        value = self.value(index)
        if value is None:
            return None
        tensor = None if value.is_graph_input() else walk.stored_tensor(value)
        shape = self.facts.shape(value) if tensor is None else tensor.shape.numpy()
        known = tuple(size for size in shape or () if isinstance(size, int))
        return known if shape is not None and len(known) == len(shape) else None

    def refuse(self, problem: str) -> NoReturn:
        raise WorkbenchError(f"zero-point: {self.node.name} is not a valid MatMulNBits: {problem}.")
