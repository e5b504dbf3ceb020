"""What each pass rewrote and declined. A row leads to its node in the graph, or leaves the node out."""

from workbench.passes.record import Decline, Rewrite, Step
from workbench.pipeline import graphs_of
from workbench.reports import sentences
from workbench.reports.markup import Markup, join, tag
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.panel import Panel, action, set_class, text

ROWS = 50  # for each pass, until the user asks for the rest


class ChangesPanel(Panel):
    def __init__(self, state: State, graph: GraphView) -> None:
        super().__init__("changes")
        self._state, self._graph = state, graph
        self._unfolded: set[str] = set()
        self.table = text("scroll")
        self.actions |= {
            "select": lambda node: graph.reveal([node]),
            "skip": lambda key, node: state.edit(
                state.pass_list.skipping(key, node, node not in state.pass_list[key].skip)
            ),
            "unfold": self._unfold,
        }
        self.arrange(self.table)
        state.follow(self._show, "tuned", "rewriting")
        graph.observe(lambda _: self._show(), "selected")

    def _unfold(self, key: str) -> None:
        self._unfolded.add(key)
        self._show()

    def _show(self) -> None:
        with self._state.lock:
            set_class(self, "pending", self._state.rewriting)
            if not self._state.rewriting:
                groups = join(*(self._group(key, step) for key, step in self._state.steps().items()))
                self.table.value = join(*self._other_graphs(), groups) or tag(
                    "p.empty", "No pass is applied."
                )

    def _other_graphs(self) -> list[Markup]:
        """The rows and the drawing are of the main graph, so each other one is summed up."""
        if not (tuned := self._state.tuned):
            return []
        main, *others = graphs = graphs_of(tuned)
        sections = []
        for name in others:
            said = [
                f"{one.name}: {sentences.step_sentence(one)}." for one in graphs[name].steps if one.rewritten
            ]
            words = " ".join(
                [*(said or ["It is unchanged."]), f"The drawing and the rows below are of {main}."]
            )
            sections.append(tag("section.group", tag("header", tag("b", name)), tag("p.note", words)))
        return sections

    def _group(self, key: str, step: Step) -> Markup:
        items: list[Decline | Rewrite] = [*step.declined, *step.rewritten]
        shown = items if key in self._unfolded else items[:ROWS]
        counts = f"{len(step.rewritten):,} rewritten, {len(step.declined):,} declined"
        if step.nodes_after != step.nodes_before:
            counts += f", {step.nodes_before:,} → {step.nodes_after:,} nodes"
        return tag(
            "section.group",
            tag("header", tag("b", step.name), tag("span", counts if items else "found nothing to rewrite")),
            *(tag("p.note", note) for note in step.notes),
            *(self._row(key, item, item.node in step.applied.skip) for item in shown),
            len(shown) < len(items) and action(".link", ("unfold", key), f"Show all {len(items):,}"),
        )

    def _row(self, key: str, item: Decline | Rewrite, left_out: bool) -> Markup:
        if isinstance(item, Rewrite):
            mark, said = "rewritten", item.description
        else:
            mark, said = "declined", "You left it out." if left_out else item.reason
        toggle = action(".link", ("skip", key, item.node), "Put back" if left_out else "Leave out")
        return tag(
            "div.change",
            action(
                "",
                ("select", item.node),
                tag(f"span.mark.{mark}", item.op_type, title=mark),
                tag("code", item.node, title=item.node),
                tag("span", said),
                aria_current="true" if item.node == self._graph.selected else None,
            ),
            (left_out or mark == "rewritten") and toggle,
        )
