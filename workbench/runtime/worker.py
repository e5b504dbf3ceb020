"""A process that runs models, so that a crash or a cancel never takes the caller down.

It is started with `subprocess`, since `multiprocessing` refuses children to daemons such as Dask's workers.
Calls and replies are pickles on its standard input and output, which only the two processes hold.
"""

import contextlib
import math
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec, Self, TypeVar

from workbench.errors import Crash, WorkbenchError
from workbench.progress import Progress

P = ParamSpec("P")
R = TypeVar("R")
EXIT_SECONDS = 10  # from its last reply to its end
TIMEOUT_VARIABLE, DEFAULT_TIMEOUT_SECONDS = "WORKBENCH_TIMEOUT", 600
START_SECONDS = 60  # on top, for a new process
RETRY_SECONDS = 60  # the least that is left of the limit soon after a hang
SILENCE_NOTICE_SECONDS = 20


class Worker:
    """Starts on the first call, and again after a crash. Its state lasts from call to call.

    Should the caller be killed, as a notebook's kernel is on a restart, it removes `scratch` and ends.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        self._scratch = scratch
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = contextlib.ExitStack()
        self._hung_at = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def call(
        self,
        function: Callable[Concatenate[Progress, P], R],
        progress: Progress,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """Run a module-level function there. Cancelling `progress` ends the process at once."""
        progress.raise_if_cancelled()
        limit = self._time_limit() + (0 if self._process else START_SECONDS)
        process = self._process or self._start()
        try:
            with contextlib.suppress(OSError):  # a broken pipe; the missing reply reports it
                _send(process.stdin, (function, args, kwargs))
            while (reply := self._next_reply(progress, limit))[0] in ("progress", "item"):
                progress.emit(reply[1]) if reply[0] == "item" else progress.report(*reply[1])
        except BaseException:
            self.stop()
            raise
        if reply[0] == "raised":
            raise reply[1]
        result: R = reply[1]
        return result

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process = None
        with contextlib.suppress(OSError):  # which is all that Windows says of a broken pipe
            self._cleanup.close()

    def _start(self) -> subprocess.Popen[bytes]:
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()", self._scratch or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is the caller's to handle
        )
        self._process = self._cleanup.enter_context(process)
        self._replies = _read_in_background(process.stdout)
        return process

    def _time_limit(self) -> float:
        """A job tries other ways after a failure, and each would wait out the same hang."""
        limit = _timeout()
        is_retry = time.monotonic() - self._hung_at < limit
        return min(limit, max(limit / 10, RETRY_SECONDS)) if is_retry else limit

    def _next_reply(self, progress: Progress, limit: float) -> tuple[str, Any]:
        began, notice = time.monotonic(), SILENCE_NOTICE_SECONDS
        while (silence := time.monotonic() - began) < limit:
            progress.raise_if_cancelled()
            if silence >= notice:
                progress.remark(f"no word from ONNX Runtime for {silence:.0f} s")
                notice += 1
            with contextlib.suppress(queue.Empty):
                reply: tuple[str, Any] | None = self._replies.get(timeout=0.05)
                if reply is None:
                    raise Crash(self._cause_of_death())
                return reply
        self._hung_at = time.monotonic()
        raise Crash(
            f"ONNX Runtime seems to hang, and was stopped after {limit:g} s without an answer. If it only "
            f"needs longer, set {TIMEOUT_VARIABLE} to more seconds, or to 0 for no limit."
        )

    def _cause_of_death(self) -> str:
        assert self._process is not None
        try:
            code = self._process.wait(timeout=EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return (
                "The process that runs the model sent an answer that cannot be read. After an upgrade, "
                "restart Python."
            )
        how = f"ended with status {code}" if code >= 0 else f"died of {signal.Signals(-code).name}"
        if code == -9:
            how += ", as happens when memory runs out"
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"The process that runs the model {how}. {last_line[:300]}".strip()


def _timeout() -> float:
    given = os.environ.get(TIMEOUT_VARIABLE) or DEFAULT_TIMEOUT_SECONDS
    with contextlib.suppress(ValueError):
        if float(given) >= 0:
            return float(given) or math.inf
    raise WorkbenchError(f"{TIMEOUT_VARIABLE} must be a number of seconds, or 0 for no limit, not {given!r}.")


def serve() -> None:
    with contextlib.suppress(OSError):  # short of memory, Linux is to end this process and not the notebook
        Path("/proc/self/oom_score_adj").write_text("1000")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever libraries print must not end up among the replies
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a DLL waits for a read of descriptor 0

    def orphaned() -> None:
        if scratch := sys.argv[1]:
            shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

    def answer(reply: tuple[str, Any]) -> None:
        with contextlib.suppress(BrokenPipeError):  # the calls end too, and that is handled
            _send(replies, reply)

    calls = _read_in_background(requests, at_end=orphaned)  # also in mid-run
    progress = Progress(lambda *where: answer(("progress", where)))
    progress = progress.receiving(lambda item: answer(("item", item)))
    while call := calls.get():
        function, args, kwargs = call
        try:
            reply: tuple[str, Any] = ("returned", function(progress, *args, **kwargs))
        except WorkbenchError as error:
            reply = ("raised", error)
        except MemoryError as error:
            reply = ("raised", Crash(f"Out of memory. {error}"))
        except Exception:
            reply = ("raised", RuntimeError(f"In the worker process:\n{traceback.format_exc()}"))
        answer(reply)
        del call, args, kwargs, reply


def _send(pipe: IO[bytes] | None, message: object) -> None:
    assert pipe is not None
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _read_in_background(
    pipe: IO[bytes] | None, at_end: Callable[[], object] = lambda: None
) -> "queue.Queue[Any]":
    """The messages as they come, and then None."""
    assert pipe is not None
    messages: queue.Queue[Any] = queue.Queue()

    def read() -> None:
        try:
            with contextlib.suppress(EOFError, pickle.UnpicklingError, ValueError):
                while True:
                    messages.put(pickle.load(pipe))
            at_end()
        finally:
            messages.put(None)

    threading.Thread(target=read, daemon=True).start()
    return messages
