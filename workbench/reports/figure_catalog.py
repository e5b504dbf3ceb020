"""Which function draws each kind of result."""

from functools import singledispatch

from matplotlib.figure import Figure

from workbench.jobs.parity import Parity
from workbench.jobs.tune import Tuning
from workbench.measure.diagnosis import Diagnosis
from workbench.measure.profiles import Profile
from workbench.measure.rates import Suite
from workbench.measure.results import Comparison, Sweep
from workbench.measure.scores import Evaluation
from workbench.measure.waterfalls import Waterfall
from workbench.reports.diagnosis_figure import diagnosis_figure
from workbench.reports.figures import comparison_figure, sweep_figure
from workbench.reports.parity_figure import parity_figure
from workbench.reports.profile_figure import profile_figure
from workbench.reports.score_figure import score_figure
from workbench.reports.suite_figure import suite_figure
from workbench.reports.sweep_figures import heat_map, overlay_figure
from workbench.reports.tuning_figure import tuning_figure
from workbench.reports.waterfall_figure import waterfall_figure


@singledispatch
def plot(result: object, theme: str) -> Figure:
    raise NotImplementedError(f"{type(result).__name__} must override plot(), or be listed here.")


plot.register(Comparison, comparison_figure)
plot.register(Diagnosis, diagnosis_figure)
plot.register(Evaluation, score_figure)
plot.register(Parity, parity_figure)
plot.register(Profile, profile_figure)
plot.register(Suite, suite_figure)
plot.register(Tuning, lambda tuning, theme: tuning_figure(tuning, theme)[0])
plot.register(Waterfall, waterfall_figure)


@plot.register
def _sweep(sweep: Sweep, theme: str) -> Figure:
    if sweep.elsewhere:
        return overlay_figure(sweep, theme)
    return heat_map(sweep, theme) if sweep.swept_dims else sweep_figure(sweep, theme)
