"""The Errors tab: the error of each tensor along the graph, and what each pass adds."""

import math
from concurrent.futures import Future

import ipywidgets

from workbench.files import PathLike
from workbench.jobs.diagnose import diagnose
from workbench.jobs.waterfall import waterfall
from workbench.measure.diagnosis import Diagnosis
from workbench.measure.waterfalls import Waterfall
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.diagnosis import diagnosis_account
from workbench.reports.markup import Markup
from workbench.reports.waterfall import waterfall_account
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.shared import Request, State
from workbench.widgets.toolkit.accounts import account_markup
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import button, on_enter, row, set_shown, styled

ERROR, SIZE = "error", "largest value"


class DiagnosisPanel(JobPanel[Diagnosis]):
    def __init__(self, state: State, graph: GraphView) -> None:
        hint = "Compare every tensor of the two models, and find the first that is wrong or holds NaN or Inf."
        super().__init__("diagnosis", state, "Diagnose", self.diagnose, hint)
        self._graph = graph
        self.folder = ipywidgets.Text("cut-out", description="folder")
        tooltip = "Save the nodes around the fault as small models with their inputs, for a bug report"
        self.cut = button("Cut out", "", self._cut, tooltip)
        on_enter(self.folder, self._cut)
        self._cutting = row("asking cutting hidden", self.folder, self.cut)
        self.actions["reveal"] = lambda node: graph.reveal([node])
        styled(self, "account").arrange(row("asking", self.activity, self.go), self.answers, self._cutting)

    def diagnose(self, cut_out: PathLike | None = None) -> Future[Diagnosis]:
        """What the buttons do."""

        def work(request: Request, progress: Progress) -> Diagnosis:
            settings = {**request.setup.local_arguments(), "tolerance": request.setup.tolerance}
            return diagnose(*request.models(progress), **settings, cut_out=cut_out, progress=progress)

        return self.start(work)

    def show(self, result: Diagnosis, request: Request) -> None:
        super().show(result, request)
        set_shown(self._cutting, result.verdict != "pass" and bool(result.divergence or result.nonfinite))
        if self.current:
            self._colour(result)

    def render(self, result: Diagnosis, theme: str) -> Markup:
        nodes = {tensor.node for tensor in result.tensors}
        return account_markup(diagnosis_account(result), result.plot(theme), "diagnosis", nodes)

    def _cut(self) -> None:
        self.diagnose(self.folder.value.strip() or "cut-out")

    def _colour(self, result: Diagnosis) -> None:
        sizes: dict[str, float] = {}
        errors: dict[str, dict[str, float]] = {"before": {}, "after": {}}
        for tensor in result.tensors:
            if tensor.peak is not None:
                size = math.inf if tensor.nans or tensor.infs else tensor.peak
                sizes[tensor.node] = max(size, sizes.get(tensor.node, 0.0))
            for side, node in (("before", tensor.before_node), ("after", tensor.node)):
                if node and tensor.before_node is not None:
                    error = math.inf if tensor.rel_l2 is None else tensor.rel_l2
                    errors[side][node] = max(error, errors[side].get(node, 0.0))
        self._graph.colour(SIZE, None if result.accuracy else sizes, sizes)
        if errors["after"]:
            self._graph.colour(ERROR, errors["before"], errors["after"], sentences.error)
        self._graph.reveal(filter(None, [result.first_divergence or result.first_nonfinite]))


class WaterfallPanel(JobPanel[Waterfall]):
    def __init__(self, state: State) -> None:
        hint = "Measure the latency and the error after each pass."
        super().__init__("waterfall", state, "Pass by pass", self.measure, hint)
        styled(self, "account").arrange(row("asking", self.activity, self.go), self.answers)

    def measure(self) -> Future[Waterfall]:
        """What the button does."""

        def work(request: Request, progress: Progress) -> Waterfall:
            tuned = request.tuned(progress.part(0, 0))
            settings = {**request.setup.local_arguments(), "tolerance": request.setup.tolerance}
            return waterfall(tuned, None if tuned.steps else [], **settings, progress=progress)

        return self.start(work)

    def render(self, result: Waterfall, theme: str) -> Markup:
        return account_markup(waterfall_account(result), result.plot(theme), "waterfall")
