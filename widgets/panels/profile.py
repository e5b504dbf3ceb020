"""The Profile tab: time by operator and by node, which colours the graph."""

import json
from concurrent.futures import Future

from workbench.jobs.profile import profile
from workbench.measure.profiles import Profile
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.markup import Markup
from workbench.reports.profile import profile_account
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.shared import Request, State
from workbench.widgets.toolkit.accounts import account_markup
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import button, row, set_shown, styled

TIME, FALLBACKS = "time", "time on the CPU"


class ProfilePanel(JobPanel[Profile]):
    def __init__(self, state: State, graph: GraphView) -> None:
        hint = "Time each node of both models, and measure their peak memory."
        super().__init__("profile", state, "Profile", self.profile, hint)
        self._graph = graph
        self.trace = button(
            "Trace", "download hidden", self._send_trace, "Download a Chrome trace, for Perfetto"
        )
        self.actions["reveal"] = lambda node: graph.reveal([node])
        styled(self, "account").arrange(row("asking", self.activity, self.trace, self.go), self.answers)

    def profile(self) -> Future[Profile]:
        """What the button does."""

        def work(request: Request, progress: Progress) -> Profile:
            return profile(*request.models(progress), **request.setup.local_arguments(), progress=progress)

        return self.start(work)

    def depends_on(self, request: Request) -> object:
        return request.loading, request.pass_list.active, request.setup.local_arguments()

    def show(self, result: Profile, request: Request) -> None:
        super().show(result, request)
        set_shown(self.trace, True)
        if not self.current:
            return
        sides = result.before, result.after or result.before
        if any(side.fallbacks for side in sides):
            before, after = ({kernel.node: kernel.ms for kernel in side.fallbacks} for side in sides)
            self._graph.colour(FALLBACKS, before, after, sentences.duration)
        self._graph.colour(TIME, sides[0].by_node, sides[1].by_node, sentences.duration)
        self._graph.reveal([*(one.node for one in result.slowdowns), *sides[1].by_node][:1])

    def render(self, result: Profile, theme: str) -> Markup:
        nodes = {node for side in result.sides.values() for node in side.by_node}
        return account_markup(profile_account(result), result.plot(theme), "profile", nodes)

    def _send_trace(self) -> None:
        if self.result:
            self.page.download("trace.json", [json.dumps(self.result.chrome_trace()).encode()])
