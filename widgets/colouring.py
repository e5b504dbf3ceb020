"""Colouring nodes by a figure, such as their time or their error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from matplotlib import colormaps, colors

from workbench.graph import walk
from workbench.graph.writing import SMALL_TENSOR_BYTES
from workbench.model import Model
from workbench.widgets.markup import Html, join, tag

_SCALE = colormaps["viridis_r"]  # even in lightness, so it reads with any kind of colour blindness


@dataclass(frozen=True)
class Colouring:
    figures: Mapping[str, Mapping[str, float]]  # for each side, by node name
    written: Callable[[float], str]

    def fills(self, side: str) -> list[tuple[str, tuple[str, str]]]:
        """Each node's fill, and an ink that reads on it. Both sides share one scale."""
        low, high = self._range()
        stretch = math.log if low > 0 and high > 100 * low else float
        span = stretch(high) - stretch(low)

        def paint(figure: float) -> tuple[str, str]:
            placed = math.isfinite(figure) and span
            share = (stretch(figure) - stretch(low)) / span if placed else 1.0
            return colors.to_hex(_SCALE(share)), "#ffffff" if share > 0.45 else "#111111"

        return [(name, paint(figure)) for name, figure in self.figures[side].items()]

    def legend(self) -> Html:
        low, high = self._range()
        stops = ", ".join(colors.to_hex(_SCALE(step / 6)) for step in range(7))
        ramp = tag("span.ramp", style=f"background: linear-gradient(90deg, {stops})")
        return join(tag("span", self.written(low)), ramp, tag("span", self.written(high)))

    def _range(self) -> tuple[float, float]:
        finite = [
            figure for side in self.figures.values() for figure in side.values() if math.isfinite(figure)
        ]
        return min(finite, default=0.0), max(finite, default=0.0)


def weight_bytes(model: Model) -> dict[str, float]:
    """The bytes of stored weights that each node reads."""
    sizes = {
        node.name or "": sum(v.const_value.nbytes for v in node.inputs if v and v.const_value is not None)
        for node in walk.nodes(model.ir.graph)
    }
    return {name: size for name, size in sizes.items() if size >= SMALL_TENSOR_BYTES}
