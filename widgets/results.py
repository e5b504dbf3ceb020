"""The plots of the last run, and for a sample those that were recorded on a GPU."""

import time

from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.theme import to_data_uri
from workbench.widgets.markup import Html, join, tag
from workbench.widgets.panel import Panel, set_class, text
from workbench.widgets.plots import Plot, plots
from workbench.widgets.runner import Result, Runner
from workbench.widgets.state import State

KEPT_IMAGES = 24
GRAPH_FIRST = 0.1  # seconds; matplotlib would hold up the messages that carry the new graph


class ResultsPanel(Panel):
    def __init__(self, state: State, runner: Runner) -> None:
        super().__init__("results")
        self._state, self._runner = state, runner
        self._images: dict[str, str] = {}
        self.figures = text("figures")
        self.arrange(self.figures)
        state.follow(self._update, "rewriting", "setup")
        runner.observe(lambda _: self._update(), "results")
        self.wiring.observe(lambda _: self._update(), "dark")

    def _update(self) -> None:
        state = self._state
        with state.lock:
            (result, stale), tuned, setup = self._runner.shown(), state.tuned, state.setup
            theme = self.wiring.theme
            set_class(self, "stale", stale)  # at once, since drawing takes a moment
            set_class(self, "moving", True)
            if state.rewriting:
                state.background.cancel("plots", quietly=True)
                return

            def draw(progress: Progress) -> Html:
                time.sleep(GRAPH_FIRST)
                tiles = []
                for plot in plots(result, tuned, setup):
                    progress.raise_if_cancelled()
                    tiles.append(self._tile(plot, theme))
                return join(*tiles, _details(result))

            state.background.start("plots", draw, self._take, state.complain)

    def _take(self, markup: Html) -> None:
        self.figures.value = markup
        set_class(self, "moving", False)

    def _tile(self, plot: Plot, theme: str) -> Html:
        key = repr((plot.name, plot.draw.args, theme))
        image = self._images.get(key)
        if image is None:
            image = to_data_uri(plot.draw(theme=theme), transparent=True)
            self._images = dict([*self._images.items(), (key, image)][-KEPT_IMAGES:])
        kind = "recorded" if plot.recorded else "live"
        return tag(f"figure.{kind}", tag("img", src=image, alt=plot.alt), data_plot=plot.name)


def _details(result: Result | None) -> Html:
    if result is None:
        return tag("p.details.muted", "Press Run to check accuracy and to time both models.")
    lines = sentences.comparison_lines(result.comparison)
    return tag("div.details.live", *(tag("p", line) for line in lines))
