"""Time by operator type and by node, before beside after."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.measure.profiles import Profile
from workbench.reports import sentences
from workbench.reports.profile import longest
from workbench.reports.theme import Theme, caption, legend, new_figure, tail, theme_named, time_along, wrapped

BARS = 8


def profile_figure(profile: Profile, theme: str = "light") -> Figure:
    colours, sides = theme_named(theme), profile.sides.values()
    figure, (left, right) = new_figure(colours, 2, 4.0 if profile.after else 3.4)
    _draw(left, [side.by_operator for side in sides], colours)
    _draw(right, profile.by_rewrite, colours)
    title = sentences.figure_title("time by operator", profile.environment, profile.recorded)
    where = sentences.measured_on(profile.environment, profile.recorded)
    caption(left, colours, title, *wrapped(where, sentences.dims(profile.dims)))
    caption(right, colours, "The longest nodes", *wrapped(profile.method[0].upper() + profile.method[1:]))
    return figure


def _draw(axes: Axes, times: Sequence[Mapping[str, float]], theme: Theme) -> None:
    keys, height = longest(times)[:BARS], 0.76 / len(times)
    styles = [("before", theme.before), ("after", theme.after)] if times[1:] else [(None, theme.after)]
    for position, (side, (label, colour)) in enumerate(zip(times, styles, strict=True)):
        rows = [row - 0.38 + height * (position + 0.5) for row in range(len(keys))]
        bars = axes.barh(rows, [side.get(key, 0) for key in keys], height, color=colour, label=label)
        written = [sentences.duration(side[key]) if key in side else "" for key in keys]
        axes.bar_label(bars, written, padding=3, color=theme.ink, fontsize=7.5)
    axes.set_yticks(range(len(keys)), [tail(key, 26) for key in keys], parse_math=False, fontsize=8)
    most = max((ms for side in times for ms in side.values()), default=0) or 1e-3
    axes.set(xlim=(0, most * 1.28), ylim=(len(keys) - 0.4, -0.6))
    unit = time_along(axes, most)
    axes.grid(axis="x", color=theme.grid)
    legend(axes, theme, f"{unit} in one run")
