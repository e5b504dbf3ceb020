"""The Target tab: what a target will not take, what an ATC log means, and a provider's parity."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import starmap
from typing import TypeVar

import ipywidgets

from workbench.files import user_path
from workbench.jobs.check import TARGETS, TargetCheck, check
from workbench.jobs.explain_log import LogExplanation, explain_log
from workbench.jobs.parity import Parity, parity
from workbench.progress import Progress
from workbench.recipes import flatten
from workbench.reports import targets
from workbench.reports.markup import Markup, join, table, tag
from workbench.reports.tables import Table
from workbench.runtime.providers import LABELS
from workbench.widgets.graph.colouring import Colouring
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.pass_list import PassList
from workbench.widgets.state.shared import Request, State
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import action, row, styled

T = TypeVar("T")
FLAG = "#c4172c"
MOST_LINKS = 24
_TONES = {
    "pass": "p.verdict.good",
    "fail": "p.verdict.bad",
    "error": "p.verdict.caution",
    "code": "pre.command",
}


@dataclass(frozen=True)
class Flags(Colouring):
    """One colour for the nodes at fault. A node's figure is the place of its reason in a list."""

    meaning: str

    @classmethod
    def of(cls, meaning: str, before: Mapping[str, str], after: Mapping[str, str]) -> "Flags":
        reasons = list({*before.values(), *after.values()})
        figures = {
            side: {node: float(reasons.index(reason)) for node, reason in flagged.items()}
            for side, flagged in (("before", before), ("after", after))
        }
        return cls(figures, lambda place: f"({reasons[int(place)].rstrip('.')})", meaning)

    def fills(self, side: str) -> list[tuple[str, tuple[str, str]]]:
        return [(node, (FLAG, "#ffffff")) for node in self.figures[side]]

    def legend(self) -> Markup:
        return join(tag("span.swatch", style=f"background: {FLAG}"), tag("span", self.meaning))


class FlaggingPanel(JobPanel[T]):
    """A job that names nodes: they are coloured in the graph, and their names are links to it."""

    def __init__(
        self, kind: str, state: State, graph: GraphView, verb: str, started: Callable[[], object], hint: str
    ) -> None:
        super().__init__(kind, state, verb, started, hint)
        self._graph = graph
        self.actions["reveal"] = lambda node: graph.reveal([node])
        styled(self, "account target")

    def flag(self, flags: Flags, request: Request, progress: Progress) -> None:
        """It waits until the graph shows the request's models, since new models wipe its colours."""
        state = self._state
        while True:
            with state.lock:
                progress.raise_if_cancelled()
                if (state.request().loading, state.pass_list) != (request.loading, request.pass_list):
                    return
                if not (state.loading or state.rewriting):
                    self._graph.show_colouring(flags.meaning, flags)
                    self._graph.reveal([*flags.figures["after"], *flags.figures["before"]])
                    return
            time.sleep(0.02)


class CheckPanel(FlaggingPanel[TargetCheck]):
    def __init__(self, state: State, graph: GraphView) -> None:
        super().__init__("check", state, graph, "Check", self.check, "Find the nodes that it will not take.")
        self.target = ipywidgets.Dropdown(
            description="target", options=[(LABELS[name], name) for name in TARGETS], value="tensorrt"
        )
        self.target.observe(lambda _: self.result and self.check(), "value")
        self.actions["mend"] = self.mend
        self.arrange(row("asking", self.target, self.activity, self.go), self.answers)

    def check(self) -> Future[TargetCheck]:
        """What the button does: check the tuned model. The graph shows the original's faults too."""
        target = self.target.value

        def work(request: Request, progress: Progress) -> TargetCheck:
            tuned = request.tuned(progress.part(0, 0))
            open_now = {str(size) for value in tuned.ir.graph.inputs for size in value.shape or ()}
            dims = {label: size for label, size in request.setup.dims.items() if label in open_now}
            is_changed = any(step.rewritten for step in tuned.steps)
            after = check(tuned if is_changed else tuned.original, target, dims=dims, progress=progress)
            before = check(tuned.original, target, mend=False, progress=progress) if is_changed else after
            reasons = ({f.node: f.reason for f in one.unsupported if f.node} for one in (before, after))
            self.flag(Flags.of(f"not taken by {LABELS[target]}", *reasons), request, progress)
            return after

        return self.start(work)

    def mend(self, *passes: str) -> Future[TargetCheck]:
        """Add these passes to the recipe, and check again."""
        with self._state.lock:
            self._state.edit(PassList.of(flatten([self._state.pass_list.recipe(), *passes])))
            return self.check()

    def depends_on(self, request: Request) -> object:
        return request.loading, request.pass_list.active, request.setup.dims

    def render(self, result: TargetCheck, theme: str) -> Markup:
        return _markup(targets.check_outline(result))


