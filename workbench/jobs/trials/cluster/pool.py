"""Which of a cluster's workers measure: those that have this very package, and one kind of device."""

import collections
import importlib.metadata
import time
from concurrent.futures import Executor, Future

from workbench.errors import WorkbenchError
from workbench.jobs.trials import digests
from workbench.jobs.trials.cluster import remote
from workbench.jobs.trials.cluster.link import Link, SchedulerLost, WorkerLost
from workbench.jobs.trials.cluster.remote import Provider, WorkerInfo
from workbench.jobs.trials.executor import Device
from workbench.progress import Progress

PACKAGE = "onnx-workbench"
FIRST_WORKER_SECONDS = 10
LATE_ANSWER_SECONDS = 20  # for a slow GPU, once a quicker worker has answered
RETURN_SECONDS = 60  # for a worker to restart or join, once none is left


class WorkerPool:
    def __init__(self, link: Link, threads: Executor, provider: Provider) -> None:
        self._link, self._threads, self._provider = link, threads, provider
        self._asking = Progress()
        self._answers: dict[str, Future[WorkerInfo | str]] = {}  # or why the worker cannot serve
        self._device: Device | None = None
        self._empty_since: float | None = None

    def close(self) -> None:
        self._asking.cancel()

    def device(self, progress: Progress) -> Device:
        """Chosen once: a GPU before a CPU, and then the kind that most workers have."""
        began, answered_at = time.monotonic(), None
        while not self._device:
            progress.report("Starting the workers")
            self._ask_new_workers()
            now, devices = time.monotonic(), [member.device for member in self._able().values()]
            answered_at = answered_at or (now if devices else None)
            if devices and answered_at and (self._all_answered() or now > answered_at + LATE_ANSWER_SECONDS):
                counts = collections.Counter(device.identity for device in devices)
                self._device = min(
                    devices,
                    key=lambda one: (one.environment.provider == "cpu", -counts[one.identity], one.identity),
                )
            elif self._all_answered() and (self._answers or now > began + FIRST_WORKER_SECONDS):
                raise WorkbenchError(self._why_nobody())
            else:
                time.sleep(0.01)
        return self._device

    def members(self) -> dict[str, WorkerInfo]:
        """By address: those that have answered, and have the chosen device."""
        chosen = self._device and self._device.identity
        return {address: one for address, one in self._able().items() if one.device.identity == chosen}

    def update(self) -> None:
        """Take in workers that have joined or restarted. Raises once there has long been none."""
        self._ask_new_workers()
        if self.members():
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
        elif self._all_answered() and time.monotonic() > self._empty_since + RETURN_SECONDS:
            said = (
                f"The Dask scheduler at {self._link.address} has had no usable worker for {RETURN_SECONDS} s."
            )
            raise WorkbenchError(" ".join((said, *self.left_out())))

    def forget(self, address: str) -> None:
        self._answers.pop(address, None)

    def left_out(self) -> list[str]:
        """A sentence for each reason."""
        members, by_reason = self.members(), collections.defaultdict(list)
        for address, answer in self._answered().items():
            if address not in members:
                by_reason[answer if isinstance(answer, str) else self._difference(answer.device)].append(
                    address
                )
        return [
            f"The worker {first}{f' and {len(others)} more' if others else ''} cannot be used: {reason}"
            for reason, (first, *others) in by_reason.items()
        ]

    def _difference(self, device: Device) -> str:
        assert self._device
        theirs, ours = device.environment, self._device.environment
        if str(theirs) != str(ours):
            return f"it has {theirs}, and one job never mixes different devices."
        return f"it has the versions {theirs.versions}, and the others {ours.versions}."

    def _why_nobody(self) -> str:
        address = self._link.address
        return " ".join(self.left_out()) or (
            f"The Dask scheduler at {address} has no workers. Start one with: dask worker {address}"
        )

    def _all_answered(self) -> bool:
        return all(answer.done() for answer in self._answers.values())

    def _answered(self) -> dict[str, WorkerInfo | str]:
        return {address: answer.result() for address, answer in self._answers.items() if answer.done()}

    def _able(self) -> dict[str, WorkerInfo]:
        return {address: one for address, one in self._answered().items() if isinstance(one, WorkerInfo)}

    def _ask_new_workers(self) -> None:
        self._answers = {
            address: self._answers.get(address) or self._threads.submit(self._ask, address)
            for address in sorted(self._link.workers())
        }

    def _ask(self, address: str) -> WorkerInfo | str:
        ours = importlib.metadata.version(PACKAGE)
        try:
            if (
                theirs := self._link.call(address, self._asking, importlib.metadata.version, PACKAGE)
            ) != ours:
                return f"it has ONNX Workbench {theirs}, and this is {ours}. Install the same on both."
            if self._link.call(address, self._asking, remote.code) != digests.of_code():
                return f"its ONNX Workbench {theirs} has other code than this one. Install the same on both."
            answer = self._link.call(address, self._asking, remote.describe, self._provider)
        except importlib.metadata.PackageNotFoundError:
            return f"it lacks ONNX Workbench. Install version {ours} in its Python environment."
        except (ImportError, AttributeError) as error:
            return f"its ONNX Workbench is broken, or is not this one ({error}). Install the same on both."
        except (WorkerLost, SchedulerLost):
            return "it died as it started ONNX Runtime."
        return answer if isinstance(answer, WorkerInfo) else str(answer)
