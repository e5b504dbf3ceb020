"""Weights as int8, with a scale for each output channel and no zero point."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.passes.edit import Edit
from workbench.passes.quantize.layers import Layer

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Rounded:
    levels: Array  # [N, K]
    scales: Array  # [N]
    error: float

    @property
    def description(self) -> str:
        n, k = self.levels.shape
        return f"{k} × {n} weights to int8, with a relative error of {self.error:.3g}"


def unsaturating_scales(rows: Array, kernel_size: int = 1) -> Array:
    """The least scales at which two neighbours, each times 255, have a sum that fits 16 bits.

    An x86 processor without VNNI adds such pairs, and saturates. A convolution's are neighbouring channels.
    """
    terms = rows.reshape(len(rows), -1, kernel_size).transpose(0, 2, 1).reshape(rows.shape)
    return _largest(terms[:, :-1:2] + terms[:, 1::2]) / 127  # rounding may add 1


def _largest(rows: Array) -> Array:
    sizes: Array = np.maximum(rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0))
    return sizes


class Weights:
    """Each matrix is stored once, in the main graph, where all its layers can see it."""

    def __init__(self, edit: Edit, top: int) -> None:
        self._edit, self._top = edit, top
        self._matrices: dict[str, tuple[Rounded, ir.Value, ir.Value]] = {}
        self.multiplied: set[str] = set()  # the keys of the matrices that products read

    def rounded(self, rows: Array, least_scales: Array | float = 0.0) -> Rounded:
        scales = np.maximum(_largest(rows) / self._top, least_scales).astype(np.float32)
        scales[scales < np.finfo(np.float32).tiny] = 1
        levels, error, norm, height = np.empty(rows.shape, np.int8), 0.0, 0.0, _CHUNK // rows.shape[1] + 1
        for start in range(0, len(rows), height):
            part = slice(start, start + height)
            steps = scales[part, None].astype(np.float64)
            levels[part] = np.rint(rows[part] / steps).clip(-self._top, self._top)
            error += float(np.square(levels[part] * steps - rows[part]).sum())
            norm += float(np.square(rows[part], dtype=np.float64).sum())
        return Rounded(levels, scales, math.sqrt(error / (norm or 1)))

    def builder(self, layer: Layer) -> Builder:
        graph = self._edit.model.graph
        return self._edit.builder(graph, layer.source.name or "", graph[0])

    def matrix(self, layer: Layer) -> tuple[Rounded, ir.Value, ir.Value]:
        """With the stored levels and scales. The levels are [K, N] if a product reads them, else [N, K]."""
        if layer.key not in self._matrices:
            is_multiplied, build = layer.key in self.multiplied, self.builder(layer)
            made = self.rounded(layer.rows, unsaturating_scales(layer.rows) if is_multiplied else 0.0)
            levels = made.levels.T if is_multiplied else made.levels
            stored = build.constant(levels, label="quantized"), build.constant(made.scales, label="scales")
            self._matrices[layer.key] = made, *stored
        return self._matrices[layer.key]

    def look_up(self, layer: Layer) -> str:
        """Only the rows that are asked for become floats."""
        (made, levels, scales), build = self.matrix(layer), self._edit.before(layer.node)
        if layer.key in self.multiplied:  # a tied table, whose rows are the product's columns
            columns = build.op("Gather", levels, build.reshape(layer.input, [-1]), axis=1)
            shape = build.concat([build.op("Shape", layer.input), build.ints(layer.rows.shape[1:])])
            rows = build.reshape(build.transpose(columns, [1, 0]), shape)
        else:
            rows = build.op("Gather", levels, layer.input)
        steps = build.unsqueeze(build.op("Gather", scales, layer.input), [-1])
        self._edit.replace(layer.node.outputs[0], build.op("Mul", build.cast(rows, ir.DataType.FLOAT), steps))
        return made.description
