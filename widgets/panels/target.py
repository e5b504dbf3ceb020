"""The Target tab: what a target will not take, what an ATC log means, and a provider's parity."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import TypeVar

import ipywidgets

from workbench.errors import WorkbenchError
from workbench.jobs.check import TARGETS, TargetCheck, check
from workbench.jobs.explain_log import LogExplanation, explain_log
from workbench.jobs.parity import Parity, parity
from workbench.pipeline import graphs_of
from workbench.progress import Progress
from workbench.reports.markup import Markup
from workbench.reports.sentences import count
from workbench.runtime.providers import LABELS
from workbench.widgets.graph.colouring import Colouring, Flags
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.pass_list import PassList
from workbench.widgets.state.request import Dependency, Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import document_markup
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import row, styled
from workbench.widgets.toolkit.paths import (
    QUOTES,
    located,
    on_this_machine,
    with_browser,
)

T = TypeVar("T")
MOST_LINKS = 24
VENDORS = {"cuda": "NVIDIA", "tensorrt": "NVIDIA", "migraphx": "AMD", "cann": "Ascend"}


class FlaggingPanel(JobPanel[T]):
    """A job that names nodes: they are coloured in the graph, and their names are links to it."""

    _flags: Flags  # of the newest result

    def start_flagging(self, work: Callable[[Request, Progress], tuple[T, Flags]]) -> Future[T]:
        def flagging(request: Request, progress: Progress) -> T:
            result, flags = work(request, progress)
            with self._state.lock:
                progress.raise_if_cancelled()
                self._flags = flags
            return result

        return self.start(flagging)

    def colourings(self, result: T) -> Mapping[str, Colouring]:
        return {self._flags.meaning: self._flags}

    def suspects(self, result: T) -> Iterable[str]:
        return [*self._flags.figures["after"], *self._flags.figures["before"]]


class CheckPanel(FlaggingPanel[TargetCheck]):
    USES = ("model", "passes", "sizes")

    def __init__(self, state: State, graph: GraphView) -> None:
        super().__init__("check", state, "Check", self.check, "Find the nodes that it will not take.", graph)
        choices = [(LABELS[name] + f" ({VENDORS.get(name)})" * (name in VENDORS), name) for name in TARGETS]
        self.target = ipywidgets.Dropdown(description="target", options=choices, value="tensorrt")
        self.ask({"target": self.target})
        self.target.observe(lambda _: (self.result or self._running) and self.check(), "value")
        self.actions["mend"] = self.mend
        styled(self, "stacked target").lay_out(row("asking", self.target, self.activity, self.go))

    def check(self) -> Future[TargetCheck]:
        """What the button does: check the tuned model. The graph shows the original's faults too."""
        target = self.target.value

        def work(request: Request, progress: Progress) -> tuple[TargetCheck, Flags]:
            tuned = request.tuned(progress.part(0, 0))
            open_now = {str(size) for value in tuned.ir.graph.inputs for size in value.shape or ()}
            dims = {label: size for label, size in request.setup.dims.items() if label in open_now}
            is_changed = any(step.rewritten for graph in graphs_of(tuned).values() for step in graph.steps)
            after = check(tuned if is_changed else tuned.original, target, dims=dims, progress=progress)
            before = check(tuned.original, target, mend=False, progress=progress) if is_changed else after
            reasons = (
                {f.node: f.reason for f in one.unsupported if f.node and not f.graph}
                for one in (before, after)
            )
            return after, Flags.of(f"not taken by {LABELS[target]}", *reasons)

        return self.start_flagging(work)

    def mend(self, *passes: str) -> Future[TargetCheck]:
        """Add these passes to the recipe, and check again."""
        with self._state.lock:
            self._state.edit(functools.reduce(PassList.adding, passes, self._state.pass_list))
            return self.check()

    def render(self, result: TargetCheck, theme: str) -> Markup:
        return document_markup(result.describe(most=MOST_LINKS))


class LogBox(ipywidgets.Textarea):
    """It takes a log, or the name of one."""

    def __init__(self) -> None:
        hint = "Paste what Huawei's atc printed, or name its file"
        super().__init__(description="ATC log", placeholder=hint, rows=2, continuous_update=False)

    @property
    def place(self) -> str:
        """The file, or an empty text where the log itself was pasted."""
        given = self.value.strip()
        is_path = (
            len(given.split()) == 1
            or given.endswith((".log", ".txt"))
            or {*given[:1], *given[-1:]} <= {*QUOTES}
        )
        is_path = is_path or given.startswith(("/", "~/", "./")) or os.path.isfile(located(given))  # noqa: PTH113
        return located(given) if is_path and "\n" not in given else ""

    def dependency(self) -> Dependency:
        pasted = f"a pasted log of {count(len(self.value.strip().splitlines()), 'line')}"
        return Dependency.on_file(self.place) if self.place else Dependency(self.value, pasted)


class LogPanel(FlaggingPanel[LogExplanation]):
    USES = ("model",)

    def __init__(self, state: State, graph: GraphView) -> None:
        super().__init__("log", state, "Explain", self.explain, "", graph)
        self.pasted = LogBox()
        self.ask({"log": self.pasted})
        box = with_browser(self.pasted, (".log", ".txt"))
        styled(self, "stacked target").lay_out(row("asking", box, self.go), self.activity)

    def explain(self) -> Future[LogExplanation]:
        """What the button does. Names are traced in the original or the tuned model, whichever has more."""
        place, given = self.pasted.place, self.pasted.value.strip()

        def work(request: Request, progress: Progress) -> tuple[LogExplanation, Flags]:
            if not (place or given.strip(QUOTES)):
                raise WorkbenchError("No log was given. Paste what atc printed, or name its file.")
            original = tuned = request.rewriter(progress).source
            with contextlib.suppress(WorkbenchError):  # a log can be explained without the passes
                tuned = request.tuned(progress)
            before, after = (
                explain_log(on_this_machine(place), model) if place else explain_log(text=given, model=model)
                for model in (original, tuned)
            )
            reasons = (
                {f.node: f.message or f"{f.name} failed" for f in one.failures if f.node}
                for one in (before, after)
            )
            return max(before, after, key=lambda one: len(one.nodes)), Flags.of("failed in ATC", *reasons)

        return self.start_flagging(work)

    def render(self, result: LogExplanation, theme: str) -> Markup:
        return document_markup(result.describe(most=MOST_LINKS))


class ParityPanel(JobPanel[Parity]):
    USES = ("provider",)

    def __init__(self, state: State) -> None:
        hint = "Test the chosen provider's GELU, LayerNorm and attention against float64 NumPy."
        super().__init__("parity", state, "Parity", self.parity, hint)
        styled(self, "stacked target").lay_out(row("asking", self.activity, self.go))

    def parity(self) -> Future[Parity]:
        """What the button does."""
        return self.start(lambda request, progress: parity(request.setup.provider, progress=progress))

    def render(self, result: Parity, theme: str) -> Markup:
        return document_markup(result.describe())
