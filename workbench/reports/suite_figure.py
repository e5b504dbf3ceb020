"""Each row of a suite: its new rate over its old one."""

import math

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from workbench.measure.rates import THRESHOLD, Suite
from workbench.reports.theme import caption, new_figure, tail, theme_named

LONGEST_LABEL = 48


def suite_figure(suite: Suite, theme: str = "light") -> Figure:
    colours = theme_named(theme)
    figure, (axes,) = new_figure(colours, 1, 1.5 + 0.26 * len(suite.rows), width=6.4)
    ratios = [1 + (row.difference or 0) for row in suite.rows]
    for place, (row, ratio) in enumerate(zip(suite.rows, ratios, strict=True)):
        colour = colours.bad if row.is_regression else colours.after if row.flag else colours.before
        axes.barh(place, ratio - 1, 0.62, left=1, color=colour)
        parts = [] if row.difference is None else [f"{row.difference:+,.1%}"]
        parts += [row.verdict.upper()] * (row.verdict != "pass")
        axes.annotate(
            " ".join(parts) or "no old rate",
            (max(ratio, 1 + THRESHOLD), place),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
            color=colours.bad if row.is_regression else colours.ink,
        )
    low, high = min(*ratios, 0.9), max(*ratios, 1.1)
    axes.set_xscale("log")
    axes.set_xlim(low / (high / low) ** 0.04, high * (high / low) ** 0.22)
    if high / low > 4:
        powers = range(math.ceil(math.log2(low)), math.floor(math.log2(high)) + 1)
        axes.set_xticks([2.0**power for power in powers])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}×"))
    axes.axvspan(1 - THRESHOLD, 1 + THRESHOLD, color=colours.grid, zorder=0)
    axes.grid(axis="x", color=colours.grid)
    labels = [tail(row.label, LONGEST_LABEL) for row in suite.rows]
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_xlabel(f"grey: within {THRESHOLD:.0%}, or within the noise", color=colours.muted, fontsize=8)
    places = dict.fromkeys(f"Measured on {r.comparison.environment}" for r in suite.rows if r.comparison)
    old = "baseline" if suite.baseline else "original"
    caption(axes, colours, f"New rate over the {old}'s", *places)
    return figure
