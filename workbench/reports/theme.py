"""The look of every figure. The colours are Okabe and Ito's, which colour-blind people can tell apart."""

import base64
import io
import math
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from matplotlib.transforms import ScaledTranslation

from workbench.errors import unknown
from workbench.files import PathLike, staged, user_path


@dataclass(frozen=True)
class Theme:
    background: str
    ink: str
    muted: str
    grid: str
    before: str
    stock: str
    after: str
    bad: str
    graph: str = "#009e73"


THEMES = {
    "light": Theme("#ffffff", "#1f2328", "#59636e", "#e4e7eb", "#98a1ab", "#e69f00", "#0072b2", "#d55e00"),
    "dark": Theme("#111111", "#e6e8eb", "#a5adb7", "#2f343a", "#7d8691", "#e69f00", "#56b4e9", "#f0803c"),
}


class NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose global state is not safe in threads."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return to_png(self), {"width": round(self.get_figwidth() * 100)}


def theme_named(name: str) -> Theme:
    if name not in THEMES:
        raise unknown("theme", name, THEMES)
    return THEMES[name]


def new_figure(theme: Theme, panels: int, height: float, width: float = 4.6) -> tuple[Figure, list[Axes]]:
    figure = NotebookFigure(
        figsize=(width * panels, height), layout="constrained", facecolor=theme.background
    )
    parts = figure.subfigures(1, panels, squeeze=False, facecolor="none")[0]
    all_axes = [part.add_subplot() for part in parts]
    for axes in all_axes:
        axes.set_facecolor(theme.background)
        axes.set_axisbelow(True)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(theme.muted)
        axes.tick_params(which="both", colors=theme.muted, labelcolor=theme.ink, labelsize=9, length=0)
    return figure, all_axes


def caption(axes: Axes, theme: Theme, title: str, *details: str) -> None:
    """A title, and under it what the figure was measured on. Names from a model are never read as TeX."""
    rise = 6 + 10.5 * len(details)
    axes.set_title(" ", fontsize=11, pad=rise + 6)  # keeps the room; the text starts at the panel's edge
    title_style: dict[str, Any] = {"color": theme.ink, "fontsize": 11, "fontweight": "bold"}
    details_style: dict[str, Any] = {"color": theme.muted, "fontsize": 7.5, "linespacing": 1.35}
    for text, height, style in ((title, rise + 2, title_style), ("\n".join(details), 6, details_style)):
        axes.annotate(
            text,
            (0, 1),
            xycoords=("subfigure fraction", "axes fraction"),
            xytext=(4, height),
            textcoords="offset points",
            va="bottom",
            parse_math=False,
            in_layout=False,
            **style,
        )


def wrapped(*lines: str, width: int = 78) -> list[str]:
    """For a caption. Each line becomes one or two, which by default fit the usual panel."""
    return [part for line in lines for part in textwrap.wrap(line, width, max_lines=2)]


def tail(name: str, most: int) -> str:
    """The end of a long name, which is what tells nodes apart."""
    return name if len(name) <= most else f"…{name[1 - most :]}"


def to_png(figure: Figure, dpi: int = 200, transparent: bool = False) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi, transparent=transparent)
    return buffer.getvalue()


def to_data_uri(figure: Figure, transparent: bool = False) -> str:
    return f"data:image/png;base64,{base64.b64encode(to_png(figure, transparent=transparent)).decode()}"


def save_figure(figure: Figure, path: PathLike) -> None:
    target, drawn = user_path(path), io.BytesIO()  # the PDF writer hides a full disk behind another error
    figure.savefig(drawn, format=target.suffix[1:], dpi=200)
    with staged(target) as draft:
        draft.write_bytes(drawn.getvalue())


def time_axis(axes: Axes, low: float, high: float, theme: Theme) -> None:
    if high > 6 * low:
        axes.set_yscale("log")
        steps = (1, 2, 5) if high < 100 * low else (1,)
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        axes.set_yticks([step * 10.0**decade for decade in decades for step in steps])
        axes.set_ylim(low / 1.4, high * 1.4)
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, high * 1.2)
    scale, unit = (1e3, "µs") if low < 0.1 or high < 1 else (1, "ms")
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value * scale:g} {unit}" if value else "0")
    )
    axes.grid(axis="y", color=theme.grid)


def time_along(axes: Axes, longest_ms: float) -> str:
    """Label the x axis in the unit that suits its longest bar, and give that unit."""
    scale, unit = (1e3, "µs") if longest_ms < 1 else (1, "ms")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * scale:g}"))
    return unit


def errors_along(axes: Axes, errors: Collection[float]) -> float:
    """Make the x axis a logarithmic one that holds these errors, and give its left end."""
    errors = errors or [1e-7]
    low = 10.0 ** (math.floor(math.log10(min(errors))) - 1)
    axes.set(xscale="log", xlim=(low, max(errors) * 4))
    # The default labels go through matplotlib's TeX parser, which two threads cannot share.
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"1e{round(math.log10(value))}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return low


def legend(axes: Axes, theme: Theme, x_label: str) -> None:
    axes.set_xlabel(x_label, color=theme.muted, fontsize=8)
    handles, labels = axes.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        below = ScaledTranslation(0, -0.36, axes.figure.dpi_scale_trans)
        axes.legend(
            entries.values(),
            entries,
            loc="upper right",
            bbox_to_anchor=(1, 0),
            bbox_transform=axes.transAxes + below,
            ncols=3,
            frameon=False,
            fontsize=8,
            labelcolor=theme.ink,
            columnspacing=1,
            handletextpad=0.4,
            borderaxespad=0,
        )
