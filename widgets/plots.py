"""Which figures go with a result, for the results panel and for an export."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from workbench.measure import recorded
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model
from workbench.reports import figures, sentences
from workbench.widgets.curve import splits_attention
from workbench.widgets.runner import Result
from workbench.widgets.state import Setup


@dataclass(frozen=True)
class Plot:
    subject: str
    alt: str  # for screen readers
    draw: "partial[Figure]"  # takes `theme`
    recorded: bool = False

    @property
    def name(self) -> str:
        return f"recorded-{self.subject}" if self.recorded else self.subject


def recording(tuned: Model, setup: Setup) -> Comparison | None:
    """The GPU run that ships for just these controls. The user's own inputs have sizes of their own."""
    return recorded.find(tuned, setup.dims) if _may_be_sample(tuned) and not setup.inputs else None


def plots(result: Result | None, tuned: Model | None, setup: Setup) -> list[Plot]:
    """The result's figures, each followed by its like from a GPU if these controls have a recording."""
    live = result.comparison if result else None
    latencies, curves = [], []
    if result and live:
        latencies += [_latency(live)] if live.latency else []
        curves += [_splits(result.curve, live.passes)] if result.curve else []
    if tuned and _may_be_sample(tuned) and (live is None or live.provider == "cpu"):
        if run := recording(tuned, setup):
            latencies.append(_latency(run))
        if splits_attention(tuned) and (curve := recorded.split_curve(tuned, setup.dims)):
            curves.append(_splits(curve, recorded.effective_passes(tuned)))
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
