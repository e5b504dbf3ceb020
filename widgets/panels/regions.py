"""The Regions tab: what each region of `compile` holds and saves, and its generated code."""

from collections import Counter

from workbench.jobs.regions import RegionSummary, generated_code, summarize_regions
from workbench.reports import sentences
from workbench.reports.document import Document
from workbench.reports.markup import Markup, join, tag
from workbench.reports.tables import Table
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.background import sentence
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import document_markup
from workbench.widgets.toolkit.panel import Panel, action, alert, set_class, text

METHOD = (
    "The bytes are counted from the shapes, against running each operator by itself. ONNX Runtime fuses "
    "some of them too. A region with a matrix product takes up to four launches for a long prompt."
)


class RegionsPanel(Panel):
    def __init__(self, state: State, graph: GraphView) -> None:
        super().__init__("regions")
        self._state, self._graph = state, graph
        self.regions: tuple[RegionSummary, ...] = ()
        self.total, self.table, self.code = text("total"), text("scroll"), text("code")
        self.actions["select"] = lambda node: graph.reveal([node])
        self.actions["code"] = self.show_code
        self.arrange(self.total, self.table, self.code)
        state.follow(self._count, "rewriting", "setup")

    def show_code(self, node: str) -> None:
        """Show the CUDA C++ that is generated for this region, and select it in the graph."""
        with self._state.lock:
            if (tuned := self._state.tuned) and not self._state.rewriting:
                self._graph.reveal([node])
                self._state.background.start(
                    "code",
                    lambda _: _code(node, generated_code(tuned, node)),
                    lambda markup: setattr(self.code, "value", markup),
                    lambda error: setattr(self.code, "value", alert(sentence(error))),
                )

    def _count(self) -> None:
        state, tuned, dims = self._state, self._state.tuned, self._state.setup.dims
        set_class(self, "pending", state.rewriting)
        for job in ("regions", "code"):
            state.background.cancel(job, quietly=True)
        self.code.value = ""
        if tuned and not state.rewriting:
            state.background.start(
                "regions", lambda _: summarize_regions(tuned, dims), self._take, self._failed
            )
        elif not state.rewriting:
            self._take(())

    def _failed(self, error: Exception) -> None:
        self._take(())
        self.total.value = alert(sentence(error))

    def _take(self, regions: tuple[RegionSummary, ...]) -> None:
        self.regions = regions
        header = ["region", "one kernel for", "launches saved", "bytes apart", "bytes fused", ""]
        table = Table(header, list(map(_row, regions)), numbers=range(2, 6))
        self.table.value = document_markup(Document([table])) if regions else ""
        launches = sum(len(region.operators) for region in regions)
        saved = sentences.size(sum(region.bytes_saved or 0 for region in regions))
        said = f"{sentences.count(len(regions), 'region')} in place of {launches:,} operators"
        total = tag("p", tag("b", said), f", with {saved} less to read and write in each run.")
        self.total.value = join(total, tag("p.muted", METHOD)) if regions else tag("p", "There is no region.")


def _row(region: RegionSummary) -> list[str]:
    counts = Counter(region.operators).items()
    return [
        action(".link", ("select", region.node), region.node),
        ", ".join(name if count == 1 else f"{count} × {name}" for name, count in counts),
        str(max(0, len(region.operators) - 1)),
        *("–" if n is None else sentences.size(n) for n in (region.bytes_apart, region.bytes_fused)),
        action(".link", ("code", region.node), "CUDA C", aria_label=f"CUDA C of {region.node}"),
    ]


def _code(node: str, code: str) -> Markup:
    copy = tag("button.link.copy", "Copy", type="button")
    return tag(
        "div.script", tag("h4", "Generated for ", tag("code", node)), copy, tag("pre", code), data_reveal=""
    )
