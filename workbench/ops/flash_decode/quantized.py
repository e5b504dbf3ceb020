"""Keys and values in 8 bits: their format, in standard operators and in NumPy.

One head of one token is a row of int8: a code for each element, then the four bytes `zero, zero, low, high`.

    scale = ((256 high + low + 128) / 2048)²        element = (code - zero) scale

ONNX cannot read bytes as a float, so the scale is the square of an integer. That reaches from 2e-7 to 256,
and any bytes stand for numbers that float16 holds. A row of zeros stands for zeros.
"""

from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import END, Builder

FLOAT, INT8 = ir.DataType.FLOAT, ir.DataType.INT8
TRAILER = 4  # bytes after a row's codes
_ROOT_STEPS, _LARGEST_ROOT = 2048, 2**15 - 1


def write_quantize(b: Builder, x: ir.Value, dtype: ir.DataType, size: int) -> ir.Value:
    """The rows for `x`, which has this type and head size.

    It is padded with zeros first. So its range takes in 0, whose code is the zero point, and all the steps
    work on rows of one length, which lets `compile` put them in one kernel.
    """

    def op(op_type: str, *operands: ir.Value | float) -> ir.Value:
        return b.op(op_type, *(v if isinstance(v, ir.Value) else b.constant(v, FLOAT) for v in operands))

    x = b.op("Pad", x if dtype == FLOAT else b.cast(x, FLOAT), b.ints([0] * 7 + [TRAILER]))
    least, most = b.reduce("ReduceMin", x, [3]), b.reduce("ReduceMax", x, [3])
    wanted = op("Sqrt", op("Mul", op("Sub", most, least), 1 / 255))
    root = op("Clip", op("Ceil", op("Mul", wanted, _ROOT_STEPS)), 1, _LARGEST_ROOT)
    scale = _squared(b, op("Mul", root, 1 / _ROOT_STEPS))
    zero = op("Min", op("Sub", -128, op("Round", op("Div", least, scale))), 127)
    rows = op("Clip", op("Add", op("Round", op("Div", x, scale)), zero), -128, 127)
    high = op("Floor", op("Mul", root, 1 / 256))
    low = op("Sub", op("Sub", root, op("Mul", high, 256)), 128)
    for column, byte in ((size + 2, low), (size + 3, high)):
        rows = op("Where", b.constant(np.arange(size + TRAILER) == column), byte, rows)
    return b.cast(rows, INT8)


def ends_quantize(node: ir.Node) -> bool:
    """Whether it is the last node that `write_quantize` writes."""
    is_cast = walk.is_op(node, "Cast") and node.attributes["to"].value == INT8
    chosen = walk.made_by(node.inputs[0], "Where") if is_cast else None
    return chosen is not None and walk.made_by(chosen.inputs[1], "Floor") is not None


def write_dequantize(b: Builder, rows: ir.Value, dtype: ir.DataType) -> ir.Value:
    """What the rows stand for, in `dtype`."""
    work = dtype if dtype in (ir.DataType.FLOAT16, ir.DataType.DOUBLE) else FLOAT
    wide = b.cast(rows, work)
    codes, zero = b.slice(wide, [0], [-TRAILER], [3]), b.slice(wide, [-TRAILER], [1 - TRAILER], [3])
    low, high = (b.cast(b.slice(wide, [start], [end], [3]), FLOAT) for start, end in ((-2, -1), (-1, END)))
    root = b.op("Add", b.op("Mul", high, b.constant(256, FLOAT)), b.op("Add", low, b.constant(128, FLOAT)))
    scale = _squared(b, b.op("Mul", root, b.constant(1 / _ROOT_STEPS, FLOAT)))
    x = b.op("Mul", b.op("Sub", codes, zero), scale if work == FLOAT else b.cast(scale, work))
    return x if work == dtype else b.cast(x, dtype)


def _squared(b: Builder, x: ir.Value) -> ir.Value:
    return b.op("Mul", x, x)


def quantize(x: npt.NDArray[Any]) -> npt.NDArray[np.int8]:
    """What `write_quantize` computes."""
    x = np.nan_to_num(x.astype(np.float32), copy=False, posinf=1e30, neginf=-1e30)
    least, most = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
    root = np.ceil(np.sqrt((most - least) * np.float32(1 / 255)) * _ROOT_STEPS).clip(1, _LARGEST_ROOT)
    scale = np.square(root / _ROOT_STEPS)
    zero = np.minimum(-128 - np.rint(least / scale), 127)
    codes = (np.rint(x / scale) + zero).clip(-128, 127)
    return np.concatenate([codes, zero, zero, root % 256 - 128, root // 256], -1).astype(np.int8)


def dequantize(rows: npt.NDArray[np.int8]) -> npt.NDArray[np.float32]:
    """What the rows stand for."""
    zero, _, low, high = np.split(rows[..., -TRAILER:].astype(np.float32), TRAILER, -1)
    elements: npt.NDArray[np.float32] = rows[..., :-TRAILER] - zero
    return elements * np.square((256 * high + low + 128) / _ROOT_STEPS)
