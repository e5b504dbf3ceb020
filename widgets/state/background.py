"""Work off the kernel's thread, where only the newest request counts."""

import atexit
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from workbench.errors import WorkbenchError
from workbench.progress import Progress

T = TypeVar("T")
_alive: dict[threading.Thread, Progress] = {}


class Background:
    """The threads of one widget. They change its state only while they hold `lock`."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._idle = threading.Condition(self.lock)
        self._jobs = 0
        self._newest: dict[str, Progress] = {}

    def start(
        self,
        name: str,
        work: Callable[[Progress], T],
        done: Callable[[T], object],
        failed: Callable[[Exception], object],
        heard: Callable[[str, float], object] = lambda activity, fraction: None,
    ) -> Future[T]:
        """Start `work`, and cancel the earlier job of that name, of which nothing more is heard.

        The future completes after `done` or `failed` has been called.
        """
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def if_newest(callback: Callable[..., object], *arguments: object) -> None:
            with self.lock:
                if self._newest.get(name) is progress:
                    callback(*arguments)

        def job() -> None:
            try:
                result = work(progress)
                with self.lock:
                    progress.raise_if_cancelled()
                    done(result)
                future.set_result(result)
            except Exception as error:
                if not isinstance(error, WorkbenchError):
                    logging.getLogger("workbench").exception("The widget's %s job failed", name)
                try:
                    if_newest(failed, error)
                finally:
                    future.set_exception(error)
            finally:
                del _alive[thread]
                with self._idle:
                    self._jobs -= 1
                    self._idle.notify_all()

        progress = Progress(lambda activity, fraction: if_newest(heard, activity, fraction))
        thread = threading.Thread(target=job, name=f"workbench-{name}", daemon=True)
        with self.lock:
            self.cancel(name)
            self._newest[name] = _alive[thread] = progress
            self._jobs += 1
            thread.start()
        return future

    def cancel(self, name: str, quietly: bool = False) -> None:
        """Tell this job to stop. Once it has, its `failed` hears `Cancelled`, unless `quietly`."""
        with self.lock:
            if progress := (self._newest.pop if quietly else self._newest.get)(name, None):
                progress.cancel()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def wait(self, timeout: float | None = None) -> None:
        with self._idle:
            if not self._idle.wait_for(lambda: not self._jobs, timeout):
                raise TimeoutError(f"The workbench is still busy after {timeout} s.")


def sentence(error: Exception) -> str:
    """What to tell the user about a failed job."""
    if isinstance(error, WorkbenchError):
        return str(error)
    return f"That failed unexpectedly, with {type(error).__name__}: {error}"


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is cut off inside native code aborts the interpreter."""
    for thread, progress in list(_alive.items()):
        progress.cancel()
        thread.join(10)
