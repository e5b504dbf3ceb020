"""Pictures of flash decoding."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from workbench.graph.arrays import Array
from workbench.lessons.draw.canvas import THEME, bare, box, canvas, colour, write
from workbench.lessons.gpu import RecordedCard
from workbench.measure.recorded import split_count
from workbench.measure.results import Sweep
from workbench.reports import sentences
from workbench.reports.theme import legend, time_axis

_COLUMNS = 33


def multiprocessors(card: RecordedCard, blocks: int) -> Figure:
    """Thread blocks dealt out over the card's multiprocessors."""
    total = card.multiprocessors
    rows = math.ceil(total / _COLUMNS)
    title = f"{min(blocks, total)} of {total} multiprocessors have work"
    figure, axes = canvas(0.6 + 0.24 * rows, title, f"{card}. A square shows how many blocks it gets.")
    for unit in range(total):
        share = blocks // total + (unit < blocks % total)
        box(axes, unit % _COLUMNS, unit // _COLUMNS, THEME.after if share else THEME.grid, share or "", 9)
    bare(axes, (-0.5, _COLUMNS - 0.5), (rows - 0.5, -0.5))
    return figure


def weights(exact: Array, within: Sequence[Array], shares: Array) -> Figure:
    """Each key's weight `within` its part, that times the part's share, and its `exact` weight."""
    figure, axes = canvas(3.0, "The weight of each key")
    start = 0
    for part, (own, share) in enumerate(zip(within, shares, strict=True)):
        keys = np.arange(start, start := start + len(own))
        names = ("within its part", "times the part's share") if part == 0 else ("_", "_")
        axes.bar(keys, own, 0.7, color=colour(part), alpha=0.22, label=names[0])
        axes.bar(keys, own * share, 0.7, color=colour(part), label=names[1])
        axes.hlines(1.06, keys[0] - 0.35, keys[-1] + 0.35, color=colour(part))
        write(axes, float(keys.mean()), 1.13, f"share {share:.2f}", color=colour(part))
    axes.plot(exact, "D", color=THEME.ink, markersize=4, label="one softmax over all keys")
    axes.set(ylim=(0, 1.2), yticks=[0, 0.5, 1], xticks=range(len(exact)))
    axes.grid(axis="y", color=THEME.grid)
    legend(axes, THEME, "key")
    return figure


def split_curve(sweep: Sweep, floor_ms: float, stock: bool = False) -> Figure:
    """Latency by split count over the memory floor; with `stock`, also in standard operators."""
    first = sweep.trials[0]
    timed = {split_count(trial.passes): trial.latency for trial in sweep.trials if trial.latency}
    counts = [count for count in timed if isinstance(count, int)]
    places = np.log2(counts)
    title = f"{'Recorded GPU run' if first.recorded else 'GPU'}: latency by split count"
    figure, axes = canvas(3.9, title, sentences.where(first), sentences.dims(first.dims))
    fused = all(latency.fused for latency in timed.values())
    exported = [timed[count].before_ms or math.nan for count in counts]
    lines = [("as exported", THEME.before, "--", exported)]
    if stock or not fused:
        unfused = [timed[count].stock_ms or math.nan for count in counts]
        lines.append(("split in standard operators", colour(1), "s-", unfused))
    if fused:
        lines.append(("fused kernel", THEME.after, "o-", [timed[count].after_ms for count in counts]))
    for label, shade, style, times in lines:
        axes.plot(places, times, style, color=shade, markersize=4, label=label)
    time_axis(axes, floor_ms, float(np.nanmax([times for *_, times in lines])), THEME)
    if axes.get_yscale() == "log":  # the curves span several decades, and are read off against the axis
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=99))
    axes.axhspan(axes.get_ylim()[0], floor_ms, color=THEME.graph, alpha=0.15, linewidth=0)
    axes.axhline(floor_ms, color=THEME.graph, linewidth=1)
    note = f"memory floor: {sentences.duration(floor_ms)}"
    write(axes, 0, floor_ms * 1.04, note, color=colour(2), ha="left", va="bottom")
    axes.set_xticks(places, map(str, counts))
    legend(axes, THEME, "split count")
    return figure
