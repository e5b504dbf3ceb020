"""The shape of a panel that runs one long job and shows its result."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from workbench.errors import Cancelled
from workbench.progress import Progress
from workbench.reports.markup import Markup, tag
from workbench.widgets.state.background import sentence
from workbench.widgets.state.shared import Request, State
from workbench.widgets.toolkit.panel import Panel, button, set_class, text

T = TypeVar("T")


class JobPanel(Panel, Generic[T]):
    """`go` starts and stops the job, `activity` says how it goes, and `answers` shows what `render` makes."""

    def __init__(self, kind: str, state: State, verb: str, started: Callable[[], object], hint: str) -> None:
        super().__init__(f"job {kind}")
        self._state, self._lane, self._verb, self._running = state, kind, verb, False
        self._shown_for: object = None
        self.result: T | None = None
        self.go = button(verb, "", lambda: self.cancel() if self._running else started())
        self.activity, self.answers = text("muted"), text("answers")
        state.observe(lambda _: self._mark_stale(), ["pass_list", "setup", "source"])
        state.observe(lambda _: self.cancel() if state.loading else None, "loading")
        self.page.observe(lambda _: self.redraw(), "dark")
        self._say(False, hint)

    @property
    def current(self) -> T | None:
        """The result, unless it is stale."""
        if self.result is None:
            return None
        return self.result if self._shown_for == self.depends_on(self._state.request()) else None

    def render(self, result: T, theme: str) -> Markup:
        raise NotImplementedError

    def depends_on(self, request: Request) -> object:
        """What the result is about. It is stale once this changes."""
        return request

    def start(self, work: Callable[[Request, Progress], T]) -> Future[T]:
        """Run `work` in the background, on the model and the controls as they are now."""
        request = self._state.request()

        def done(result: T) -> None:
            self.show(result, request)
            self._say(False, "")

        def failed(error: Exception) -> None:
            self._say(False, "Cancelled." if isinstance(error, Cancelled) else sentence(error))

        with self._state.lock:
            self._say(True, "Starting")
            return self._state.background.start(
                self._lane, lambda progress: work(request, progress), done, failed, self._heard_of
            )

    def show(self, result: T, request: Request) -> None:
        """A job may call this with what it has so far."""
        with self._state.lock:
            self.result, self._shown_for = result, self.depends_on(request)
            self.redraw()
            self._mark_stale()

    def redraw(self) -> None:
        if self.result is not None:
            self.answers.value = self.render(self.result, self.page.theme)

    def cancel(self) -> None:
        self._state.background.cancel(self._lane)

    def _heard_of(self, activity: str, fraction: float) -> None:
        self._say(True, activity)

    def _say(self, running: bool, words: str) -> None:
        self._running = running
        self.go.description = self.go.tooltip = "Stop" if running else self._verb
        self.activity.value = tag("p", words, role="status")

    def _mark_stale(self) -> None:
        set_class(self, "stale", self.current is not self.result)
