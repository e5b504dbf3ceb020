"""Error and magnitude along the graph."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from workbench.measure.accuracy import FLOAT16_MAX
from workbench.measure.diagnosis import Diagnosis, NodeFault
from workbench.reports import sentences
from workbench.reports.theme import Theme, caption, legend, new_figure, tail, theme_named, wrapped

MASK_SIZE = 1e8  # beyond this a value is taken for a mask's fill, and drawn at the top edge
Points = Sequence[tuple[int, float]]


def diagnosis_figure(diagnosis: Diagnosis, theme: str = "light") -> Figure:
    colours = theme_named(theme)
    has_errors = bool(diagnosis.compared)
    figure, panels = new_figure(colours, 1 + has_errors, 3.4, width=4.6 if has_errors else 6.4)
    if has_errors:
        _draw_errors(panels[0], diagnosis, colours)
    _draw_sizes(panels[-1], diagnosis, colours)
    return figure


def _draw_errors(axes: Axes, diagnosis: Diagnosis, theme: Theme) -> None:
    compared = [(place, t) for place, t in enumerate(diagnosis.tensors) if t.before_node is not None]
    figures = [figure for figure in (diagnosis.tolerance, *(t.rel_l2 for _, t in compared)) if figure]
    low, high = _decades(axes, [*figures, 1e-6], theme, floor="0")
    points = [(place, high if t.problem else max(t.rel_l2 or 0, low), t.differs) for place, t in compared]
    _scatter(axes, [(x, y) for x, y, differs in points if not differs], "o", theme.after, "within")
    _scatter(axes, [(x, y) for x, y, differs in points if differs], "x", theme.bad, "beyond")
    if diagnosis.tolerance:
        axes.axhline(diagnosis.tolerance, color=theme.bad, linestyle="--", linewidth=1, label="tolerance")
    _finish(axes, diagnosis, diagnosis.divergence or diagnosis.entry, theme)
    found = (
        f"First divergence: {tail(diagnosis.divergence.node, 58)}"
        if diagnosis.divergence
        else f"The error enters at {tail(diagnosis.entry.node, 58)}"
        if diagnosis.entry
        else "No divergence"
    )
    where = wrapped(f"Measured on {diagnosis.environment}")
    caption(axes, theme, "Relative L2 error along the graph", found, *where)


def _draw_sizes(axes: Axes, diagnosis: Diagnosis, theme: Theme) -> None:
    floats = [(place, t) for place, t in enumerate(diagnosis.tensors) if t.peak is not None]
    ordinary = [
        (place, t.peak) for place, t in floats if t.peak and t.peak < MASK_SIZE and not (t.nans or t.infs)
    ]
    _, high = _decades(axes, [FLOAT16_MAX, 1.0, *(max(peak, 1e-4) for _, peak in ordinary)], theme)
    _scatter(axes, [(place, max(peak, 1e-4)) for place, peak in ordinary], "o", theme.after, None)
    spoilt = [(place, high) for place, t in floats if t.nans or t.infs]
    huge = [(place, high) for place, t in floats if (t.peak or 0) >= MASK_SIZE]
    _scatter(axes, huge, "^", theme.before, "above 1e8")
    _scatter(axes, spoilt, "x", theme.bad, "NaN or Inf")
    axes.axhline(FLOAT16_MAX, color=theme.stock, linestyle="--", linewidth=1, label="end of fp16")
    _finish(axes, diagnosis, diagnosis.nonfinite, theme)
    first = diagnosis.nonfinite
    found = f"First NaN or Inf: {tail(first.node, 58)}" if first else "No stray NaN or Inf"
    sizes = wrapped(f"At {sentences.dims(diagnosis.dims)}")
    caption(axes, theme, "Largest magnitude along the graph", found, *sizes)


def _decades(axes: Axes, figures: Sequence[float], theme: Theme, floor: str = "") -> tuple[float, float]:
    """A logarithmic axis with a spare decade at each end, for what has no place on it."""
    first = max(-12, math.floor(math.log10(min(figures))) - 1)
    last = min(12, math.ceil(math.log10(max(figures))) + 1)
    axes.set(yscale="log", ylim=(10 ** (first - 0.4), 10 ** (last + 0.4)))
    axes.set_yticks([10.0**decade for decade in range(first, last, math.ceil((last - first) / 7))])
    axes.yaxis.set_minor_locator(NullLocator())

    def label(value: float, _: int) -> str:
        decade = round(math.log10(value))
        return floor if floor and decade == first else f"1e{decade}" if decade else "1"

    axes.yaxis.set_major_formatter(FuncFormatter(label))
    axes.grid(axis="y", color=theme.grid)
    return 10.0**first, 10.0**last


def _scatter(axes: Axes, points: Points, marker: str, colour: str, label: str | None) -> None:
    if points:
        size = 2.5 if len(points) > 60 else 4.5
        axes.plot(
            *zip(*points, strict=True),
            marker,
            markersize=size,
            markeredgewidth=0.8,
            color=colour,
            label=label,
        )


def _finish(axes: Axes, diagnosis: Diagnosis, marked: NodeFault | None, theme: Theme) -> None:
    if marked:
        place = [tensor.name for tensor in diagnosis.tensors].index(marked.tensor)
        axes.axvline(place, color=theme.ink, linewidth=0.8, zorder=1)
    margin = 0.5 + len(diagnosis.tensors) / 60
    axes.set_xlim(-margin, max(len(diagnosis.tensors) - 1, 0) + margin)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    legend(axes, theme, "tensors, in order of execution")
