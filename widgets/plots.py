"""Which figures go with a result, for the results panel and for an export."""

from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from workbench.measure import recorded
from workbench.model import Model
from workbench.reports import figures, sentences
from workbench.widgets.curve import splits_attention
from workbench.widgets.runner import Result
from workbench.widgets.state import Setup


@dataclass(frozen=True)
class Plot:
    name: str
    alt: str  # for screen readers
    draw: "partial[Figure]"  # takes `theme`
    recorded: bool = False


def plots(result: Result | None, tuned: Model | None, setup: Setup) -> list[Plot]:
    """The result's figures, each followed by its like from a GPU if these controls have a recording."""
    found: list[Plot] = []
    live = result and result.comparison
    on_cpu = not live or live.provider == "cpu"
    stand_in = tuned if on_cpu and setup.inputs is None else None  # the user's inputs set other sizes
    for name, run in (
        ("latency", live),
        ("recorded-latency", stand_in and recorded.find(stand_in, setup.dims)),
    ):
        if run and run.latency:
            alt = f"{sentences.where(run)}. {sentences.latency_sentence(run.latency)}"
            found.append(Plot(name, alt, partial(figures.latency_figure, [run]), run.recorded))
    split = stand_in if stand_in and splits_attention(stand_in) else None
    curves = (
        ("splits", result and result.curve, live.passes if live else ()),
        (
            "recorded-splits",
            split and recorded.split_curve(split, setup.dims),
            split and recorded.effective_passes(split),
        ),
    )
    for name, curve, passes in curves:
        if curve:
            alt = f"Latency by split count. {sentences.where(curve.trials[0])}."
            draw = partial(figures.splits_figure, [curve], recorded.split_count(passes or ()))
            found.append(Plot(name, alt, draw, curve.trials[0].recorded))
    if live:
        errors = Plot(
            "errors", f"Error of each output. {live.accuracy.reason}", partial(figures.errors_figure, live)
        )
        found.insert(len(found) if any(plot.recorded for plot in found) else 1, errors)
    return found
