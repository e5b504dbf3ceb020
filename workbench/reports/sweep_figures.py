"""A sweep over sizes as a heat map, and the sweeps of several devices laid over each other."""

import itertools
import math

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter

from workbench.measure.results import Comparison, Sweep
from workbench.reports import sentences, sweeps
from workbench.reports.theme import Theme, caption, new_figure, theme_named, wrapped

PALEST = 0.5  # of the best's speed
FULL_INK_FROM = 0.65  # of the colour, above which text takes the background's colour


def heat_map(sweep: Sweep, theme: str = "light") -> Figure:
    """A row for each recipe and a column for each size. A column's colours say how near its best each is."""
    colours, labels, columns = theme_named(theme), sweeps.recipe_labels([sweep]), sweep.by_size()
    width = max(6.4, 0.075 * max(map(len, labels.values())) + 1.25 * len(columns))
    figure, (axes,) = new_figure(colours, 1, 1.9 + 0.42 * len(labels), width)
    rows = {passes: row for row, passes in enumerate(labels)}
    for column, part in enumerate(columns.values()):
        for trial in part.trials:
            _draw_cell(axes, column, rows[trial.passes], trial, part.best, colours)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xticks(range(len(columns)), [" × ".join(f"{size:,}" for size in sizes) for sizes in columns])
    axes.set_yticks(range(len(rows)), labels.values(), parse_math=False)
    axes.set_xlabel(" × ".join(sweep.swept_dims), color=colours.muted, fontsize=8, parse_math=False)
    axes.spines["bottom"].set_visible(False)
    lines = (
        sweeps.provenance(sweep),
        sweeps.all_dims(sweep),
        "Each column's best is framed. The bluer a cell, the nearer it comes. Grey is half as fast, or less.",
    )
    title = sentences.figure_title("latency, and speed-up over the original", sweep.trials[0].environment)
    caption(axes, colours, title, *wrapped(*lines, width=round(17 * width)))
    return figure


def _draw_cell(
    axes: Axes, column: int, row: int, trial: Comparison, best: Comparison | None, theme: Theme
) -> None:
    latency, strength, ink = trial.latency, 0.0, theme.ink
    words = sentences.duration(trial.latency_ms)
    if trial.accuracy.verdict != "pass":
        words, ink = f"{words}\n{trial.accuracy.verdict}", theme.bad
    elif latency and best and best.latency:
        paired = latency.speedup and best.latency.speedup and latency.speedup / best.latency.speedup
        strength = min(
            1.0, max(0.0, ((paired or best.latency.after_ms / latency.after_ms) - PALEST) / (1 - PALEST))
        )
        if latency.speedup:
            words += "\nsame" if latency.verdict == "same" else f"\n{latency.speedup:.2f}×"
        ink = theme.background if strength > FULL_INK_FROM else theme.ink
    fill = LinearSegmentedColormap.from_list("", [theme.grid, theme.after])(strength)
    edge = theme.ink if trial is best else "none"
    axes.add_patch(Rectangle((column - 0.48, row - 0.45), 0.96, 0.9, fc=fill, ec=edge, linewidth=2))
    weight = "bold" if trial is best else "normal"
    axes.text(column, row, words, ha="center", va="center", color=ink, fontsize=8, fontweight=weight)


def overlay_figure(sweep: Sweep, theme: str = "light") -> Figure:
    """Each device's speed-ups over its own run of the original, in a panel for each size."""
    colours, devices = theme_named(theme), [sweep, *sweep.elsewhere]
    labels, sizes = sweeps.recipe_labels(devices), list(sweep.by_size())
    width = max(6.4 / len(sizes), 2.8 + 0.075 * max(map(len, labels.values())))
    figure, panels = new_figure(colours, len(sizes), 1.5 + 0.3 * len(labels) + 0.18 * len(devices), width)
    inks = itertools.cycle((colours.after, colours.stock, colours.graph, colours.bad))
    styles = [(next(inks), marker) for _, marker in zip(devices, itertools.cycle("os^Dv"))]
    for axes, size in zip(panels, sizes, strict=True):
        for device, (ink, marker) in zip(devices, styles, strict=True):
            part = device.by_size().get(size)
            _draw_speedups(
                axes, part.trials if part else (), list(labels), ink, marker, sweeps.provenance(device)
            )
        axes.axvline(1, color=colours.before, linestyle="--", linewidth=1)
        axes.set_yticks(range(len(labels)), labels.values(), parse_math=False)
        axes.set(ylim=(len(labels) - 0.5, -0.5), xlim=(0, axes.get_xlim()[1] * 1.05))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
        axes.set_xlabel("over its own original; 95% intervals", color=colours.muted, fontsize=8)
        axes.grid(axis="x", color=colours.grid)
        at = (
            sentences.dims(dict(zip(sweep.swept_dims, size, strict=True))) if size else sweeps.all_dims(sweep)
        )
        caption(axes, colours, "Speed-up on each device", *wrapped(at, width=round(17 * width)))
    handles, names = panels[0].get_legend_handles_labels()
    key = figure.legend(
        handles, names, loc="outside lower left", frameon=False, fontsize=7.5, labelcolor=colours.ink
    )
    for text in key.get_texts():
        text.set_parse_math(False)
    return figure


def _draw_speedups(
    axes: Axes,
    trials: tuple[Comparison, ...],
    recipes: list[tuple[str, ...]],
    ink: str,
    marker: str,
    name: str,
) -> None:
    """A trial that is missing or inaccurate leaves a gap."""
    speedups = [math.nan] * len(recipes)
    for trial in trials:
        if trial.accuracy.verdict == "pass" and (found := trial.latency) and found.speedup and found.interval:
            row = recipes.index(trial.passes)
            speedups[row] = found.speedup
            axes.hlines(row, *found.interval, color=ink, linewidth=4, alpha=0.3)
    axes.plot(speedups, range(len(recipes)), color=ink, marker=marker, markersize=4, label=name)
