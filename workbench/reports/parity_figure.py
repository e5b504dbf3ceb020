"""Each parity case's error, against the limit for its type."""

from matplotlib.figure import Figure

from workbench.errors import WorkbenchError
from workbench.jobs.parity import Parity
from workbench.reports import theme as themes
from workbench.targets.parity_cases import TOLERANCES


def parity_figure(parity: Parity, theme_name: str) -> Figure:
    if parity.environment is None:
        raise WorkbenchError(f"There is nothing to plot. {parity.notes[0]}")
    theme = themes.theme_named(theme_name)
    labels = list(dict.fromkeys(f"{row.operation}: {row.form}" for row in parity.rows))
    figure, [axes] = themes.new_figure(theme, 1, height=1.6 + 0.2 * len(labels), width=8)
    looks = zip(TOLERANCES.items(), (theme.after, theme.stock), "oD", strict=True)
    for (dtype, limit), colour, marker in looks:
        axes.axvline(limit, color=colour, linestyle=":", linewidth=1.2)
        for row in (row for row in parity.rows if row.dtype == dtype):
            place = labels.index(f"{row.operation}: {row.form}")
            if row.status == "ran" and row.error is not None:
                ink, label = (colour, dtype) if row.verdict == "pass" else (theme.bad, "fail")
                axes.plot(max(row.error, 1e-8), place, marker, color=ink, markersize=5, label=label)
            else:
                words = "NaN or Inf" if row.status == "ran" else row.status
                axes.text(limit / 1.2, place, words, color=theme.bad, fontsize=7, ha="right", va="center")
    axes.set_xscale("log")
    axes.set_xlim(8e-9, 2 * max(5e-3, *(row.error or 0 for row in parity.rows)))
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", color=theme.grid)
    themes.caption(axes, theme, "Parity with float64 NumPy", str(parity.environment))
    themes.legend(axes, theme, "largest |error| / (1 + |value|); the dotted lines are the limits")
    return figure
