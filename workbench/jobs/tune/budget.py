"""Keeping a time budget: work that would not fit is not begun, and work that runs over is stopped."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal

from workbench.errors import Cancelled
from workbench.progress import Progress

Kind = Literal["rewrite", "check", "task", "entry", "rerun"]
"""The last two are a recipe's share of a timing beyond its timing: the first time, and again."""


class OutOfTime(Exception):
    pass


class Budget:
    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self._clock, self._began = seconds, clock, clock()
        self.refusals = 0  # how often work was refused or stopped
        self.uncounted = 0.0
        self.kept = 0.0  # for the stages that are still to come
        self.costs: dict[Kind, float] = defaultdict(float)  # what one more of each is expected to take

    @property
    def spent(self) -> float:
        return self._clock() - self._began - self.uncounted

    @property
    def left(self) -> float:
        return self.seconds - self.kept - self.spent

    def refusal(self) -> OutOfTime:
        self.refusals += 1
        return OutOfTime()

    @contextlib.contextmanager
    def keeping(self, seconds: float) -> Iterator[None]:
        """The work inside leaves this much for later."""
        self.kept += seconds
        try:
            yield
        finally:
            self.kept -= seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The work inside does not count."""
        began = self._clock()
        try:
            yield
        finally:
            self.uncounted += self._clock() - began

    @contextlib.contextmanager
    def spending(self, kind: Kind, count: int = 1, besides: float = 0.0) -> Iterator[None]:
        if count * self.costs[kind] + besides >= self.left:
            raise self.refusal()
        before = self.spent
        yield
        each = max(0.0, self.spent - before - besides) / count
        # One quick result, as from a cache, says little about the next.
        self.costs[kind] = max(each, (each + self.costs[kind]) / 2)

    @contextlib.contextmanager
    def enforced(self, progress: Progress, activity: str) -> Iterator[Progress]:
        """A progress that is cancelled with the user's, and once the time is up."""
        inner = Progress(lambda *_: progress.report(activity, min(1.0, self.spent / self.seconds)))
        over = threading.Event()

        def watch() -> None:
            with contextlib.suppress(Cancelled):
                while not over.wait(0.02) and self.spent < self.seconds:
                    progress.raise_if_cancelled()
            inner.cancel()

        inner.report(activity)
        threading.Thread(target=watch, name="workbench-budget", daemon=True).start()
        try:
            yield inner
        except Cancelled:
            progress.raise_if_cancelled()
            raise self.refusal() from None
        finally:
            over.set()
