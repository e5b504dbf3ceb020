"""The graph before and after, side by side, with search, selection and colouring."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import ipywidgets
import onnx_ir as ir
import traitlets

from workbench.errors import unknown
from workbench.jobs.diff import SIDES, Diff
from workbench.model import Model, ModelSource, load
from workbench.ops.region import REGION
from workbench.reports.markup import Markup, join, tag
from workbench.reports.sentences import count, size
from workbench.widgets.graph.colouring import Colouring, weight_bytes
from workbench.widgets.graph.drawing import WHOLE_GRAPH_LIMIT, Drawing, drawing
from workbench.widgets.graph.netron import Panes, PanesScript
from workbench.widgets.state.background import Background, sentence
from workbench.widgets.toolkit.panel import Panel, action, button, on_enter, row, set_class, styled, text

CHANGES, KINDS, WEIGHTS = "changes", "operator kind", "weight size"
BY_USER = "user"
LEGENDS = {"before": ("removed", "declined"), "after": ("added", "changed")}


@dataclass(frozen=True)
class Focus:
    node: str = ""
    visits: tuple[int, int] = (0, 0)  # a pane scrolls to the node when its count rises
    clicked: str | None = None  # the side on which the user clicked it, which should not move


class GraphView(Panel):
    """A model beside its original, or any two models: `GraphView(tuned)`, `GraphView(before, after)`."""

    selected = traitlets.Unicode(read_only=True)

    def __init__(
        self,
        before: ModelSource | None = None,
        after: ModelSource | None = None,
        *,
        background: Background | None = None,
    ) -> None:
        super().__init__("graph")
        self._background = background or Background()
        self._diff: Diff | None = None
        self._focus, self._followed = Focus(), True  # until the user chooses, the first rewrite is shown
        self._drawings: dict[str, Drawing] = {}
        self._colourings: dict[str, Mapping[str, Colouring]] = {}  # by who set them, then by label
        self._matches: list[str] = []
        self._whole: bool | None = None  # None leaves it to the size of the graph
        self._notice = ""

        self.panes = Panes()
        self.search = ipywidgets.Text(description="Find", placeholder="Find a node or operator")
        self.colour_by = ipywidgets.Dropdown(description="Colour", options=(CHANGES, KINDS, WEIGHTS))
        self._found, self._legend, self._detail = text("found"), text("legend"), text("detail")
        self._scope = button("Neighbourhood", "quiet scope", self._switch_scope)
        self._finder = row(
            "finder",
            styled(self.search, "unlabelled"),
            self._found,
            button("Previous match", "icon up repeats", lambda: self._step(-1)),
            button("Next match", "icon down repeats", lambda: self._step(1)),
        )
        expand = button("Full screen", "icon expand", lambda: None)
        toolbar = row("toolbar", self._finder, self._legend, self.colour_by, self._scope, expand)
        self.arrange(toolbar, PanesScript(channel=self.panes.model_id), self._detail)

        self.actions["open"] = lambda part, side: self.panes.send({"open": part, "side": side})
        self.panes.on_msg(self._clicked)
        self.search.observe(lambda _: self._searched(), "value")
        self.colour_by.observe(lambda _: self._redraw(), "value")
        on_enter(self.search, lambda: self._step(1))
        if before is not None:
            first = load(before)
            self.show(*((first.original, first) if after is None else (first, load(after))))

    def show(self, before: Model, after: Model | None, notice: str = "") -> None:
        """Draw these two. With no `after`, its pane shows `notice`."""
        with self._background.lock:
            if not self._diff or before is not self._diff.models["before"]:
                self._followed, self._whole = True, None
            self._diff = diff = Diff(before, after or before)
            self._notice = "" if after else notice or "Nothing to show."
            self._matches = diff.search(self.search.value)
            self.set_colourings(BY_USER, {})
            keep = not self._followed and diff.knows(self._focus.node)
            self._visit(self._focus.node if keep else diff.first_change())

    def select(self, node: str) -> None:
        """Scroll both panes to the node with this name, or to what stands for it."""
        with self._background.lock:
            if not (self._diff and self._diff.knows(node)):
                raise unknown("node", node, self._diff.nodes["before"] if self._diff else ())
            self._followed = False
            self._visit(node)

    def reveal(self, nodes: Iterable[str]) -> None:
        """Select the first of these that the graphs have, unless one of them is selected already."""
        with self._background.lock:
            known = [node for node in nodes if self._diff and self._diff.knows(node)]
            if known:
                self.select(self.selected if self.selected in known else known[0])

    def colour(
        self,
        label: str,
        before: Mapping[str, float] | None = None,
        after: Mapping[str, float] | None = None,
        written: Callable[[float], str] = "{:.3g}".format,
    ) -> None:
        """Colour nodes by a figure, given by node name. It stays in the menu until the models change."""
        figures = {"before": dict(before or {}), "after": dict(after or {})}
        self.show_colouring(label, Colouring(figures, written))

    def show_colouring(self, label: str, colouring: Colouring) -> None:
        with self._background.lock:
            others = {key: one for key, one in self._colourings.get(BY_USER, {}).items() if key != label}
            self.set_colourings(BY_USER, {**others, label: colouring})

    def set_colourings(self, owner: str, colourings: Mapping[str, Colouring]) -> None:
        """Put these in the menu, in place of the owner's earlier ones, and show the last."""
        with self._background.lock:
            if list(colourings.items()) == list(self._colourings.get(owner, {}).items()):
                return
            self._colourings.pop(owner, None)
            self._colourings[owner] = colourings
            chosen = next(reversed(list(colourings)), self.colour_by.value)
            labels = list(dict.fromkeys((CHANGES, KINDS, WEIGHTS, *self._by_label())))
            with self.colour_by.hold_sync():
                self.colour_by.options = labels
                self.colour_by.value = chosen if chosen in labels else CHANGES
            self._redraw()

    def _by_label(self) -> dict[str, Colouring]:
        return {label: one for owned in self._colourings.values() for label, one in owned.items()}

    def _visit(self, node: str, clicked: str | None = None) -> None:
        left, right = (
            visits + (side != clicked) for side, visits in zip(SIDES, self._focus.visits, strict=True)
        )
        self._focus = Focus(node, (left, right), clicked)
        self.set_trait("selected", node)
        self._redraw()

    def _clicked(self, _: Panes, message: dict[str, Any], buffers: object) -> None:
        with self._background.lock:
            if self._diff and self._diff.knows(message["select"]):
                self._followed = False
                self._visit(message["select"], None if message["beyond"] else message["side"])

    def _searched(self) -> None:
        with self._background.lock:
            self._matches = self._diff.search(self.search.value) if self._diff else []
            self.select(self._matches[0]) if self._matches else self._redraw()

    def _step(self, by: int) -> None:
        with self._background.lock:
            if matches := self._matches:
                place = matches.index(self.selected) + by if self.selected in matches else 0
                self.select(matches[place % len(matches)])

    def _is_whole(self, diff: Diff) -> bool:
        small = max(map(len, diff.nodes.values())) <= WHOLE_GRAPH_LIMIT
        return small if self._whole is None else self._whole

    def _switch_scope(self) -> None:
        with self._background.lock:
            if self._diff:
                self._whole = not self._is_whole(self._diff)
                self._visit(self._focus.node)

    def _redraw(self) -> None:
        with self._background.lock:
            if not (diff := self._diff):
                return
            focus, whole, last = self._focus, self._is_whole(diff), self._drawings

            def draw(side: str) -> Drawing:
                centre = diff.drawn(focus.node, side)
                return drawing(diff.models[side].ir, centre, whole, last.get(side), side == focus.clicked)

            self._background.start(
                "graph",
                lambda progress: {side: draw(side) for side in SIDES},
                lambda drawings: self._publish(diff, drawings),
                lambda error: setattr(self._detail, "value", tag("span.bad", sentence(error))),
            )

    def _publish(self, diff: Diff, drawings: dict[str, Drawing]) -> None:
        self._drawings = drawings
        colouring = self._by_label().get(self.colour_by.value)
        if self.colour_by.value == WEIGHTS:
            sizes = {side: weight_bytes(model) for side, model in diff.models.items()}
            colouring = Colouring(sizes, lambda figure: size(int(figure)))
        scene = {side: self._scene(diff, side, colouring) for side in SIDES}
        if self._notice:
            scene["after"] = {"title": "After", "notice": self._notice}
        with self.panes.hold_sync():
            self.panes.before, self.panes.after = (drawings[side].content for side in SIDES)
            self.panes.scene = scene
        self._legend.value = colouring.legend() if colouring else ""
        self._detail.value = self._describe(diff, colouring)
        matches, whole = self._matches, self._is_whole(diff)
        place = f"{matches.index(self.selected) + 1}/" if self.selected in matches else ""
        self._found.value = f"{place}{len(matches)}"
        set_class(self._finder, "searching", bool(self.search.value.strip()))
        self._scope.description = "Neighbourhood" if whole else "Whole graph"
        self._scope.tooltip = "Show only the nodes near the selected one" if whole else "Show every node"

    def _scene(self, diff: Diff, side: str, colouring: Colouring | None) -> dict[str, Any]:
        drawn, total = self._drawings[side], count(len(diff.nodes[side]), "node")
        tally = Counter(diff.marks[side].values())
        keys = (
            tag(f"span.mark.{mark}", f"{tally[mark]:,} ", tag("i", mark), title=mark)
            for mark in LEGENDS[side]
            if tally[mark]
        )
        return {
            "title": side.capitalize(),
            "detail": total if drawn.nodes is None else f"{len(drawn.nodes):,} of {total}",
            "legend": join(*keys),
            "digest": drawn.digest,
            "beyond": list(drawn.beyond.items()),
            "marks": list(diff.marks[side].items()),
            "colouring": "figure" if colouring else "kinds" if self.colour_by.value == KINDS else "changes",
            "fills": colouring.fills(side) if colouring else [],
            "matches": self._matches,
            "selected": (node := diff.drawn(self._focus.node, side)) and node.name,
            "visit": self._focus.visits[SIDES.index(side)],
        }

    def _describe(self, diff: Diff, colouring: Colouring | None) -> Markup:
        """The line under the panes: the selected node, what the passes said of it, and ways into it."""
        name = self._focus.node
        holders = [side for side in SIDES if name in diff.nodes[side]]
        side = self._focus.clicked if self._focus.clicked in holders else next(iter(holders), "after")
        node = diff.nodes[side].get(diff.counterpart(name, side) or "")
        if node is None:
            return Markup()
        mark = diff.marks[side].get(name)
        story = " ".join(diff.stories.get(name, ()))
        if colouring:
            figures = ((one, colouring.figures[one].get(diff.counterpart(name, one) or "")) for one in SIDES)
            story = ", ".join(f"{one} {colouring.written(x)}" for one, x in figures if x is not None)
        found = ((one, diff.nodes[one].get(diff.counterpart(name, one) or "")) for one in reversed(SIDES))
        calls = [
            (one, call)
            for one, call in found
            if call and call.op_identifier() in diff.models[one].ir.functions
        ]
        ways_in = [
            action(
                ".link", ("open", "body", one), f"Open {_operator(call)}", title="Show the function's body"
            )
            for one, call in calls[:1]
        ]
        for one, call in calls[:1]:
            if one == "after" and "code" in self.actions and REGION.answers_to(call.op_type):
                ways_in.append(
                    action(".link", ("code", call.name), "CUDA C", title="Show the generated code")
                )
        return join(
            tag(f"b.mark.{mark}" if mark else "b", _operator(node), title=mark),
            tag("code", tag("bdi", name), title=name),
            tag("span.story", story, title=story),
            *ways_in,
            action(".link", ("open", "properties", side), "Properties"),
        )


def _operator(node: ir.Node) -> str:
    """A region's name ends in a long digest, which tells a reader nothing."""
    return REGION.name if REGION.answers_to(node.op_type) else node.op_type
