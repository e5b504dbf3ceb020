"""A decoder's step time against its context length."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from workbench.measure.contexts import ContextCurve
from workbench.reports import sentences
from workbench.reports.theme import caption, legend, new_figure, theme_named, time_axis


def context_figure(curve: ContextCurve, theme: str = "light") -> Figure:
    colours = theme_named(theme)
    figure, (axes,) = new_figure(colours, 1, 3.4)
    lengths, latencies = [p.length for p in curve.points], [p.latency for p in curve.points]
    lines: list[tuple[str, str, str, list[float | None]]] = [
        ("before", colours.before, "s-", [latency.before_ms for latency in latencies]),
        ("after", colours.after, "o-", [latency.after_ms for latency in latencies]),
        ("after, CUDA graph", colours.graph, "^-", [latency.after_graph_ms for latency in latencies]),
        ("memory floor", colours.ink, ":", [point.floor_ms for point in curve.points]),
    ]
    drawn = []
    for label, colour, style, found in lines:
        if len(times := [ms for ms in found if ms]) == len(lengths):
            axes.plot(lengths, times, style, color=colour, markersize=4, label=label)
            drawn += times
    axes.set_xscale("log", base=2)
    axes.set_xticks(lengths, [f"{length:,}" for length in lengths])
    axes.xaxis.set_minor_locator(NullLocator())
    time_axis(axes, min(drawn), max(drawn), colours)
    legend(axes, colours, "tokens of context")
    title = sentences.figure_title("one decode step", curve.environment)
    floor = f"Floor: weights and cache read once, at the measured {curve.bytes_per_second / 1e9:,.0f} GB/s"
    caption(axes, colours, title, f"Measured on {curve.environment}", floor)
    return figure