class LogPanel(FlaggingPanel[LogExplanation]):
    def __init__(self, state: State, graph: GraphView) -> None:
        super().__init__("log", state, graph, "Explain", self.explain, "")
        self.pasted = ipywidgets.Textarea(
            description="ATC log",
            placeholder="Paste what Huawei's atc printed, or give the file's path",
            rows=2,
        )
        self.arrange(row("asking", self.pasted, self.go), self.activity, self.answers)

    def explain(self) -> Future[LogExplanation]:
        """What the button does. Names are traced in the original or the tuned model, whichever has more."""
        given = self.pasted.value.strip()
        is_path = "\n" not in given and (given.endswith((".log", ".txt")) or _is_file(given))

        def work(request: Request, progress: Progress) -> LogExplanation:
            tuned = request.tuned(progress)
            before, after = (
                explain_log(given, model) if is_path else explain_log(text=given, model=model)
                for model in (tuned.original, tuned)
            )
            reasons = (
                {f.node: f.message or f"{f.name} failed" for f in one.failures if f.node}
                for one in (before, after)
            )
            self.flag(Flags.of("failed in ATC", *reasons), request, progress)
            return max(before, after, key=lambda one: len(one.nodes))

        return self.start(work)

    def depends_on(self, request: Request) -> object:
        return request.loading

    def render(self, result: LogExplanation, theme: str) -> Markup:
        return _markup(targets.explanation_outline(result))


class ParityPanel(JobPanel[Parity]):
    def __init__(self, state: State) -> None:
        hint = "Test the chosen provider's GELU, LayerNorm and attention against float64 NumPy."
        super().__init__("parity", state, "Parity", self.parity, hint)
        styled(self, "account target").arrange(row("asking", self.activity, self.go), self.answers)

    def parity(self) -> Future[Parity]:
        """What the button does."""
        return self.start(lambda request, progress: parity(request.setup.provider, progress=progress))

    def depends_on(self, request: Request) -> object:
        return request.setup.provider

    def render(self, result: Parity, theme: str) -> Markup:
        return _markup(targets.parity_outline(result))


def _is_file(text: str) -> bool:
    return os.path.isfile(user_path(text))  # noqa: PTH113  (Path.is_file raises on a long name)


def _markup(outline: Iterable[targets.Part]) -> Markup:
    return join(*map(_part, outline))


def _part(part: targets.Part) -> Markup:
    if isinstance(part, targets.Said):
        return tag(_TONES.get(part.tone) or f"p.{part.tone}", part.words)
    if isinstance(part, Table):
        return _table(part)
    links = [
        action(".link", ("reveal", one.node), one.label) if one.node else tag("span.muted", one.label)
        for one in part.mentions[:MOST_LINKS]
    ]
    more = len(part.mentions) - MOST_LINKS
    add = action(".link", ("mend", *part.mend), "Add to the passes")
    return tag(
        "div.finding",
        tag("b", part.title),
        tag(
            "div",
            part.words and tag("p", part.words),
            bool(links) and tag("p.mentions", *links, more > 0 and tag("span.muted", f"and {more:,} more")),
            bool(part.mend) and tag("p", tag("span.good", targets.mend_sentence(part)), " ", add),
        ),
    )


def _table(figures: Table) -> Markup:
    """Parity's, in whose last two columns all but a pass stands out."""

    def cell(column: int, words: str) -> Markup:
        return tag("td" if column < 2 or words.startswith("pass") else "td.bad", words)

    rows = (starmap(cell, enumerate(one)) for one in figures.rows)
    return tag("div.tables", table("table", figures.header, rows))
