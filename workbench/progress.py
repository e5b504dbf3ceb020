"""How a long job reports where it is, and how it is told to stop."""

import threading
from collections.abc import Callable
from typing import Any

from workbench.errors import Cancelled


class Progress:
    """Lets you follow and cancel a job. Pass it as `progress`.

    `listener` is called with what the job is doing and how far it is, from 0 to 1.
    """

    def __init__(self, listener: Callable[[str, float], None] | None = None) -> None:
        self._listener = listener or (lambda activity, fraction: None)
        self._on_item: Callable[[Any], None] = lambda item: None
        self._stop = threading.Event()
        self._last = ("Working", 0.0)

    def report(self, activity: str, fraction: float = 0.0) -> None:
        self.raise_if_cancelled()
        self._last = activity, fraction
        self._listener(activity, fraction)

    def remark(self, words: str) -> None:
        """Say more of the present activity."""
        self._listener(f"{self._last[0]}: {words}", self._last[1])

    def emit(self, item: object) -> None:
        """Hand over a piece of the result, such as a token, before the job has ended."""
        self._on_item(item)

    def receiving(self, on_item: Callable[[Any], None]) -> "Progress":
        """The same progress, with a function that gets what the job emits."""
        twin = self.part(0, 1)
        twin._on_item = on_item
        return twin

    def part(self, start: float, end: float, prefix: str = "") -> "Progress":
        """The progress of a stage that covers this stretch of the job."""
        stage = Progress(
            lambda activity, done: self._listener(prefix + activity, start + done * (end - start))
        )
        stage._stop, stage._on_item = self._stop, self._on_item
        return stage

    def cancel(self) -> None:
        """Stop the job, from any thread. It raises `Cancelled`."""
        self._stop.set()

    def raise_if_cancelled(self) -> None:
        if self._stop.is_set():
            raise Cancelled("Cancelled.")
