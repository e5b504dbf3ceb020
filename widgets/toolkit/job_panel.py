"""The shape of a panel that runs one long job and shows its result.

The rule for all of them is kept here. A result names what it was made from, and is stale as soon as one of
those changes. A stale result cannot act, and a job that fails leaves no old result behind.
"""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import ipywidgets

from workbench.errors import Cancelled
from workbench.progress import Progress
from workbench.reports.markup import Markup, tag
from workbench.widgets.graph.colouring import Colouring
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.background import sentence
from workbench.widgets.state.request import Basis, Dependency, Request, changed_parts
from workbench.widgets.state.shared import BASIS_TRAITS, State
from workbench.widgets.toolkit.fields import Field
from workbench.widgets.toolkit.panel import Panel, alert, button, on_enter, set_class, text

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Job:
    """What one press of the button asked for."""

    request: Request
    asked: Basis  # the panel's own fields


class JobPanel(Panel, Generic[T]):
    """`go` starts and stops the job, `activity` says how it goes, and `answers` shows what `render` makes."""

    USES: ClassVar[tuple[str, ...]]  # the parts of `Request.basis` that the result depends on

    def __init__(
        self,
        kind: str,
        state: State,
        verb: str,
        started: Callable[[], object],
        hint: str,
        graph: GraphView | None = None,
    ) -> None:
        super().__init__(f"job {kind}")
        self._state, self._kind, self._verb, self._started, self._graph = state, kind, verb, started, graph
        self._running: Job | None = None
        self._shown: Job | None = None  # the one that gave `result`
        self._asked: dict[str, Any] = {}
        self._colourings: Mapping[str, Colouring] = {}  # those of the result
        self.result: T | None = None
        self.result_buttons: list[
            ipywidgets.Button
        ] = []  # they act on the result, so only while it is current
        self.go = button(verb, "", lambda: self.cancel() if self._running else started())
        self.activity, self.origin, self.answers = text("activity"), text("origin"), text("answers")
        if graph:
            self.actions["reveal"] = lambda node: graph.reveal([node])
        state.observe(lambda _: self._leave_model(), "source")
        state.observe(lambda _: self._judge(), list(BASIS_TRAITS))
        self.page.observe(lambda _: self.redraw(), "dark")
        self._say(hint)

    @property
    def current(self) -> T | None:
        """The result, unless it is stale."""
        if self.result is None:
            return None
        return None if self._changes() else self.result

    @property
    def files(self) -> list[str]:
        """Those that the panel's fields name."""
        return [place for control in self._asked.values() if (place := getattr(control, "place", ""))]

    def render(self, result: T, theme: str) -> Markup:
        raise NotImplementedError

    def colourings(self, result: T) -> Mapping[str, Colouring]:
        """How the result colours the graph, for as long as it is current. The last one is shown."""
        return {}

    def suspects(self, result: T) -> Iterable[str]:
        """The nodes to look at first."""
        return ()

    def own_basis(self) -> Basis:
        """What the result depends on beyond `USES`, as it is now."""
        return {part: _dependency(control) for part, control in self._asked.items()}

    def ask(self, controls: Mapping[str, Any]) -> None:
        """The panel's own controls, by the words for them. The result depends on them too."""
        self._asked |= controls
        for control in controls.values():
            control.observe(lambda _: self._judge(), "value")
            if isinstance(control, Field):
                on_enter(control, lambda: self._running or self._started())

    def lay_out(self, *asking: ipywidgets.Widget, after: Iterable[ipywidgets.Widget] = ()) -> None:
        self.arrange(*asking, self.origin, self.answers, *after)

    def act(self, name: str, *arguments: object) -> None:
        with self._state.lock:
            self._judge()  # a file may have changed
            if self.current is not None:
                super().act(name, *arguments)

    def start(self, work: Callable[[Request, Progress], T]) -> Future[T]:
        """Run `work` in the background, on the model and the controls as they are now."""

        def checked(progress: Progress) -> T:
            job.request.check(self.USES, progress)
            return work(job.request, progress)

        def done(result: T) -> None:
            self.show(result)
            self._running = None
            self._say("")

        def failed(error: Exception) -> None:
            self._running = None
            if isinstance(error, Cancelled):
                self._say("Cancelled.")
                return
            if self._shown is not job:  # what this job has shown so far still holds
                self._take(None, None)
            self._say("", sentence(error))

        with self._state.lock:
            self._running = job = Job(self._state.request(), self.own_basis())
            self._say("Starting")
            return self._state.background.start(
                self._kind, checked, done, failed, lambda now, _: self._say(now)
            )

    def show(self, result: T, progress: Progress | None = None) -> None:
        """A job may call this, with its `progress`, to show what it has so far."""
        with self._state.lock:
            if progress:
                progress.raise_if_cancelled()
            self._take(result, self._running)
            if self._graph and self.current is not None:
                self._graph.reveal(self.suspects(result))

    def redraw(self) -> None:
        self.answers.value = "" if self.result is None else self.render(self.result, self.page.theme)

    def cancel(self) -> None:
        self._state.background.cancel(self._kind)

    def _take(self, result: T | None, job: Job | None) -> None:
        self.result, self._shown = result, job
        self._colourings = {} if result is None else self.colourings(result)
        self.redraw()
        self._judge()

    def _made_from(self) -> Basis:
        return {**self._shown.request.basis(self.USES), **self._shown.asked} if self._shown else {}

    def _changes(self) -> list[str]:
        return changed_parts(
            self._made_from(), {**self._state.request().basis(self.USES), **self.own_basis()}
        )

    def _judge(self) -> None:
        """Mark the result as current or as stale, everywhere that it shows."""
        with self._state.lock:
            changes = self._changes() if self._shown else []
            set_class(self, "stale", bool(changes))
            for acting in self.result_buttons:
                acting.disabled = bool(changes) or not self._shown
            if self._graph:
                self._graph.set_colourings(self._kind, {} if changes else self._colourings)
            made_from = " · ".join(one.words for one in self._made_from().values() if one.words)
            stale = bool(changes) and tag("span.chip", f"Stale: the {' and the '.join(changes)} changed")
            named = bool(made_from) and tag("span", f"Made from {made_from}")
            self.origin.value = tag("p", stale, named) if stale or named else ""

    def _leave_model(self) -> None:
        """Another model is open. A job that does not use the model goes on."""
        job = self._running
        if job and "model" in self.USES and job.request.loading is not self._state.request().loading:
            self._state.background.cancel(self._kind, quietly=True)
            self._running = None
            self._say("Stopped, because another model was opened.")

    def _say(self, words: str, error: str = "") -> None:
        self.go.description = self.go.tooltip = "Stop" if self._running else self._verb
        self.activity.value = alert(error) if error else tag("p.muted", words, role="status")


def _dependency(control: Any) -> Dependency:
    if hasattr(control, "dependency"):
        own: Dependency = control.dependency()
        return own
    if isinstance(control, ipywidgets.Dropdown):
        return Dependency(control.value, "" if control.value == "auto" else control.label)
    return Dependency(control.value, control.description if control.value else "")
