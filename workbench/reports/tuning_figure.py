"""A search's trials: latency against error, and against size."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from workbench.jobs.tune.result import Candidate, Tuning
from workbench.reports import sentences
from workbench.reports.theme import Theme, caption, legend, new_figure, theme_named, time_axis, wrapped

SMALLEST_ERROR = 1e-8  # where a logarithmic axis shows none at all
Mark = tuple[Candidate, Axes, tuple[float, float]]


def tuning_figure(tuning: Tuning, theme: str = "light") -> tuple[Figure, list[Mark]]:
    """Also gives each point: its trial, its panel, and its place in the panel's units."""
    colours = theme_named(theme)
    figure, (errors, sizes) = new_figure(colours, 2, 3.3)
    shapes = sentences.dims(tuning.shapes[0]) if len(tuning.shapes) == 1 else f"{len(tuning.shapes)} shapes"
    where = f"Measured on {tuning.environment}" if tuning.environment else ""
    for axes, title, details in ((errors, "error", where), (sizes, "size", f"At {shapes}")):
        caption(axes, colours, f"Latency and {title}", *(*wrapped(details), "", "")[:2])
    timed = [trial for trial in tuning.trials if trial.latency_ms]
    marks = [
        *_scatter(
            errors, timed, lambda t: None if t.error is None else max(t.error, SMALLEST_ERROR), colours
        ),
        *_scatter(sizes, timed, lambda trial: trial.size_bytes, colours),
    ]
    budget = tuning.max_drop if tuning.task else tuning.tolerance
    shown = [x for _, axes, (x, _) in marks if axes is errors] + [budget or 1e-4]
    errors.set_xscale("log")
    errors.set_xlim(min(shown) / 5, max(shown) * 5)
    errors.xaxis.set_minor_locator(NullLocator())
    errors.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:.0e}" if x > SMALLEST_ERROR else "0"))
    if tuning.max_bytes:
        sizes.axvline(tuning.max_bytes, color=colours.bad, linewidth=1, linestyle=":", label="limit")
    if budget:
        errors.axvline(budget, color=colours.bad, linewidth=1, linestyle=":", label="budget")
    sizes.set_xlim(0, 1.15 * max(1, *(trial.size_bytes for trial in tuning.trials)))
    sizes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    sizes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: sentences.size(int(x)) if x else "0"))
    times = [trial.latency_ms for trial in timed if trial.latency_ms] or [1.0]
    for axes, label in ((errors, f"{tuning.error_measure}, where checked"), (sizes, "weights")):
        time_axis(axes, min(times), max(times), colours)
        legend(axes, colours, label)
    return figure, marks


def _scatter(
    axes: Axes, trials: list[Candidate], x_of: Callable[[Candidate], float | None], colours: Theme
) -> list[Mark]:
    """Those that matter most come last, and so lie on top."""
    marks = []
    for trial in sorted(trials, key=lambda t: (t.outcome == "best", not t.passes, t.on_front)):
        if (x := x_of(trial)) is not None and trial.latency_ms:
            axes.plot(x, trial.latency_ms, linestyle="none", **_style(trial, colours))
            marks.append((trial, axes, (x, trial.latency_ms)))
    return marks


def _style(trial: Candidate, colours: Theme) -> dict[str, Any]:
    if trial.outcome == "best":
        label = "best" if trial.passes else "original, the best"
        return {"label": label, "marker": "*", "markersize": 13, "color": colours.after}
    if not trial.passes:
        return {"label": "original", "marker": "s", "markersize": 6, "color": colours.ink}
    if trial.outcome == "inaccurate":
        return {"label": "inaccurate", "marker": "x", "markersize": 6, "color": colours.bad}
    if trial.on_front:
        return {"label": "on the front", "marker": "o", "markersize": 6, "color": colours.graph}
    return {"label": "lost", "marker": "o", "markersize": 5, "color": colours.before, "fillstyle": "none"}
