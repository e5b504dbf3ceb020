"""What the lessons' pictures share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from workbench.reports.theme import caption, new_figure, theme_named

THEME = theme_named("light")
WIDTH = 8.0  # inches
COLOURS = (THEME.after, "#b45309", "#007a5a", "#8e4585")  # dark enough for text on white, and white on them


def canvas(height: float, title: str, *details: str) -> tuple[Figure, Axes]:
    figure, (axes,) = new_figure(THEME, 1, height, WIDTH)
    caption(axes, THEME, title, *details)
    return figure, axes


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def box(axes: Axes, x: float, y: float, fill: str, label: object = "", fontsize: float = 9) -> None:
    """A square of almost one unit around (x, y)."""
    axes.add_patch(Rectangle((x - 0.45, y - 0.45), 0.9, 0.9, facecolor=fill, linewidth=0))
    if label != "":
        write(axes, x, y, label, color=THEME.ink if fill == THEME.grid else "white", fontsize=fontsize)


def write(axes: Axes, x: float, y: float, text: object, **style: Any) -> None:
    usual: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "color": THEME.ink,
        "fontsize": 9,
        "parse_math": False,
    }
    axes.text(x, y, str(text), **(usual | style))


def bare(axes: Axes, x: tuple[float, float], y: tuple[float, float]) -> None:
    """For a diagram: these limits, and no axes."""
    axes.set(xlim=x, ylim=y, xticks=[], yticks=[])
    axes.spines["bottom"].set_visible(False)
