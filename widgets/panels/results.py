"""The plots of the last run, and for a sample those that were recorded on a GPU."""

import time

from workbench.progress import Progress
from workbench.reports.markup import Markup, join, tag
from workbench.reports.run_plots import Plot, plots
from workbench.reports.theme import to_data_uri
from workbench.widgets.state.runs import RunResult, Runs
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import document_markup
from workbench.widgets.toolkit.panel import Panel, set_class, text

KEPT_IMAGES = 24
GRAPH_FIRST = 0.1  # seconds; matplotlib would hold up the messages that carry the new graph


class ResultsPanel(Panel):
    def __init__(self, state: State, runs: Runs) -> None:
        super().__init__("results")
        self._state, self._runs = state, runs
        self._images: dict[str, str] = {}
        self.figures = text("figures")
        self.arrange(self.figures)
        state.follow(self._update, "rewriting", "setup", "invalid", "looks")
        runs.observe(lambda _: self._update(), ["results", "has_failed"])
        self.page.observe(lambda _: self._update(), "dark")

    def _update(self) -> None:
        state = self._state
        with state.lock:
            (result, stale), tuned, setup = self._runs.shown(), state.tuned, state.setup
            theme = self.page.theme
            set_class(self, "stale", stale)  # at once, since drawing takes a moment
            set_class(self, "moving", True)
            if state.rewriting:
                state.background.cancel("plots", quietly=True)
                return

            def draw(progress: Progress) -> Markup:
                time.sleep(GRAPH_FIRST)
                tiles = []
                live, curve = (result.comparison, result.curve) if result else (None, None)
                for plot in plots(live, curve, tuned, setup.arguments()):
                    progress.raise_if_cancelled()
                    tiles.append(self._tile(plot, theme))
                return join(*tiles, _details(result))

            state.background.start("plots", draw, self._take, state.complain)

    def _take(self, markup: Markup) -> None:
        self.figures.value = markup
        set_class(self, "moving", False)

    def _tile(self, plot: Plot, theme: str) -> Markup:
        key = repr((plot.name, plot.draw.args, theme))
        image = self._images.get(key)
        if image is None:
            image = to_data_uri(plot.draw(theme=theme), transparent=True)
            self._images = dict([*self._images.items(), (key, image)][-KEPT_IMAGES:])
        kind = "recorded" if plot.recorded else "live"
        return tag(f"figure.{kind}", tag("img", src=image, alt=plot.alt), data_plot=plot.name)


def _details(result: RunResult | None) -> Markup:
    if result is None:
        return tag("p.details.muted", "Press Run to check accuracy and to time both models.")
    return tag("div.details.live", document_markup(result.comparison.describe(with_table=False)))
