"""Colouring nodes by a figure, such as their time or their error."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from matplotlib import colormaps, colors

from workbench.graph import walk
from workbench.graph.writing import SMALL_TENSOR_BYTES
from workbench.model import Model
from workbench.reports.markup import Markup, join, tag

FLAG = "#c4172c"
_SCALE = colormaps["viridis_r"]  # even in lightness, so it reads with any kind of colour blindness


@dataclass(frozen=True)
class Colouring:
    figures: Mapping[str, Mapping[str, float]]  # for each side, by node name
    written: Callable[[float], str]

    def fills(self, side: str) -> list[tuple[str, tuple[str, str]]]:
        """Each node's fill, and an ink that reads on it. Both sides share one scale."""
        low, high = self._range()
        least = self._least_positive()
        is_logarithmic = low >= 0 and high > 100 * least

        def stretch(figure: float) -> float:
            return math.log(figure or least / 10) if is_logarithmic else figure

        span = stretch(high) - stretch(low)

        def paint(figure: float) -> tuple[str, str]:
            if math.isfinite(figure) and span:
                share = (stretch(figure) - stretch(low)) / span
            else:
                share = 1.0 if figure else 0.0
            return colors.to_hex(_SCALE(share)), "#ffffff" if share > 0.45 else "#111111"

        return [(name, paint(figure)) for name, figure in self.figures[side].items()]

    def legend(self) -> Markup:
        low, high = self._range()
        stops = ", ".join(colors.to_hex(_SCALE(step / 6)) for step in range(7))
        ramp = tag("span.ramp", style=f"background: linear-gradient(90deg, {stops})")
        return join(tag("span", self.written(low)), ramp, tag("span", self.written(high)))

    def _least_positive(self) -> float:
        return min((f for side in self.figures.values() for f in side.values() if f > 0), default=math.inf)

    def _range(self) -> tuple[float, float]:
        finite = [
            figure for side in self.figures.values() for figure in side.values() if math.isfinite(figure)
        ]
        return min(finite, default=0.0), max(finite, default=0.0)


@dataclass(frozen=True)
class Flags(Colouring):
    """One colour for the nodes at fault. A node's figure is the place of its reason in a list."""

    meaning: str

    @classmethod
    def of(cls, meaning: str, before: Mapping[str, str], after: Mapping[str, str]) -> "Flags":
        reasons = list({*before.values(), *after.values()})
        figures = {
            side: {node: float(reasons.index(reason)) for node, reason in flagged.items()}
            for side, flagged in (("before", before), ("after", after))
        }
        return cls(figures, lambda place: f"({reasons[int(place)].rstrip('.')})", meaning)

    def fills(self, side: str) -> list[tuple[str, tuple[str, str]]]:
        return [(node, (FLAG, "#ffffff")) for node in self.figures[side]]

    def legend(self) -> Markup:
        return join(tag("span.swatch", style=f"background: {FLAG}"), tag("span", self.meaning))


def weight_bytes(model: Model) -> dict[str, float]:
    """The bytes of stored weights that each node reads."""
    sizes = {
        node.name or "": sum(v.const_value.nbytes for v in node.inputs if v and v.const_value is not None)
        for node in walk.nodes(model.ir.graph)
    }
    return {name: size for name, size in sizes.items() if size >= SMALL_TENSOR_BYTES}
