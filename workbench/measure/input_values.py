"""The values in one generated input."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from workbench.graph import tables
from workbench.graph.arrays import Array
from workbench.graph.facts import Facts
from workbench.interface import Input, Role, contents
from workbench.interface.dimensions import Sizes
from workbench.model import Model
from workbench.ops.flash_decode.quantized import TRAILER, quantize

_FACTORS = (0.75, 1.25, 0.5, 1.5)


@dataclass(frozen=True)
class Draw:
    """How the values of one set are drawn."""

    seed: int = 0
    padded: bool = False  # masks hide a part of the last row, and positions follow that
    positive: bool = False  # for a model that takes roots or logarithms of its inputs
    varied: bool = False  # lengths are not all full, and factors are not 1
    flags_on: frozenset[str] | None = None  # by default all with an even seed, and none with an odd one


def constant_for(role: Role, past: int, total: int) -> int | None:
    """What fills an input of this role, where the lengths alone decide that."""
    return {
        Role.MASK: 1,
        Role.ADDITIVE_MASK: 0,
        Role.FACTOR: 1,
        Role.SAMPLE_RATE: 16000,
        Role.USE_CACHE: int(past > 0),
        Role.LENGTH: total,
        Role.PAST_LENGTH: past,
        Role.LAST_POSITION: total - 1,
    }.get(role)


def flag_values(item: Input, facts: Facts) -> tuple[int, int] | None:
    """On and off, if the input is a single switch."""
    if item.role is not Role.DATA or item.is_sequence or any(size != 1 for size in item.axes or ()):
        return None
    if item.dtype == ir.DataType.BOOL:
        return 1, 0
    return contents.switch_values(item.value, facts) if item.dtype.is_integer() else None


class Values:
    """Fills the inputs of one set. Plain ones and counts would hide that a model ignores an input."""

    def __init__(self, model: Model, facts: Facts, sizes: Sizes, draw: Draw) -> None:
        self._model, self._facts, self._sizes, self._draw = model, facts, sizes, draw
        self._dimensions = model.interface.dimensions
        self._random = np.random.default_rng(draw.seed)
        self._factors_drawn = 0

    def of(self, item: Input, others: Mapping[str, Any]) -> Any:
        """`others` holds the inputs that are filled already. Positions need the mask among them."""
        sizes, shape, dtype = self._sizes, self._sizes.shapes[item.name], item.dtype.numpy()
        if item.is_sequence:
            return [self._any(item, shape or (4,)) for _ in range(3)]
        if item.role is Role.POSITIONS and shape:
            return self._positions(shape, others).astype(dtype, order="C")
        if item.name in self._model.interface.cache.quantized:
            return quantize(self._random.standard_normal((*shape[:-1], shape[-1] - TRAILER), np.float32))
        if item.role is Role.SIZES:
            return np.resize(self._dimensions.held_sizes(item, sizes), shape).astype(dtype)
        if (setting := contents.search_setting(item.value, sizes.total)) is not None:
            return np.full(shape, setting, dtype)
        if flag := flag_values(item, self._facts):
            chosen = self._draw.flags_on
            is_on = self._draw.seed % 2 == 0 if chosen is None else item.name in chosen
            return np.full(shape, flag[not is_on], dtype)
        if (constant := constant_for(item.role, sizes.past, sizes.total)) is None:
            return self._any(item, shape)
        if item.role is Role.LENGTH:
            constant = self._dimensions.full_length(item, sizes)
        array = np.full(shape, constant, dtype)
        if self._draw.padded and item.role in (Role.MASK, Role.ADDITIVE_MASK):
            self._hide_keys(array, 0 if item.role is Role.MASK else ml_dtypes.finfo(dtype).min)
        elif self._draw.varied and array.size:
            self._vary(array.reshape(-1), item)
        return array

    def _hide_keys(self, mask: Array, hidden: Any) -> None:
        """Keys of the last row are hidden, on the side that leaves every query something to see."""
        if mask.ndim < 2 or mask.shape[-1] < 4:
            return
        on_the_left = self._sizes.past > 2
        whole_rows = int(self._dimensions.has_cache and not on_the_left)  # one must mark the cache's end
        if len(mask) > whole_rows:
            mask[-1, ..., slice(0, 2) if on_the_left else slice(-max(2, mask.shape[-1] // 4), None)] = hidden

    def _positions(self, shape: tuple[int, ...], others: Mapping[str, Any]) -> Array:
        counted = np.array(np.broadcast_to(np.arange(shape[-1]) + self._sizes.past, shape))
        if len(shape) < 2 or not counted.size:  # such positions say where a cache is written
            return counted
        mask = self._model.interface.cache.mask
        kept = others.get(mask.name or "") if mask else None
        if kept is not None and kept.shape == (shape[-2], self._sizes.total) and not kept[:, 0].all():
            counted[...] = np.maximum(np.cumsum(kept != 0, 1) - 1, 0)[:, -shape[-1] :]  # padding takes none
        elif self._draw.varied and self._sizes.past > 2:
            counted[..., -1, :] -= 2
        elif self._draw.varied:  # the last row holds two texts
            counted[..., -1, shape[-1] // 2 :] -= shape[-1] // 2
        return counted

    def _vary(self, elements: Array, item: Input) -> None:
        if item.role is Role.FACTOR:
            resizes = any(node.op_type in ("Resize", "Upsample") for node, _ in tables.readers(item.value))
            varied = elements[-2:] if resizes else elements  # a batch and channels cannot be resized
            varied[:] = np.resize(np.roll(_FACTORS, -self._factors_drawn), varied.size)
            self._factors_drawn += varied.size
        elif item.role is Role.LENGTH and (elements.size > 1 or not self._dimensions.has_cache):
            elements[-1] -= elements[-1] // 3
        elif item.role in (Role.PAST_LENGTH, Role.LAST_POSITION) and elements.size > 1:
            elements[-1] -= min(2, self._sizes.past)

    def _any(self, item: Input, shape: tuple[int, ...]) -> Array:
        array = self._of_its_type(item, shape)
        for column, listed in contents.categories(item.value, self._facts).items():
            if column is None or (shape and -shape[-1] <= column < shape[-1]):
                part = array if column is None else array[..., column]
                part[...] = self._random.choice(np.array(listed, object), part.shape)
        return array

    def _of_its_type(self, item: Input, shape: tuple[int, ...]) -> Array:
        dtype, random = item.dtype.numpy(), self._random
        if item.dtype == ir.DataType.STRING:
            return np.asarray(random.choice(["one", "small", "model", "runs"], shape), dtype=object)
        if item.dtype == ir.DataType.BOOL:
            is_flag = math.prod(shape) == 1
            return (
                np.full(shape, self._draw.seed % 2 == 0)
                if is_flag
                else np.asarray(random.random(shape) < 0.5)
            )
        if not item.dtype.is_integer():
            is_positive = self._draw.positive or item.role is Role.CACHE_SCALE
            floats = (
                random.uniform(0.1, 0.9, shape) if is_positive else random.standard_normal(shape, np.float32)
            )
            return np.asarray(floats).astype(dtype, copy=False)
        limits = ml_dtypes.iinfo(dtype)
        rows = tables.rows_indexed_by(item.value, self._facts, self._model.interface.plain)
        if rows := rows or self._dimensions.indexed_rows(item, self._sizes):
            low, high = 0, min(rows, int(limits.max))
        elif item.dtype.bitwidth <= 8:  # pixels, or quantised values
            low, high = int(limits.min), int(limits.max) + 1
        else:  # small and positive suits a count, a size and a divisor alike
            low, high = 1, 2 if item.role is Role.TOKEN_TYPES or "type" in item.name else 8
        values = np.asarray(random.integers(low, high, shape)).astype(dtype)
        if values.size and not values.any():
            values.flat[0] = high - 1
        return values
