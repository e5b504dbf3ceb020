"""What a Dask worker does for its clients. However many threads it has, it measures for one at a time."""

import collections
import contextlib
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.jobs.trials import digests
from workbench.jobs.trials.cluster.link import POLL_SECONDS, WorkerReplaced
from workbench.jobs.trials.cluster.transfer import ContentId, ReceivedFiles
from workbench.jobs.trials.executor import CheckedTrial, Device, GroupResult
from workbench.jobs.trials.local import LocalExecutor
from workbench.progress import Progress

IDLE_SECONDS = 60  # then the process that runs models ends, and frees the device
Provider = tuple[str, tuple[tuple[str, str], ...]]  # its name and its options


@dataclass(frozen=True)
class WorkerInfo:
    identity: str  # a worker that restarts may keep its address, but not this
    device: Device
    resources: dict[str, float]  # what a trial is to ask for


class _WorkerState:
    def __init__(self) -> None:
        self.jobs: weakref.WeakValueDictionary[str, Progress] = weakref.WeakValueDictionary()
        self.cancelled: collections.deque[Progress] = collections.deque(maxlen=64)
        self._turn = threading.Lock()
        self._local: tuple[Provider, LocalExecutor] | None = None
        self._received: dict[str, ReceivedFiles] = {}
        self._idle_timer: threading.Timer | None = None

    @property
    def received(self) -> ReceivedFiles:
        """In the worker's own folder, which Dask removes with it."""
        folder = _dask_worker().local_directory
        return self._received.setdefault(folder, ReceivedFiles(Path(folder, "workbench")))

    @contextlib.contextmanager
    def turn(self, progress: Progress) -> Iterator[None]:
        while not self._turn.acquire(timeout=POLL_SECONDS):
            progress.raise_if_cancelled()
        try:
            yield
        finally:
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = threading.Timer(IDLE_SECONDS, self._close_idle)
            self._idle_timer.daemon = True
            self._idle_timer.start()
            self._turn.release()

    def executor(self, provider: Provider) -> LocalExecutor:
        if not (self._local and self._local[0] == provider):
            self._close_executor()
            self._local = provider, LocalExecutor(*provider)
        return self._local[1]

    def _close_idle(self) -> None:
        with self._turn:
            if self._idle_timer is threading.current_thread():  # or a turn has come between
                self._close_executor()
                for received in self._received.values():
                    received.close()

    def _close_executor(self) -> None:
        if self._local:
            self._local[1].close()
        self._local = None


_state = _WorkerState()


def code() -> str:
    return digests.of_code()


def describe(provider: Provider) -> WorkerInfo | WorkbenchError:
    """An error that is the user's to mend is returned: Dask would log it as a failure of the worker's."""
    worker, progress = _dask_worker(), Progress()
    try:
        with _state.turn(progress):
            device = _state.executor(provider).device(progress)
    except WorkbenchError as error:
        return error
    offered = {} if device.environment.provider == "cpu" else worker.state.total_resources
    gpu = {name: min(1.0, amount) for name, amount in offered.items() if name.upper() == "GPU" and amount}
    return WorkerInfo(worker.id, device, gpu)


def receive(identity: str, delivery: str, name: str, offset: int, chunk: bytes) -> None:
    _check(identity)
    _state.received.receive(delivery, name, offset, chunk)


def accept(identity: str, delivery: str, content_id: ContentId, checksums: Mapping[str, str]) -> None:
    _check(identity)
    with _state.turn(Progress()):
        _state.received.accept(delivery, content_id, checksums)


def measure(
    identity: str, job: str, provider: Provider, group: Sequence[Mapping[str, Any]]
) -> GroupResult | WorkbenchError | set[ContentId]:
    """`group` holds the fields of trials, with ids for what is large. Gives the ids that it lacks."""
    _check(identity)
    progress, received = _state.jobs.setdefault(job, Progress()), _state.received
    try:
        with _state.turn(progress):
            contents = {
                value for fields in group for value in fields.values() if isinstance(value, ContentId)
            }
            if lacking := {content_id for content_id in contents if not received.holds(content_id)}:
                return lacking
            return _state.executor(provider).measure(
                [_unpacked(fields, received) for fields in group], progress
            )
    except WorkbenchError as error:
        return error
    except RecursionError:
        pass  # Dask fails to send so deep a traceback, and its client then waits for ever
    return WorkbenchError("The model is nested too deeply for the Dask worker.")


def cancel(job: str) -> None:
    progress = _state.jobs.setdefault(job, Progress())
    progress.cancel()
    _state.cancelled.append(progress)  # kept a while, since its task may be about to start


def _unpacked(fields: Mapping[str, Any], received: ReceivedFiles) -> CheckedTrial:
    opened: dict[str, Any] = {
        key: received.open(v) if isinstance(v, ContentId) else v for key, v in fields.items()
    }
    return CheckedTrial(**opened)


def _check(identity: str) -> None:
    """Dask gives a dead worker's task to its successor, which the same trial might kill in turn."""
    if _dask_worker().id != identity:
        raise WorkerReplaced


def _dask_worker() -> Any:
    from distributed import get_worker

    return get_worker()
