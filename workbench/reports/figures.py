"""Figures of latency and error. Those from different devices get a panel each, and never share an axis."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.measure.latency import Latency
from workbench.measure.recorded import split_count
from workbench.measure.results import Comparison, Sweep
from workbench.measure.stats import Interval
from workbench.reports import sentences
from workbench.reports.deployed import deployed
from workbench.reports.pass_names import brief
from workbench.reports.sweeps import all_dims, provenance
from workbench.reports.theme import (
    Theme,
    caption,
    errors_along,
    legend,
    new_figure,
    tail,
    theme_named,
    time_along,
    time_axis,
    wrapped,
)

MOST_OUTPUTS = 8
Bar = tuple[str, float, Interval, str]


def comparison_figure(comparison: Comparison, theme: str = "light") -> Figure:
    colours = theme_named(theme)
    figure, (left, right) = new_figure(colours, 2, 3.2)
    _draw_latency(left, comparison, colours)
    _draw_errors(right, comparison, colours)
    return figure


def latency_figure(comparisons: Sequence[Comparison], theme: str = "light") -> Figure:
    """Before, after in stock ONNX Runtime and after with the kernel; a panel for each comparison."""
    colours = theme_named(theme)
    figure, panels = new_figure(colours, len(comparisons), 2.8)
    for axes, comparison in zip(panels, comparisons, strict=True):
        _draw_latency(axes, comparison, colours)
    return figure


def errors_figure(comparison: Comparison, theme: str = "light") -> Figure:
    colours = theme_named(theme)
    figure, (axes,) = new_figure(colours, 1, 2.8)
    _draw_errors(axes, comparison, colours)
    return figure


def splits_figure(sweeps: Sequence[Sweep], current: int | str | None = None, theme: str = "light") -> Figure:
    """Latency against split count, a panel for each sweep, with the `current` count marked."""
    colours = theme_named(theme)
    figure, panels = new_figure(colours, len(sweeps), 3.4)
    for axes, sweep in zip(panels, sweeps, strict=True):
        _draw_splits(axes, sweep.trials, current, colours)
    return figure


def sweep_figure(sweep: Sweep, theme: str = "light") -> Figure:
    counts = {split_count(trial.passes) for trial in sweep.trials}
    if len(counts) == len(sweep.trials) > 1:
        return splits_figure([sweep], theme=theme)
    colours = theme_named(theme)
    figure, (axes,) = new_figure(colours, 1, 1.8 + 0.3 * len(sweep.trials), width=6.4)
    timed = [
        (label, t, t.latency)
        for label, t in zip(sentences.trial_labels(sweep.trials), sweep.trials, strict=True)
        if t.latency
    ]
    bars = _before_bar(timed[0][2], colours) if timed else []
    for label, trial, latency in timed:
        verdict = trial.accuracy.verdict
        name, colour = (label, colours.after) if verdict == "pass" else (f"{label} ({verdict})", colours.bad)
        bars.append((name, latency.after_ms, latency.after_interval, colour))
    _draw_bars(axes, bars, colours)
    caption(axes, colours, "Latency of each trial", *_provenance(*sweep.trials))
    return figure


def _provenance(comparison: Comparison, *others: Comparison) -> list[str]:
    together = Sweep((comparison, *others))
    lines = [provenance(together), all_dims(together)]
    if comparison.latency and comparison.provider != "cpu":
        lines[1] += f"; CPU nodes: {comparison.latency.after_cpu_nodes}"
    shared = [text for text in comparison.passes if all(text in other.passes for other in others)]
    if comparison.recorded and shared:  # which need not be the passes that the reader has chosen
        lines.append(f"{'With' if others else 'Passes:'} {', '.join(map(brief, shared))}")
    return wrapped(*lines)


def _title(comparison: Comparison, subject: str) -> str:
    return sentences.figure_title(subject, comparison.environment, comparison.recorded)


def _draw_latency(axes: Axes, comparison: Comparison, theme: Theme) -> None:
    latency = comparison.latency
    caption(
        axes,
        theme,
        _title(comparison, deployed(latency).change if latency else "not timed"),
        *_provenance(comparison),
    )
    if latency is None:
        axes.set_axis_off()
        return
    bars = _before_bar(latency, theme)
    if latency.stock_ms and latency.stock_interval:
        bars.append(("after, stock\nONNX Runtime", latency.stock_ms, latency.stock_interval, theme.stock))
    if latency.fused:
        bars.append(("after, with\nfused kernel", latency.after_ms, latency.after_interval, theme.after))
    for side, median, interval, colour in (
        ("before", latency.before_graph_ms, latency.before_graph_interval, theme.before),
        ("after", latency.after_graph_ms, latency.after_graph_interval, theme.graph),
    ):
        if median and interval:
            bars.append((f"{side}, as a\nCUDA graph", median, interval, colour))
    _draw_bars(axes, bars, theme)


def _before_bar(latency: Latency, theme: Theme) -> list[Bar]:
    if latency.before_ms is None or latency.before_interval is None:
        return []
    return [("before", latency.before_ms, latency.before_interval, theme.before)]


def _draw_bars(axes: Axes, bars: Sequence[Bar], theme: Theme) -> None:
    for row, (_, median, (low, high), colour) in enumerate(bars):
        axes.barh(row, median, height=0.6, color=colour)
        axes.errorbar(median, row, xerr=_arms(median, (low, high)), color=theme.ink, capsize=3, linewidth=1)
        label = sentences.duration(median)
        axes.annotate(
            label,
            (high, row),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
            color=theme.ink,
            fontsize=9,
        )
    axes.set_yticks(range(len(bars)), [bar[0] for bar in bars], parse_math=False)
    axes.set_ylim(len(bars) - 0.4, -0.6)
    longest = max((bar[2][1] for bar in bars), default=1.0)
    axes.set_xlim(0, longest * 1.28)
    unit = time_along(axes, longest)
    axes.set_xlabel(f"median in {unit}, with its 95% interval", color=theme.muted, fontsize=8)
    axes.grid(axis="x", color=theme.grid)


def _arms(median: float, interval: Interval) -> list[list[float]]:
    return [[max(0.0, median - interval[0])], [max(0.0, interval[1] - median)]]


def _draw_errors(axes: Axes, comparison: Comparison, theme: Theme) -> None:
    accuracy = comparison.accuracy
    if not accuracy.outputs:
        caption(
            axes, theme, f"Accuracy: {accuracy.verdict}", *textwrap.wrap(accuracy.reason, 60, max_lines=5)
        )
        axes.set_axis_off()
        return
    shown = accuracy.ranked_outputs[:MOST_OUTPUTS]
    limit = accuracy.tolerance or 0.0
    low = errors_along(axes, [e for o in shown for e in (o.rel_l2, o.before_rel_l2, limit) if e])
    for row, output in enumerate(shown):
        if output.before_rel_l2:
            axes.plot(
                output.before_rel_l2,
                row,
                "o",
                markersize=10,
                fillstyle="none",
                color=theme.before,
                label="the original's own",
            )
        if output.rel_l2:
            marker, colour = ("o", theme.after) if output.passed else ("X", theme.bad)
            axes.plot(
                output.rel_l2, row, marker, color=colour, label="after" if output.passed else "after, fails"
            )
        else:
            words, colour = (output.problem, theme.bad) if output.problem else ("identical", theme.muted)
            axes.text(low * 1.2, row, textwrap.shorten(words, 40), va="center", color=colour, fontsize=8)
    if limit:
        axes.axvline(limit, color=theme.bad, linestyle="--", linewidth=1, label="tolerance")
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.set_yticks(range(len(shown)), [tail(output.name, 22) for output in shown], parse_math=False)
    axes.grid(axis="x", color=theme.grid)
    legend(axes, theme, "relative L2 error")
    which = (
        f"{len(shown)} of {len(accuracy.outputs)} outputs"
        if len(accuracy.outputs) > len(shown)
        else "Each output"
    )
    sets = sentences.count(len(accuracy.input_sets), "input set")
    caption(
        axes,
        theme,
        f"Accuracy: {accuracy.verdict}{', with a caveat' if accuracy.caveat else ''}",
        *([f"Caveat: {accuracy.caveat}."] if accuracy.caveat else []),
        f"{which} at its worst over {sets}, against the original on the CPU",
    )


def _draw_splits(axes: Axes, trials: Sequence[Comparison], current: int | str | None, theme: Theme) -> None:
    timed = {split_count(trial.passes): trial.latency for trial in trials if trial.latency}
    counts = sorted(count for count in timed if isinstance(count, int))
    places: dict[int | str | None, float] = {count: math.log2(count) for count in counts}
    if "auto" in timed:
        places["auto"] = max(places.values(), default=0.0) + 1.5
    stock = {c: (t.stock_ms, t.stock_interval) for c, t in timed.items() if t.stock_ms and t.stock_interval}
    curves = [("stock ONNX Runtime", theme.stock, "s", stock)] if len(stock) == len(timed) else []
    if any(latency.fused for latency in timed.values()):
        curves.append(
            ("fused kernel", theme.after, "o", {c: (t.after_ms, t.after_interval) for c, t in timed.items()})
        )
    replayed = {
        count: (latency.after_graph_ms, latency.after_graph_interval)
        for count, latency in timed.items()
        if latency.after_graph_ms and latency.after_graph_interval
    }
    if timed and len(replayed) == len(timed):
        curves.append(("as a CUDA graph", theme.graph, "^", replayed))
    for label, colour, marker, points in curves:
        axes.plot(
            [places[c] for c in counts],
            [points[c][0] for c in counts],
            color=colour,
            marker=marker,
            markersize=4,
            label=label,
        )
        for count, place in places.items():
            axes.errorbar(
                place,
                points[count][0],
                _arms(*points[count]),
                color=colour,
                marker=marker,
                markersize=4,
                capsize=2,
            )
    # The original is timed anew beside each count, and drawn so: the machine's speed drifts between them.
    originals: list[float] = []
    for label, style, found in (
        ("before", "--", {places[c]: timed[c].before_ms for c in places}),
        ("before, as a graph", ":", {places[c]: timed[c].before_graph_ms for c in places}),
    ):
        if beside := {place: ms for place, ms in found.items() if ms}:
            axes.plot(list(beside), list(beside.values()), style, color=theme.before, label=label)
            originals += beside.values()
    if (marked := math.log2(current) if isinstance(current, int) else places.get(current)) is not None:
        axes.axvspan(
            marked - 0.12, marked + 0.12, color=theme.grid, zorder=0, label=f"your choice: {current}"
        )
    # The labels of two counts that are close would run together, so the chosen one has the place.
    own = places.get(current, -math.inf)
    labelled = {count: place for count, place in places.items() if count == current or abs(place - own) > 0.6}
    axes.set_xticks(list(labelled.values()), map(str, labelled))
    times = [*originals, *(end for curve in curves for _, ends in curve[3].values() for end in ends)] or [1.0]
    time_axis(axes, min(times), max(times), theme)
    legend(axes, theme, "split count")
    caption(axes, theme, _title(trials[0], "latency by split count"), *_provenance(*trials))
