"""Latency and error, pass by pass."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.measure.waterfalls import Waterfall
from workbench.reports import sentences
from workbench.reports.theme import (
    Theme,
    caption,
    errors_along,
    legend,
    new_figure,
    theme_named,
    time_along,
    wrapped,
)
from workbench.reports.waterfall import change_words


def waterfall_figure(waterfall: Waterfall, theme: str = "light") -> Figure:
    colours = theme_named(theme)
    figure, (left, right) = new_figure(colours, 2, 2.2 + 0.3 * len(waterfall.stages))
    labels = ["original", *(stage.text.partition(":")[0] for stage in waterfall.stages), "result"]
    for axes in (left, right):
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        axes.set_ylim(len(labels) - 0.4, -0.6)
        axes.grid(axis="x", color=colours.grid)
    _draw_latency(left, waterfall, colours)
    _draw_errors(right, waterfall, colours)
    title = sentences.figure_title("latency, pass by pass", waterfall.environment)
    where = wrapped(f"Measured on {waterfall.environment}")
    sizes = wrapped(f"At {sentences.dims(waterfall.dims)}")
    lines = max(len(where), len(sizes))  # so that the rows of both panels are level
    caption(left, colours, title, *(*where, " ")[:lines])
    caption(right, colours, "Error so far", *(*sizes, " ")[:lines])
    return figure


def _draw_latency(axes: Axes, waterfall: Waterfall, theme: Theme) -> None:
    def bar(row: int, start: float, end: float, colour: str, words: str) -> None:
        axes.barh(row, end - start, 0.6, start, color=colour, edgecolor=colour, linewidth=0.5)
        place = (max(start, end), row)
        axes.annotate(
            words, place, xytext=(5, 0), textcoords="offset points", va="center", color=theme.ink, fontsize=8
        )

    if waterfall.original_ms:
        bar(0, 0, waterfall.original_ms, theme.before, sentences.duration(waterfall.original_ms))
    for row, stage in enumerate(waterfall.stages, 1):
        if stage.latency_ms and stage.change_ms is not None:
            colour = {"faster": theme.graph, "slower": theme.bad}.get(stage.speed or "", theme.before)
            bar(row, stage.latency_ms - stage.change_ms, stage.latency_ms, colour, change_words(stage))
        elif stage.latency_ms:
            bar(row, 0, stage.latency_ms, theme.before, sentences.duration(stage.latency_ms))
    if result := waterfall.stages[-1].latency_ms:
        bar(len(waterfall.stages) + 1, 0, result, theme.after, sentences.duration(result))
    most = max(
        filter(None, (waterfall.original_ms, *(stage.latency_ms for stage in waterfall.stages))), default=1.0
    )
    unit = time_along(axes, most)
    axes.set_xlim(0, most * 1.5)
    axes.plot([], [], "s", color=theme.graph, label="faster")
    axes.plot([], [], "s", color=theme.bad, label="slower")
    legend(axes, theme, f"median in {unit}")


def _draw_errors(axes: Axes, waterfall: Waterfall, theme: Theme) -> None:
    stages = (*waterfall.stages, waterfall.stages[-1])
    low = errors_along(axes, [e for s in stages if s.accuracy for e in (s.rel_l2, s.accuracy.tolerance) if e])
    for row, stage in enumerate(stages, 1):
        passed = not stage.accuracy or stage.accuracy.verdict == "pass"
        if stage.accuracy and stage.accuracy.tolerance:
            limit = [stage.accuracy.tolerance] * 2
            axes.plot(limit, [row - 0.5, row + 0.5], "--", color=theme.bad, linewidth=1, label="tolerance")
        if stage.rel_l2:
            marker, colour, label = ("o", theme.after, "passes") if passed else ("X", theme.bad, "does not")
            axes.plot(stage.rel_l2, row, marker, color=colour, label=label)
        else:
            words, colour = ("identical", theme.muted) if passed else ("no figure", theme.bad)
            axes.text(low * 1.2, row, words, va="center", color=colour, fontsize=8)
    legend(axes, theme, "largest relative L2 error of an output")
