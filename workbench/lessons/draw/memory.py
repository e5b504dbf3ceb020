"""Pictures of how numbers lie in memory: gathered elements, quantisation levels, ranges and bits."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from workbench.graph.arrays import Array
from workbench.lessons.draw.canvas import THEME, bare, box, canvas, colour, write
from workbench.passes.gather_rewrite.lattice import Lattice, Pieces, analyse

_WIDEST = 32  # boxes in a row that still have room for two digits
_ORDINALS = ("first", "second", "third", "fourth")


def gather(indices: npt.ArrayLike, length: int) -> Figure:
    """Which element of the input each of the output comes from. A colour is a turn of the inner loop."""
    flat = np.asarray(indices).reshape(-1)
    pattern = analyse(flat, length)
    words = pattern.describe() if pattern else "no regular pattern"
    width, formula = max(length, len(flat), 16), textwrap.wrap(_formula(pattern), 95)
    margin = 0 if width <= _WIDEST else 1.1
    bottom = 4 + margin + 0.55 * len(formula)
    figure, axes = canvas(0.6 + 0.35 * (bottom + margin), textwrap.shorten(words.capitalize(), 80))

    def numbered(x: int, y: int, fill: str, number: int) -> None:
        """Where the boxes are too narrow for their numbers, these stand outside, on two lines."""
        box(axes, x, y, fill, number if width <= _WIDEST else "")
        if width > _WIDEST:
            write(axes, x, y + (0.8 + 0.5 * (x % 2)) * (1 if y else -1), number)

    for element in range(length):
        numbered(element, 0, THEME.muted if element in flat % length else THEME.grid, element)
    for place, (index, run) in enumerate(zip(flat % length, _runs(pattern, len(flat)), strict=True)):
        axes.plot([index, place], [0.45, 2.55], color=colour(run), linewidth=1)
        numbered(place, 3, colour(run), index)
    write(axes, -0.45, 3.9 + margin, "\n".join(formula), ha="left", va="top", fontsize=10, in_layout=False)
    bare(axes, (-0.6, width - 0.4), (bottom, -0.5 - margin))
    axes.set_yticks([0, 3], ["input", "output"])
    return figure


def _lattices(pattern: Lattice | Pieces | None) -> list[Lattice]:
    return [] if pattern is None else pattern.lattices() if isinstance(pattern, Pieces) else [pattern]


def _runs(pattern: Lattice | Pieces | None, size: int) -> Sequence[int]:
    if isinstance(pattern, Pieces) and pattern.axis == 0:
        return [number for number, part in enumerate(pattern.parts) for _ in range(part.size)]
    inner = pattern.loops[-1].count if isinstance(pattern, Lattice) and pattern.loops else size
    return [place // inner for place in range(size)]


def _formula(pattern: Lattice | Pieces | None) -> str:
    def formula(lattice: Lattice) -> str:
        named = list(zip("ijklmnopqrstuvwxyz", lattice.loops, strict=False))
        terms = "".join(f" {'−' if loop.stride < 0 else '+'} {abs(loop.stride)} {i}" for i, loop in named)
        return f"index = {lattice.offset}{terms}" + "".join(f",  for {i} < {loop.count}" for i, loop in named)

    return ";   then ".join(map(formula, _lattices(pattern))) or "No nested loops produce these indices."


def levels(weights: Array, grids: Mapping[str, tuple[Array, Array]]) -> Figure:
    """For each scheme, by name: the values that it can hold, and those that it gives the weights."""
    figure, axes = canvas(
        2.7, "Each weight moves to the nearest level", "A pale level is one that no weight uses."
    )
    heights = np.linspace(-0.25, 0.25, len(weights))
    for row, (grid, rounded) in enumerate(grids.values()):
        shades = [colour(row) if np.isclose(level, rounded).any() else THEME.grid for level in grid]
        axes.vlines(grid, row - 0.36, row + 0.36, colors=shades, linewidth=1.5)
        axes.hlines(row + heights, weights, rounded, color=THEME.ink, linewidth=0.8)
        axes.plot(weights, row + heights, "o", color=THEME.ink, markersize=2.5)
    axes.set_yticks(range(len(grids)), grids)
    axes.set_ylim(len(grids) - 0.5, -0.5)
    return figure


def peaks(magnitudes: Mapping[str, float]) -> Figure:
    """The largest magnitude of each tensor, against the largest float16."""
    limit, values = float(np.finfo(np.float16).max), list(magnitudes.values())
    figure, axes = canvas(2.6, "The largest magnitude in each tensor")
    axes.bar(list(magnitudes), values, 0.6, color=[THEME.bad if v > limit else THEME.after for v in values])
    axes.axhline(limit, color=THEME.bad, linestyle="--", linewidth=1)
    write(axes, -0.3, limit * 1.3, "float16 ends here", color=THEME.bad, ha="left", va="bottom")
    axes.set(yscale="log", ylim=(min(1e-2, min(values) / 2), max(1e8, *values)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.grid(axis="y", color=THEME.grid)
    return figure


def byte(value: int, bits: int) -> Figure:
    """The bits of a byte, highest on the left, grouped into the numbers that it packs."""
    figure, axes = canvas(1.5, f"The byte {value}, or 0x{value:02X}")
    for bit in range(8):
        box(axes, 7 - bit, 0, colour(bit // bits), value >> bit & 1, fontsize=15)
        write(axes, 7 - bit, -0.7, f"bit {bit}", color=THEME.muted)
    for slot in range(8 // bits):
        label = f"{_ORDINALS[slot]}: {value >> slot * bits & (1 << bits) - 1}"
        write(axes, 7.5 - (slot + 0.5) * bits, 0.8, label, color=colour(slot), fontsize=10)
    bare(axes, (-0.5, 11.5), (1.1, -0.9))
    return figure
