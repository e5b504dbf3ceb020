"""Plain charts that several lessons use."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from workbench.graph.arrays import Array
from workbench.lessons.draw.canvas import THEME, canvas, colour, write
from workbench.measure.results import Comparison
from workbench.reports import sentences
from workbench.reports.figures import latency_figure
from workbench.reports.theme import legend


def latencies(*comparisons: Comparison) -> Figure:
    """Before and after, in a panel for each comparison."""
    return latency_figure(comparisons)


def speedups(comparisons: Mapping[str, Comparison]) -> Figure:
    """Speed-ups on one device, by label, with their intervals."""
    first = next(iter(comparisons.values()))
    device = "CPU" if first.provider == "cpu" else "GPU"
    title = f"Recorded {device} run: speed-up" if first.recorded else f"{device}: speed-up"
    figure, axes = canvas(1.15 + 0.34 * len(comparisons), title, sentences.where(first))
    reach = 2.0
    for row, latency in enumerate(comparison.latency for comparison in comparisons.values()):
        if not (latency and latency.speedup and latency.interval):
            write(axes, 1.05, row, "did not run", ha="left")
            continue
        low, high = latency.interval
        shade = {"faster": THEME.after, "slower": THEME.bad}.get(latency.verdict or "", THEME.before)
        axes.barh(row, latency.speedup - 1, 0.6, left=1, color=shade)
        axes.hlines(row, low, high, color=THEME.ink, linewidth=1)
        times = " to ".join(map(sentences.duration, (latency.before_ms, latency.after_ms)))
        words = f"{sentences.change(latency)}: {times}"
        write(axes, 1.01, row, words, ha="left", transform=axes.get_yaxis_transform())
        reach = max(reach, high * 1.1, 1.1 / low)
    axes.axvline(1, color=THEME.muted, linewidth=1)
    axes.set(xscale="log", xlim=(1 / reach, reach), ylim=(len(comparisons) - 0.5, -0.5))
    most = int(math.log2(reach))
    powers = [power for power in range(-most, most + 1) if power % math.ceil(most / 3) == 0]
    axes.set_xticks([2.0**p for p in powers], [f"{2**p}×" if p >= 0 else f"1/{2**-p}" for p in powers])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(comparisons)), comparisons, parse_math=False)
    axes.grid(axis="x", color=THEME.grid)
    return figure


def bars(title: str, values: Mapping[str, float], unit: str = "") -> Figure:
    figure, axes = canvas(0.55 + 0.3 * len(values), title)
    drawn = axes.barh(range(len(values)), list(values.values()), 0.6, color=THEME.after)
    axes.bar_label(drawn, [f"{value:.4g}{unit}" for value in values.values()], padding=5, fontsize=9)
    axes.set_yticks(range(len(values)), values, parse_math=False)
    axes.set(xticks=[], xlim=(0, max(values.values()) * 1.15), ylim=(len(values) - 0.5, -0.5))
    axes.spines["bottom"].set_visible(False)
    return figure


def curves(title: str, x_label: str, x: npt.ArrayLike, lines: Mapping[str, npt.ArrayLike]) -> Figure:
    """Shares, drawn as percentages."""
    figure, axes = canvas(3.0, title)
    for number, (label, y) in enumerate(lines.items()):
        axes.plot(x, y, "o-", color=colour(number), markersize=3, label=label)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}%"))
    axes.grid(axis="y", color=THEME.grid)
    legend(axes, THEME, x_label)
    return figure


def similarities(title: str, labels: Sequence[str], matrix: Array) -> Figure:
    """How alike each pair of texts is, from 0 to 1."""
    figure, axes = canvas(0.8 + 0.34 * len(labels), title)
    shades = LinearSegmentedColormap.from_list("", [THEME.background, THEME.after])
    axes.imshow(matrix, cmap=shades, vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(matrix):
        write(axes, column, row, f"{value:z.2f}", color="white" if value > 0.6 else THEME.ink)
    names = [f"{textwrap.shorten(label, 50)}  ({number})" for number, label in enumerate(labels, 1)]
    axes.set_yticks(range(len(labels)), names, parse_math=False)
    axes.set_xticks(range(len(labels)), [f"({number + 1})" for number in range(len(labels))])
    axes.spines["bottom"].set_visible(False)
    return figure
