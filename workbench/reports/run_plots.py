"""Which figures go with a run, for the widget and for an export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from workbench.jobs.split_curve import splits_attention
from workbench.measure import recorded
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model
from workbench.reports import figures, sentences


@dataclass(frozen=True)
class Plot:
    subject: str
    alt: str  # for screen readers
    draw: "partial[Figure]"  # takes `theme`
    recorded: bool = False

    @property
    def name(self) -> str:
        return f"recorded-{self.subject}" if self.recorded else self.subject


def recording(tuned: Model, settings: Mapping[str, Any]) -> Comparison | None:
    """The GPU run that ships for just these passes and sizes. The user's inputs have sizes of their own."""
    is_known = _may_be_sample(tuned) and not settings.get("inputs")
    return recorded.find(tuned, settings.get("dims")) if is_known else None


def plots(
    live: Comparison | None, curve: Sweep | None, tuned: Model | None, settings: Mapping[str, Any]
) -> list[Plot]:
    """A run's figures, each followed by its like from a GPU if `tuned` has a recording."""
    latencies, curves = [], []
    if live:
        latencies += [_latency(live)] if live.latency else []
        curves += [_splits(curve, live.passes)] if curve else []
    if tuned and _may_be_sample(tuned) and (live is None or live.provider == "cpu"):
        if run := recording(tuned, settings):
            latencies.append(_latency(run))
        if splits_attention(tuned) and (shipped := recorded.split_curve(tuned, settings.get("dims"))):
            curves.append(_splits(shipped, recorded.effective_passes(tuned)))
    errors = [_errors(live)] if live else []
    # Two figures go in a row, and a pair stays together.
    return [*latencies, *curves, *errors] if len(latencies) == 2 else [*latencies, *errors, *curves]


def _may_be_sample(tuned: Model) -> bool:
    """Looking for a recording takes the model's fingerprint, which is slow for a large graph."""
    return len(tuned.original.ir.graph) < 1000


def _latency(run: Comparison) -> Plot:
    alt = f"{sentences.where(run)}. {run.latency and sentences.latency_sentence(run.latency)}"
    return Plot("latency", alt, partial(figures.latency_figure, [run]), run.recorded)


def _splits(curve: Sweep, passes: Sequence[str]) -> Plot:
    first = curve.trials[0]
    draw = partial(figures.splits_figure, [curve], recorded.split_count(passes))
    return Plot("splits", f"Latency by split count. {sentences.where(first)}.", draw, first.recorded)


def _errors(run: Comparison) -> Plot:
    return Plot("errors", f"Error of each output. {run.accuracy.reason}", partial(figures.errors_figure, run))
