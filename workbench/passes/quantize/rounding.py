"""Choosing a matrix's levels: by rounding, by a search for each block's grid, or with error feedback."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.cores import usable_cores
from workbench.graph import nbits
from workbench.graph.arrays import Array
from workbench.passes.quantize.common_part import CommonPart

Method = Literal["nearest", "search", "gptq"]
PARTS = ("weights", "scales", "zero_points")  # of a quantised matrix

_CHUNK = 1 << 18  # weights quantised at a time, so that the temporaries stay in the cache
_FEEDBACK_CHUNK = 1 << 22  # error feedback takes a Python step for each column, so it wants more rows
_MOST_THREADS = 8
_PANEL = 32  # columns between two matrix products
_WIDTHS = np.linspace(1.04, 0.76, 8)  # of the grids that are tried, as shares of a block's range
# Correlations count for less than was measured, since other data will have others. To each input's energy
# come a share of the mean energy, and a share of its own that grows where the examples are few.
DAMPING, SHRINKAGE = 0.04, 0.05
FIRST_TOKENS_SHARE = 0.3  # of the energy of all the other tokens
REFINEMENTS = 2


@dataclass(frozen=True)
class Quantized:
    """As MatMulNBits stores it, but for the zero points, which are still [N, bytes]."""

    weights: Array
    scales: Array
    zero_points: Array | None
    squared_error: float
    squared_norm: float
    common: CommonPart | None = None  # which is added to the rows

    @property
    def arrays(self) -> dict[str, Array]:
        parts = {name: array for name in PARTS if (array := getattr(self, name)) is not None}
        return parts | (self.common._asdict() if self.common else {})

    @property
    def error(self) -> float:
        return math.sqrt(self.squared_error / (self.squared_norm or 1))


@dataclass(frozen=True)
class Format:
    bits: int
    block_size: int
    symmetric: bool

    @property
    def top(self) -> int:
        return (1 << self.bits) - 1

    def stored_bytes(self, rows: Array) -> int:
        n, k = rows.shape
        blocks = nbits.block_count(k, self.block_size)
        points = 0 if self.symmetric else nbits.packed_size(blocks, self.bits)
        return int(n * (blocks * (self.block_size * self.bits // 8 + rows.itemsize) + points))

    def blocked(self, rows: Array) -> Array:
        """[N, blocks, block size], padded with zeros."""
        padded = np.zeros((len(rows), nbits.block_count(rows.shape[1], self.block_size) * self.block_size))
        padded[:, : rows.shape[1]] = rows
        return padded.reshape(len(rows), -1, self.block_size)

    def dequantized(self, made: Quantized, k: int, rows: int | None = None) -> Array:
        """All the rows, or so many of the first."""
        weights, points = made.weights[:rows], None if made.zero_points is None else made.zero_points[:rows]
        sizes = {"k": k, "n": len(weights), "bits": self.bits, "block_size": self.block_size}
        dense = nbits.dequantize(weights, made.scales[:rows], points, None, **sizes)
        return dense + made.common.rows(slice(rows)) if made.common else dense


@dataclass(frozen=True)
class Moments:
    """XᵀX, for the `count` rows of X that a layer has multiplied.

    In a layer that writes a decoder's cache, each text's first token is kept apart and given a fixed weight.
    Most heads attend to it in every step, so its error never averages out, however faint its row.
    """

    products: Array
    count: int
    first_tokens: tuple[Array, ...] = ()  # rows that are not among the others

    def __add__(self, other: "Moments") -> "Moments":
        firsts = self.first_tokens + other.first_tokens
        return Moments(self.products + other.products, self.count + other.count, firsts)


Grid = tuple[Array, Array]  # each block's scale, in the weights' type, and its zero point
_Choice = Callable[[Array], tuple[Array, Grid]]  # from blocked weights to their levels and grid


def quantize_rows(
    rows: Array,
    *,
    bits: int,
    block_size: int,
    symmetric: bool,
    method: Method = "nearest",
    moments: Moments | None = None,
    common: CommonPart | None = None,
) -> Quantized:
    """Quantise W, given as [N, K]. Scales take its type, and zero is always a level.

    `gptq` needs the `moments` XᵀX of the layer's inputs, and without them is `search`.
    """
    form, (n, k) = Format(bits, block_size, symmetric), rows.shape

    def rounded(values: Array) -> tuple[Array, Grid]:
        grid = _spanning_grid(values, form, rows.dtype)
        if method != "nearest":
            grid = _searched_grid(values, form, grid, np.ones(values.shape[1:]))
        return _nearest_levels(values, grid, form), grid

    choose: _Choice = rounded
    height, threads = max(16, _CHUNK // k), min(_MOST_THREADS, usable_cores())
    if method == "gptq" and moments is not None and moments.products.any():
        choose, height = _Feedback(moments, form, rows.dtype).choose, max(256, _FEEDBACK_CHUNK // k)
        threads = 1  # its products take all the cores already
    blocks = nbits.block_count(k, block_size)
    weights = np.empty((n, blocks, block_size * bits // 8), np.uint8)
    scales, points = np.empty((n, blocks), rows.dtype), np.empty((n, blocks), np.uint8)

    def fill(part: slice) -> tuple[float, float]:
        values = form.blocked(rows[part] - common.rows(part) if common else rows[part])
        levels, (scales[part], points[part]) = choose(values)
        weights[part] = nbits.pack(levels, bits)
        restored = (levels - points[part][..., None]) * scales[part][..., None].astype(np.float64)
        return float(np.square(restored - values).sum()), float(np.square(rows[part], dtype=np.float64).sum())

    with ThreadPoolExecutor(threads) as pool:
        sums = list(pool.map(fill, _slices(n, height)))
    squared_error, squared_norm = sum(error for error, _ in sums), sum(norm for _, norm in sums)
    zero_points = None if symmetric else nbits.pack(points, bits)
    return Quantized(weights, scales, zero_points, squared_error, squared_norm, common)


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _steps(scales: Array) -> Array:
    """To divide by: a block of zeros has the scale 0."""
    return np.where(scales == 0, 1, scales.astype(np.float64))


def _nearest_levels(values: Array, grid: Grid, form: Format) -> Array:
    levels: Array = np.rint(values / _steps(grid[0])[..., None]) + grid[1][..., None]
    return levels.clip(0, form.top)


def _spanning_grid(values: Array, form: Format, dtype: np.dtype[np.floating]) -> Grid:
    low, high = values.min(axis=2, initial=0), values.max(axis=2, initial=0)
    middle = nbits.default_zero_point(form.bits)
    # Symmetric levels reach one step further down than up, so the largest magnitude goes down.
    exact = np.where(high > -low, high, low) / -middle if form.symmetric else (high - low) / form.top
    scales = _rounded_outwards(exact, dtype)
    return scales, np.where(form.symmetric | (exact == 0), middle, np.rint(-low / _steps(scales)))


def _rounded_outwards(exact: Array, dtype: np.dtype[np.floating]) -> Array:
    """A scale that rounded down would clip its block, and in float16 it could round to zero."""
    nearest = exact.astype(dtype)
    away = np.nextafter(nearest, np.copysign(np.inf, exact).astype(dtype))
    return np.where(np.abs(nearest) < np.abs(exact), away, nearest)


def _searched_grid(values: Array, form: Format, spanning: Grid, importance: Array) -> Grid:
    """Of several grids for each block, the one with the least squared error, weighted by `importance`.

    A narrower grid clips the outermost weights, and has finer steps for all the others.
    """
    # In steps of the spanning grid, and with a block's weights on the first axis, which sums fastest.
    x = np.ascontiguousarray((values / _steps(spanning[0])[..., None]).transpose(2, 0, 1), np.float32)
    weights = importance.T[:, None].astype(np.float32)
    centre = (x.min(axis=0, initial=0) + x.max(axis=0, initial=0)) / 2
    least, factors, points = np.full(centre.shape, np.inf), np.ones(centre.shape), spanning[1]
    for width in (1.0, *(1 + (_WIDTHS - 1) * min(2, 15 / form.top)).tolist()):
        is_fixed = form.symmetric or width == 1
        zero = spanning[1] if is_fixed else np.rint(form.top / 2 - centre / width).clip(0, form.top)
        zero = zero.astype(np.float32)
        q = np.minimum(np.maximum(np.rint(x / width), -zero), form.top - zero)
        weighted = q * weights
        energy = np.einsum("inb,inb->nb", weighted, q)
        factor = np.einsum("inb,inb->nb", weighted, x) / np.where(energy == 0, 1, energy)  # least squares
        q *= factor
        q -= x
        error = np.einsum("inb,inb->nb", q * weights, q)
        better = (error < least) & (energy > 0)
        least, factors = np.where(better, error, least), np.where(better, factor, factors)
        points = np.where(better, zero, points)
    return _rescaled(spanning[0], factors), points


def _rescaled(scales: Array, factors: Array) -> Array:
    """Where the new scale is not one that the type can hold well, the old one stays."""
    exact, limits = scales * factors, np.finfo(scales.dtype)
    fits = (np.abs(exact) >= limits.smallest_normal) & (np.abs(exact) <= limits.max)
    return np.where(fits, exact, scales).astype(scales.dtype)


class _Feedback:
    """Makes the error of the layer's *output* small: e H eᵀ for each row's error e, where H = XᵀX.

    Columns are rounded in turn, the most active input's first, and each makes up for the errors before it
    as far as the inputs are correlated (GPTQ). Then scales and levels are refitted in turn.
    """

    def __init__(self, moments: Moments, form: Format, dtype: np.dtype[np.floating]) -> None:
        self._form, self._dtype, k = form, dtype, len(moments.products)
        h = moments.products / np.diag(moments.products).mean()
        energy = np.diag(h).copy()
        h[np.diag_indices(k)] += DAMPING + energy * (SHRINKAGE + k / moments.count)
        firsts = np.reshape(moments.first_tokens, (-1, k)).astype(np.float64)
        h += firsts.T @ firsts * (FIRST_TOKENS_SHARE * k / (np.square(firsts).sum() or 1))
        self._order = np.argsort(-energy, kind="stable")
        # H = U Uᵀ with U upper triangular. U's diagonal is what no later column can make up for.
        backwards = self._order[::-1]
        upper = np.linalg.cholesky(h[np.ix_(backwards, backwards)])[::-1, ::-1]
        self._carried = np.ascontiguousarray((upper / np.diag(upper)).T, np.float32)
        self._h, importance = h.astype(np.float32), np.empty((1, k))
        importance[0, self._order] = np.diag(upper) ** 2
        self._importance = form.blocked(importance)[0]

    def choose(self, values: Array) -> tuple[Array, Grid]:
        form, (n, blocks, size), k = self._form, values.shape, len(self._h)
        scales, points = _spanning_grid(values, form, self._dtype)
        for part in _slices(n, max(16, _CHUNK // k)):
            spanning = scales[part], points[part]
            scales[part], points[part] = _searched_grid(values[part], form, spanning, self._importance)
        unit = _steps(np.abs(scales).max(axis=1, keepdims=True))  # keeps float32 far from its limits
        w = np.ascontiguousarray((values.reshape(n, -1)[:, :k] / unit).T, np.float32)
        limits = (np.where(scales == 0, 0, level - points) for level in (0, form.top))  # zeros stay zeros
        low, high = (np.ascontiguousarray(limit.T, np.float32) for limit in limits)

        def steps() -> Array:
            return np.ascontiguousarray(np.where(scales == 0, 1, scales / unit).T, np.float32)

        q = self._feed_forward(w, steps(), low, high)
        for _ in range(REFINEMENTS):
            scales = _rescaled(scales, self._refitted(w, q, steps()).T)
            self._sweep(w, q, steps(), low, high)
        padded = np.zeros((n, blocks * size))
        padded[:, :k] = q.T
        return padded.reshape(values.shape) + points[..., None], (scales, points)

    def _feed_forward(self, w: Array, steps: Array, low: Array, high: Array) -> Array:
        """The levels less their zero points. Here and below, weights are [K, N] and grids [blocks, N]."""
        q, errors = np.empty_like(w), np.empty_like(w)
        for panel in _slices(len(w), _PANEL):
            start = panel.start
            wanted = w[self._order[panel]] + self._carried[panel, :start] @ errors[:start]
            for at, column in enumerate(self._order[panel].tolist(), start):
                block = column // self._form.block_size
                target = wanted[at - start] + self._carried[at, start:at] @ errors[start:at]
                q[column] = np.minimum(np.maximum(np.rint(target / steps[block]), low[block]), high[block])
                errors[at] = w[column] - q[column] * steps[block]
        return q

    def _errors(self, w: Array, q: Array, steps: Array) -> Array:
        errors: Array = w - q * steps.repeat(self._form.block_size, axis=0)[: len(w)]
        return errors

    def _refitted(self, w: Array, q: Array, steps: Array) -> Array:
        """The factor for each block's scale that is best while the levels and the other scales stay."""
        errors, factors = self._errors(w, q, steps), np.ones(steps.shape)
        for block, part in enumerate(_slices(len(w), self._form.block_size)):
            own = q[part] * steps[block]
            energy = (own * (self._h[part, part] @ own)).sum(axis=0)
            change = (own * (self._h[part] @ errors)).sum(axis=0) / np.where(energy > 0, energy, 1)
            factors[block] += (change := change.clip(-0.5, 0.5))
            errors[part] -= own * change
        return factors

    def _sweep(self, w: Array, q: Array, steps: Array, low: Array, high: Array) -> None:
        """Move each level to the one that is best while all the others stay."""
        errors = self._errors(w, q, steps)
        for panel in _slices(len(w), _PANEL):
            start, pulls = panel.start, self._h[panel] / np.diag(self._h)[panel, None]
            wanted, moves = w[panel] - errors[panel] + pulls @ errors, np.empty_like(w[panel])
            for at, column in enumerate(range(start, panel.stop)):
                block = column // self._form.block_size
                target = wanted[at] + pulls[at, start:column] @ moves[:at]
                level = np.minimum(np.maximum(np.rint(target / steps[block]), low[block]), high[block])
                moves[at], q[column] = (q[column] - level) * steps[block], level
            errors[panel] += moves
