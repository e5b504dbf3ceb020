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
from workbench.jobs.trials.cluster.parcels import Label, Shelf
from workbench.jobs.trials.machine import Machine
from workbench.jobs.trials.orders import Device, Order, Outcome
from workbench.progress import Progress

IDLE_SECONDS = 60  # then the process that runs models ends, and frees the device
Provider = tuple[str, tuple[tuple[str, str], ...]]  # its name and its options


@dataclass(frozen=True)
class Introduction:
    identity: str  # a worker that restarts may keep its address, but not this
    device: Device
    resources: dict[str, float]  # what a trial is to ask for


class _Station:
    def __init__(self) -> None:
        self.jobs: weakref.WeakValueDictionary[str, Progress] = weakref.WeakValueDictionary()
        self.cancelled: collections.deque[Progress] = collections.deque(maxlen=64)
        self._turn = threading.Lock()
        self._machine: tuple[Provider, Machine] | None = None
        self._shelves: dict[str, Shelf] = {}
        self._rest: threading.Timer | None = None

    @property
    def shelf(self) -> Shelf:
        """In the worker's own folder, which Dask removes with it."""
        folder = _dask_worker().local_directory
        return self._shelves.setdefault(folder, Shelf(Path(folder, "workbench")))

    @contextlib.contextmanager
    def turn(self, progress: Progress) -> Iterator[None]:
        while not self._turn.acquire(timeout=POLL_SECONDS):
            progress.raise_if_cancelled()
        try:
            yield
        finally:
            if self._rest:
                self._rest.cancel()
            self._rest = threading.Timer(IDLE_SECONDS, self._cool)
            self._rest.daemon = True
            self._rest.start()
            self._turn.release()

    def machine(self, provider: Provider) -> Machine:
        if not (self._machine and self._machine[0] == provider):
            self._close_machine()
            self._machine = provider, Machine(*provider)
        return self._machine[1]

    def _cool(self) -> None:
        with self._turn:
            if self._rest is threading.current_thread():  # or a turn has come between
                self._close_machine()
                for shelf in self._shelves.values():
                    shelf.close()

    def _close_machine(self) -> None:
        if self._machine:
            self._machine[1].close()
        self._machine = None


_station = _Station()


def code() -> str:
    return digests.of_code()


def introduce(provider: Provider) -> Introduction | WorkbenchError:
    """An error that is the user's to mend is returned: Dask would log it as a failure of the worker's."""
    worker, progress = _dask_worker(), Progress()
    try:
        with _station.turn(progress):
            device = _station.machine(provider).device(progress)
    except WorkbenchError as error:
        return error
    offered = {} if device.environment.provider == "cpu" else worker.state.total_resources
    gpu = {name: min(1.0, amount) for name, amount in offered.items() if name.upper() == "GPU" and amount}
    return Introduction(worker.id, device, gpu)


def receive(identity: str, delivery: str, name: str, offset: int, chunk: bytes) -> None:
    _check(identity)
    _station.shelf.receive(delivery, name, offset, chunk)


def accept(identity: str, delivery: str, label: Label, checksums: Mapping[str, str]) -> None:
    _check(identity)
    with _station.turn(Progress()):
        _station.shelf.accept(delivery, label, checksums)


def measure(
    identity: str, job: str, provider: Provider, heat: Sequence[Mapping[str, Any]]
) -> Outcome | WorkbenchError | set[Label]:
    """`heat` holds the fields of orders, with labels for what is large. Gives the labels that it lacks."""
    _check(identity)
    progress, shelf = _station.jobs.setdefault(job, Progress()), _station.shelf
    try:
        with _station.turn(progress):
            labels = {value for fields in heat for value in fields.values() if isinstance(value, Label)}
            if lacking := {label for label in labels if not shelf.holds(label)}:
                return lacking
            return _station.machine(provider).measure([_unpacked(fields, shelf) for fields in heat], progress)
    except WorkbenchError as error:
        return error
    except RecursionError:
        pass  # Dask fails to send so deep a traceback, and its client then waits for ever
    return WorkbenchError("The model is nested too deeply for the Dask worker.")


def cancel(job: str) -> None:
    progress = _station.jobs.setdefault(job, Progress())
    progress.cancel()
    _station.cancelled.append(progress)  # kept a while, since its task may be about to start


def _unpacked(fields: Mapping[str, Any], shelf: Shelf) -> Order:
    opened: dict[str, Any] = {key: shelf.open(v) if isinstance(v, Label) else v for key, v in fields.items()}
    return Order(**opened)


def _check(identity: str) -> None:
    """Dask gives a dead worker's task to its successor, which a deadly trial would kill in turn."""
    if _dask_worker().id != identity:
        raise WorkerReplaced


def _dask_worker() -> Any:
    from distributed import get_worker

    return get_worker()
