"""What com.microsoft.MatMulNBits means, in NumPy: Y = A Wᵀ + bias, where W = (weights - zero point) * scale.

Each of W's N rows is cut into blocks of `block_size` along K, and each block has a scale and a zero point.
`g_idx`, where given, names the block of each of the K columns. Weights are packed into bytes, low bits first.
"""

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array

DOMAIN = "com.microsoft"
INPUT, WEIGHTS, SCALES, ZERO_POINTS, G_IDX, BIAS = range(6)

TWO_BITS_ON_CUDA = (
    "On CUDA, ONNX Runtime 1.30 loads 2-bit layers and then gives NaN or infinities, with no error. "
    "Run them on the CPU, or use 4 bits."
)


def is_nbits(node: ir.Node | None) -> bool:
    return walk.is_op(node, "MatMulNBits", domain=DOMAIN)


def is_prepacked(node: ir.Node) -> bool:
    """Its weights are in the order of one CUDA kernel. The CPU provider ignores that."""
    return is_nbits(node) and bool(node.attributes.get_int("weight_prepacked"))


def default_zero_point(bits: int) -> int:
    return 1 << (bits - 1)


def block_count(k: int, block_size: int) -> int:
    return -(-k // block_size)


def packed_size(count: int, bits: int) -> int:
    """The bytes that `count` numbers take."""
    return -(-count * bits // 8)


def pack(numbers: Array, bits: int) -> npt.NDArray[np.uint8]:
    """Pack the last axis, low bits first. Each row is padded with zeros to a whole byte."""
    per_byte = 8 // bits
    packed = np.zeros((*numbers.shape[:-1], packed_size(numbers.shape[-1], bits)), np.uint8)
    for slot in range(per_byte):
        part = numbers[..., slot::per_byte].astype(np.uint8)
        packed[..., : part.shape[-1]] |= part << (slot * bits)
    return packed


def unpack(packed: Array, bits: int) -> npt.NDArray[np.uint8]:
    """The inverse of `pack`, padding included."""
    slots = [(packed >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    return np.stack(slots, axis=-1).reshape(*packed.shape[:-1], packed.shape[-1] * len(slots))


def is_packed(dtype: npt.DTypeLike, size: int, *, n: int, blocks: int, bits: int) -> bool:
    """Where one byte a row could be either, at one block, both readings give the same numbers."""
    return np.dtype(dtype) == np.uint8 and size == n * packed_size(blocks, bits)


def read_zero_points(zero_points: Array | None, *, n: int, blocks: int, bits: int) -> npt.NDArray[np.float64]:
    """One number a block, as [N, blocks]."""
    if zero_points is None:
        return np.full((n, blocks), default_zero_point(bits), np.float64)
    if is_packed(zero_points.dtype, zero_points.size, n=n, blocks=blocks, bits=bits):
        return unpack(zero_points.reshape(n, -1), bits)[:, :blocks].astype(np.float64)
    return zero_points.reshape(n, blocks).astype(np.float64)


def dequantize(
    weights: Array,
    scales: Array,
    zero_points: Array | None,
    g_idx: Array | None,
    *,
    k: int,
    n: int,
    bits: int,
    block_size: int,
) -> npt.NDArray[np.float32]:
    """W, as [N, K]. Zero points may be absent, packed, or one number of any type a block; flat or 2-D.

    8-bit weights may be int8, and then an absent zero point is 0.
    """
    blocks = block_count(k, block_size)
    block_of = np.arange(k) // block_size if g_idx is None else g_idx.reshape(-1)[:k]
    points = read_zero_points(zero_points, n=n, blocks=blocks, bits=bits).astype(np.float32)
    rows = weights.reshape(n, -1)
    if weights.dtype == np.int8 and zero_points is None:
        points[:] = 0
    dense = (rows if bits == 8 else unpack(rows, bits))[:, :k].astype(np.float32)
    dense -= points[:, block_of]
    dense *= scales.reshape(n, blocks).astype(np.float32)[:, block_of]
    return dense


def runtime_misreads(node: ir.Node) -> bool:
    """Whether ONNX Runtime's CPU kernel loads this node and then cannot compute it rightly."""
    if not is_nbits(node):
        return False
    regrouped = walk.optional_input(node, G_IDX) is not None
    if regrouped and node.attributes.get_int("bits", 4) != 4:  # at 8 bits it loads, and fails when run
        return True
    # The int8 kernel takes in its scales and zero points on loading, and ignores any that the graph computes.
    in_integers = node.attributes.get_int("accuracy_level") == 4
    if in_integers and _stored(walk.required_input(node, SCALES)) is None:
        return _stored(walk.required_input(node, WEIGHTS)) is not None
    points = walk.optional_input(node, ZERO_POINTS)
    if points is None:
        return False
    tensor = _stored(points)
    if (points.dtype if tensor is None else tensor.dtype) not in (ir.DataType.UINT8, None):
        return False
    return regrouped or (tensor is None and in_integers)


def _stored(value: ir.Value) -> ir.TensorProtocol | None:
    return None if value.is_graph_input() else walk.stored_tensor(value)
