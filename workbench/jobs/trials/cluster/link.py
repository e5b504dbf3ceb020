"""Calling a function on one chosen Dask worker, and noticing when that worker is gone."""

import asyncio
import contextlib
import logging
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.progress import Progress

R = TypeVar("R")
CONNECT_SECONDS, ANSWER_SECONDS, POLL_SECONDS = 5, 20, 0.2


class WorkerLost(Exception):
    """The worker died, or left."""


class WorkerReplaced(WorkerLost):
    """Another process answers at its address."""


class SchedulerLost(WorkbenchError):
    """No trial can go on."""


class _Call:
    """Unpickling it makes the call.

    So a task is `pickle.loads` and some bytes: the scheduler needs nothing of this package, a worker that
    lacks it can still say so, and no bytecode ties the machines to one version of Python.
    """

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._parts = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._parts


class Link:
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise WorkbenchError(
                "A scheduler needs Dask. In the project's folder, run: pip install '.[cluster]'"
            ) from error
        self.address = address
        try:
            with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop already
                thread.submit(asyncio.run, _check_reachable(address)).result()
            self._client: Any = distributed.Client(  # type: ignore[no-untyped-call]
                address, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=False
            )
        except Exception as error:  # of sockets, of TLS, and of reading the address and the configuration
            raise WorkbenchError(
                f"Cannot reach the Dask scheduler at {address}: {_cause(error, address)}"
            ) from error
        self._asking = threading.Lock()
        self._workers, self._asked_at = frozenset[str](), -POLL_SECONDS

    def close(self) -> None:
        """Quietly: a client that is still looking for a lost scheduler would log a long traceback."""
        log, silence = logging.getLogger("distributed.client"), lambda _: False
        log.addFilter(silence)
        try:
            with contextlib.suppress(OSError):
                self._client.close(timeout=CONNECT_SECONDS)
        finally:
            log.removeFilter(silence)

    def workers(self) -> frozenset[str]:
        """Their addresses, as of a moment ago."""
        with self._asking:
            if time.monotonic() - self._asked_at >= POLL_SECONDS:
                self._check_connection()
                try:
                    self._workers = frozenset(self._client.nthreads(callback_timeout=ANSWER_SECONDS))
                except (OSError, CancelledError) as error:
                    raise self._lost() from error
                self._asked_at = time.monotonic()
            return self._workers

    def call(
        self,
        worker: str,
        progress: Progress,
        function: Callable[..., R],
        *arguments: object,
        resources: Mapping[str, float] | None = None,
    ) -> R:
        """Run it as a task. Dask would wait for ever for a chosen worker to come back."""
        from distributed import KilledWorker

        progress.raise_if_cancelled()
        self._check_connection()
        task = self._client.submit(
            pickle.loads,
            pickle.dumps(_Call(function, *arguments)),
            key=f"workbench-{function.__name__}-{secrets.token_hex(16)}",
            workers=[worker],
            resources=resources or None,
        )
        ended = threading.Event()
        task.add_done_callback(lambda _: ended.set())
        try:
            while True:
                if ended.wait(POLL_SECONDS):
                    with contextlib.suppress(TimeoutError):  # it may die with the result
                        result: R = task.result(timeout=CONNECT_SECONDS)
                        return result
                progress.raise_if_cancelled()
                if worker not in self.workers():
                    raise WorkerLost
        except (KilledWorker, CancelledError) as error:
            self._check_connection()
            raise WorkerLost from error
        finally:
            task.release()

    def interrupt(self, workers: Collection[str], function: Callable[..., None], *arguments: object) -> None:
        """Run something brief at once, beside their tasks, on those that can still be reached."""
        if workers and self._client.status == "running":
            with contextlib.suppress(OSError, CancelledError):
                call = pickle.dumps(_Call(function, *arguments))
                self._client.run(
                    pickle.loads,
                    call,
                    workers=[*workers],
                    on_error="ignore",
                    callback_timeout=CONNECT_SECONDS,
                )

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise self._lost()

    def _lost(self) -> SchedulerLost:
        return SchedulerLost(f"The connection to the Dask scheduler at {self.address} is lost.")


async def _check_reachable(address: str) -> None:
    """A client waits for ever on a port that accepts and says nothing, and a failed one holds up the exit."""
    from distributed import Security
    from distributed.comm.core import connect

    security = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
    async with asyncio.timeout(CONNECT_SECONDS * 1.1):  # after Dask's own, whose error says more
        channel = await connect(address, timeout=CONNECT_SECONDS, **security)  # type: ignore[no-untyped-call]
        await channel.close()


def _cause(error: BaseException, address: str) -> str:
    if isinstance(error, TypeError) and "ssl_context" in str(error):
        return "Dask's configuration names no certificates. Set distributed.comm.tls.ca-file and client.cert."
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ValueError) and not isinstance(error, OSError):
        return f"{str(error).rstrip('.')}. An address looks like tcp://HOST:8786."
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there."
    if isinstance(
        error, TimeoutError | asyncio.CancelledError | ConnectionResetError
    ) or "Stream is closed" in str(error):
        scheme = (
            "and does it accept this certificate" if address.startswith("tls:") else "or does it want tls://"
        )
        return f"it does not answer. Is a scheduler running there, {scheme}?"
    return f"{str(error).rstrip('.') or type(error).__name__}."
