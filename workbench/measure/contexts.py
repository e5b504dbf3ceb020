"""A decoder's step time by context length, and the least that memory allows."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk, writing
from workbench.interface import ModelInterface
from workbench.measure.latency import Latency
from workbench.runtime.environment import Environment


@dataclass(frozen=True)
class ContextPoint:
    length: int  # past plus the one new token
    latency: Latency
    floor_ms: float


@dataclass(frozen=True)
class ContextCurve:
    points: tuple[ContextPoint, ...]
    bytes_per_second: float  # at which this device was measured to move memory
    environment: Environment


def weights_read(model: ir.Model) -> int:
    """The bytes that a step must read of the weights: all, but for tables of which it looks up one row."""
    initializers = (value for graph in walk.graphs(model.graph) for value in graph.initializers.values())
    looked_up = (
        value.const_value.nbytes
        for value in initializers
        if value.const_value is not None
        and all(walk.is_op(n, "Gather") and at == 0 for n, at in value.uses())
    )
    return writing.weight_bytes(model) - sum(looked_up)


def cache_read(model: ir.Model, shapes: dict[str, tuple[int, ...]]) -> int:
    """The bytes of the used part of the cache, whose pasts have these shapes."""
    pasts = ModelInterface(model).cache.presents
    return int(sum(math.prod(shapes[past.name or ""]) * past.dtype.itemsize for past in pasts if past.dtype))
