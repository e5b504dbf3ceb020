"""The Errors tab: the error of each tensor along the graph, and what each pass adds."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Future

from workbench.files import PathLike
from workbench.jobs.diagnose import diagnose
from workbench.jobs.waterfall import waterfall
from workbench.measure.diagnosis import Diagnosis
from workbench.measure.waterfalls import Waterfall
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.markup import Markup
from workbench.widgets.graph.colouring import Colouring
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.request import Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import result_markup
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import button, on_enter, row, set_shown, styled
from workbench.widgets.toolkit.paths import PathField, located

ERROR, SIZE = "error", "largest value"


class DiagnosisPanel(JobPanel[Diagnosis]):
    USES = ("model", "passes", "sizes", "provider", "inputs", "tolerance")

    def __init__(self, state: State, graph: GraphView) -> None:
        hint = "Compare every tensor of the two models. Find where an error enters, and which nodes add most."
        super().__init__("diagnosis", state, "Diagnose", self.diagnose, hint, graph)
        self.folder = PathField((), takes_folder=True, value="cut-out", description="folder")
        tooltip = "Save the nodes around the fault as small models with their inputs, for a bug report"
        self.cut = button("Cut out", "", self._cut, tooltip)
        self.result_buttons.append(self.cut)
        on_enter(self.folder, self._cut)
        self._cutting = row("asking cutting hidden", self.folder.box, self.cut)
        styled(self, "stacked").lay_out(row("asking", self.activity, self.go), after=[self._cutting])

    def diagnose(self, cut_out: PathLike | None = None) -> Future[Diagnosis]:
        """What the buttons do."""

        def work(request: Request, progress: Progress) -> Diagnosis:
            settings = {**request.setup.local_arguments(), "tolerance": request.setup.tolerance}
            return diagnose(*request.models(progress), **settings, cut_out=cut_out, progress=progress)

        return self.start(work)

    def redraw(self) -> None:
        super().redraw()
        set_shown(self._cutting, bool(self.result and list(self.suspects(self.result))))

    def suspects(self, result: Diagnosis) -> Iterable[str]:
        entry = result.entry.node if result.entry else None
        return filter(None, [result.first_divergence or result.first_nonfinite or entry])

    def render(self, result: Diagnosis, theme: str) -> Markup:
        return result_markup(result, theme, "diagnosis")

    def _cut(self) -> None:
        if self.current is not None:
            self.diagnose(self.folder.place or located("cut-out"))

    def colourings(self, result: Diagnosis) -> Mapping[str, Colouring]:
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
        by_size = Colouring({"before": {} if result.accuracy else sizes, "after": sizes}, "{:.3g}".format)
        return {SIZE: by_size} | ({ERROR: Colouring(errors, sentences.error)} if errors["after"] else {})


class WaterfallPanel(JobPanel[Waterfall]):
    USES = DiagnosisPanel.USES

    def __init__(self, state: State) -> None:
        hint = "Measure the latency and the error after each pass."
        super().__init__("waterfall", state, "Pass by pass", self.measure, hint)
        styled(self, "stacked").lay_out(row("asking", self.activity, self.go))

    def measure(self) -> Future[Waterfall]:
        """What the button does."""

        def work(request: Request, progress: Progress) -> Waterfall:
            tuned = request.tuned(progress.part(0, 0))
            settings = {**request.setup.local_arguments(), "tolerance": request.setup.tolerance}
            return waterfall(tuned, None if tuned.steps else [], **settings, progress=progress)

        return self.start(work)

    def render(self, result: Waterfall, theme: str) -> Markup:
        return result_markup(result, theme, "waterfall")
