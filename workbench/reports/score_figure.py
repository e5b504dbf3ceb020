"""A task's first score as the examples add up, before and after."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from workbench.measure.scores import Evaluation
from workbench.reports import scores
from workbench.reports.theme import caption, legend, new_figure, theme_named


def score_figure(evaluation: Evaluation, theme: str = "light") -> Figure:
    colours, score, curve = theme_named(theme), evaluation.scores[0], evaluation.curve
    figure, (axes,) = new_figure(colours, 1, 3.2)
    sides = ("before", colours.before, score.before), ("after", colours.after, score.after)
    for place, (side, colour, value) in enumerate(sides):
        label = f"{side}, {scores.figure(score, value)}"
        if curve:
            width = 1.5 if place else 3.5  # so that both show where they coincide
            axes.plot(curve.counts, getattr(curve, side), color=colour, linewidth=width, label=label)
            axes.plot(curve.counts[-1], value, "o", color=colour, markersize=width + 3)
        else:
            axes.bar(side, value, 0.5, color=colour, label=label)
    if curve:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(axis="y", color=colours.grid)
    legend(axes, colours, f"{evaluation.counted}s so far" if curve else "")
    title = score.name[:1].upper() + score.name[1:] + (score.unit and f", {score.unit}")
    caption(axes, colours, title, f"Measured on {evaluation.environment}")
    return figure
