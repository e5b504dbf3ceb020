"""The Profile tab: time by operator and by node, which colours the graph."""

import json
from collections.abc import Iterable, Mapping
from concurrent.futures import Future

from workbench.jobs.profile import profile
from workbench.measure.profiles import Profile
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.markup import Markup
from workbench.widgets.graph.colouring import Colouring
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.request import Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import result_markup
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import button, row, set_shown, styled

TIME, FALLBACKS = "time", "time on the CPU"


class ProfilePanel(JobPanel[Profile]):
    USES = ("model", "passes", "sizes", "provider", "inputs")

    def __init__(self, state: State, graph: GraphView) -> None:
        hint = "Time each node of both models, and measure their peak memory."
        super().__init__("profile", state, "Profile", self.profile, hint, graph)
        self.trace = button(
            "Trace", "download hidden", self._send_trace, "Download a Chrome trace, for Perfetto"
        )
        self.result_buttons.append(self.trace)
        styled(self, "stacked").lay_out(row("asking", self.activity, self.trace, self.go))

    def profile(self) -> Future[Profile]:
        """What the button does."""

        def work(request: Request, progress: Progress) -> Profile:
            return profile(*request.models(progress), **request.setup.local_arguments(), progress=progress)

        return self.start(work)

    def redraw(self) -> None:
        super().redraw()
        set_shown(self.trace, self.result is not None)

    def colourings(self, result: Profile) -> Mapping[str, Colouring]:
        sides = {"before": result.before, "after": result.after or result.before}
        fallbacks = {name: {one.node: one.ms for one in side.fallbacks} for name, side in sides.items()}
        figures = {FALLBACKS: fallbacks} if any(fallbacks.values()) else {}
        figures[TIME] = {name: side.by_node for name, side in sides.items()}
        return {label: Colouring(times, sentences.duration) for label, times in figures.items()}

    def suspects(self, result: Profile) -> Iterable[str]:
        return [*(one.node for one in result.slowdowns), *(result.after or result.before).by_node][:1]

    def render(self, result: Profile, theme: str) -> Markup:
        return result_markup(result, theme, "profile")

    def _send_trace(self) -> None:
        if current := self.current:
            self.page.download("trace.json", [json.dumps(current.chrome_trace()).encode()])
