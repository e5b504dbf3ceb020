"""Getting rid of `g_idx`, which ONNX Runtime cannot be trusted with.

Its CPU kernel misreads g_idx beside packed zero points and at 2 bits, and refuses it at 8. Its CUDA kernel
ignores g_idx beside float zero points. Sorting the columns by block, in the weights and in the activations
alike, gives the same product with no g_idx, and on the fast kernels.
"""

from dataclasses import dataclass, replace

import numpy as np

from workbench.graph import nbits
from workbench.graph.arrays import Array
from workbench.passes.zero_point.layer import NBitsLayer


@dataclass(frozen=True)
class Columns:
    """The activations that the sorted layer reads."""

    order: Array
    real: Array  # false at a filler, which pads a group to whole blocks and must read as zero


def regroup(layer: NBitsLayer) -> tuple[NBitsLayer, Columns | None]:
    """The same layer without g_idx, and its columns, unless those stay as they were."""
    if layer.g_idx is None:
        return layer, None
    assert layer.weights is not None
    assert layer.scales is not None
    size = layer.block_size
    groups = np.split(np.argsort(layer.g_idx, kind="stable"), np.cumsum(np.bincount(layer.g_idx))[:-1])
    blocks = [group[start : start + size] for group in groups for start in range(0, len(group), size)]
    blocks.sort(key=len, reverse=True)  # the last block may be short, and so needs no filler

    order = np.full((len(blocks), size), -1)
    for row, block in zip(order, blocks, strict=True):
        row[: len(block)] = block
    sources = layer.g_idx[order[:, 0]]
    k = order.size - size + len(blocks[-1])
    real = order.reshape(-1)[:k] >= 0
    order = np.maximum(order, 0)
    weights = nbits.unpack(layer.weights.reshape(layer.n, -1), layer.bits)[:, order]
    regrouped = replace(
        layer,
        k=k,
        weights=nbits.pack(weights, layer.bits),
        scales=layer.scales[:, sources],
        points=layer.points[:, sources],
        g_idx=None,
    )
    columns = order.reshape(-1)[:k]
    in_place = k == layer.k and np.array_equal(columns, np.arange(k))
    return regrouped, None if in_place else Columns(columns, real)
