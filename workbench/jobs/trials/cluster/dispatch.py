"""Handing groups to workers, one each at a time, so that every group ends exactly once."""

import collections
import contextlib
import secrets
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.jobs.trials.cluster import remote
from workbench.jobs.trials.cluster.link import POLL_SECONDS, Link, SchedulerLost, WorkerLost, WorkerReplaced
from workbench.jobs.trials.cluster.pool import WorkerPool
from workbench.jobs.trials.cluster.remote import Provider, WorkerInfo
from workbench.jobs.trials.cluster.transfer import ContentId, OutgoingFiles
from workbench.jobs.trials.executor import CheckedTrial, Device, GroupResult, Inputs, TimingGroup
from workbench.measure.tolerance import default_tolerance
from workbench.model import Model
from workbench.passes import BUILT_IN
from workbench.passes.base import Pass
from workbench.progress import Progress

MOST_ATTEMPTS = 2  # a worker may die of something else once; a trial that two died of is to blame
MOST_WORKERS = 1024


class Cluster:
    def __init__(self, address: str, provider: Provider) -> None:
        self._provider = provider
        with contextlib.ExitStack() as stack:
            self._link = stack.enter_context(contextlib.closing(Link(address)))
            self._outgoing = stack.enter_context(contextlib.closing(OutgoingFiles()))
            self._threads = stack.enter_context(ThreadPoolExecutor(MOST_WORKERS, "workbench-cluster"))
            self._pool = stack.enter_context(
                contextlib.closing(WorkerPool(self._link, self._threads, provider))
            )
            self._cleanup = stack.pop_all()
        self._runs: list[_Run] = []

    def close(self) -> None:
        for run in self._runs:
            run.stop()
        self._cleanup.close()

    @property
    def width(self) -> int:
        return max(1, len(self._pool.members()))

    @property
    def notes(self) -> Sequence[str]:
        return (
            f"This ran on a worker of the Dask scheduler at {self._link.address}.",
            *self._pool.left_out(),
        )

    def device(self, progress: Progress) -> Device:
        return self._pool.device(progress)

    likely_device = device

    def run(
        self, groups: Sequence[TimingGroup], progress: Progress
    ) -> Generator[tuple[int, GroupResult | WorkbenchError], None, None]:
        device, run = self.device(progress), _Run(self._link, self._outgoing, self._provider)
        self._runs.append(run)
        waiting, deaths = collections.deque(range(len(groups))), collections.Counter[int]()
        ended: list[tuple[int, GroupResult | WorkbenchError]] = []
        try:
            self._pool.update()
            while True:
                for address, member in self._pool.members().items():
                    if waiting and address not in run.busy:
                        work = self._threads.submit(run.measure, address, member, groups[waiting[0]])
                        run.busy[address] = waiting.popleft(), work
                yield from ended  # only now, so that no worker waits for the caller
                if not (waiting or run.busy):
                    return
                done = len(groups) - len(waiting) - len(run.busy)
                progress.report(run.activity(done, len(groups)), done / len(groups))
                if waiting:
                    self._pool.update()
                ended = []
                for address, position, work in run.finished():
                    try:
                        ended.append((position, work.result()))
                    except WorkerLost as loss:
                        self._pool.forget(address)
                        deaths[position] += not isinstance(loss, WorkerReplaced)
                        if deaths[position] < MOST_ATTEMPTS:
                            waiting.appendleft(position)
                        else:
                            ended.append((position, _given_up(groups[position], device)))
        finally:
            run.stop()
            self._runs.remove(run)


class _Run:
    """The groups of one call that are under way, each watched by a thread."""

    def __init__(self, link: Link, outgoing: OutgoingFiles, provider: Provider) -> None:
        self._link, self._outgoing, self._provider = link, outgoing, provider
        self._job, self._progress = secrets.token_hex(16), Progress()
        self._sending: dict[str, str] = {}
        self.busy: dict[str, tuple[int, Future[GroupResult | WorkbenchError]]] = {}

    def stop(self) -> None:
        self._progress.cancel()
        self._link.interrupt(self.busy, remote.cancel, self._job)
        self.busy = {}

    def activity(self, done: int, total: int) -> str:
        if not self.busy:
            return "Waiting for a worker"
        where = next(iter(self.busy)) if len(self.busy) == 1 else f"{len(self.busy)} workers"
        words = next(iter(self._sending.copy().values()), f"Measuring on {where}")
        return f"{done} of {total} done: " * (total > 1) + words

    def finished(self) -> list[tuple[str, int, Future[GroupResult | WorkbenchError]]]:
        """Waits a moment for one."""
        wait([work for _, work in self.busy.values()] or [Future()], POLL_SECONDS, FIRST_COMPLETED)
        addresses = [address for address, (_, work) in self.busy.items() if work.done()]
        return [(address, *self.busy.pop(address)) for address in addresses]

    def measure(self, address: str, member: WorkerInfo, group: TimingGroup) -> GroupResult | WorkbenchError:
        try:
            arguments = member.identity, self._job, self._provider, [*map(self._packed, group)]
            while isinstance(
                reply := self._link.call(
                    address, self._progress, remote.measure, *arguments, resources=member.resources
                ),
                set,
            ):
                for content_id in reply:
                    self._send(address, member, content_id)
        except SchedulerLost:
            raise
        except WorkbenchError as error:
            return error
        if isinstance(reply, WorkbenchError):
            return reply
        # The worker has the content, but not the names and the steps that it has here.
        named = (
            replace(found, model=trial.before.name, fingerprint=trial.before.fingerprint, passes=trial.passes)
            for trial, found in zip(group, reply.comparisons, strict=True)
        )
        return replace(reply, comparisons=tuple(named))

    def _packed(self, trial: CheckedTrial) -> dict[str, Any]:
        before, after = trial.before, trial.after
        if isinstance(after, tuple) and not _travels(before, after):
            after = before.apply(*after)
        if isinstance(after, Model):
            recipe = _recipe_between(before, after)
            sent = after if recipe is None or not _travels(before, recipe) else recipe
            trial = replace(trial, after=sent, usual=default_tolerance(before, after))
        return {
            key: self._outgoing.content_id(value) if isinstance(value, Model | Inputs) else value
            for key, value in vars(trial).items()
        }

    def _send(self, address: str, member: WorkerInfo, content_id: ContentId) -> None:
        files, delivery, sent = self._outgoing.files(content_id), f"delivery-{secrets.token_hex(16)}", 0
        try:
            for name, offset, chunk in files.chunks():
                self._sending[address] = f"Sending {content_id.name} to {address} ({sent / files.size:.0%})"
                self._link.call(
                    address, self._progress, remote.receive, member.identity, delivery, name, offset, chunk
                )
                sent += len(chunk)
            checksums = {path.name: checksum for path, checksum in files.checksums.items()}
            self._link.call(
                address, self._progress, remote.accept, member.identity, delivery, content_id, checksums
            )
        finally:
            self._sending.pop(address, None)


def _recipe_between(before: Model, after: Model) -> tuple[Pass, ...] | None:
    ancestor: Model | None = after
    while ancestor and ancestor is not before:
        ancestor = ancestor.parent
    return tuple(step.applied for step in after.steps[len(before.steps) :]) if ancestor else None


def _travels(before: Model, passes: Sequence[Pass]) -> bool:
    """A worker has no pass of the user's own, nor the earlier snapshots whose nodes `skip` may name."""
    return all(type(one) in BUILT_IN and not (one.skip and before.parent) for one in passes)


def _given_up(group: TimingGroup, device: Device) -> GroupResult:
    reason = (
        f"{MOST_ATTEMPTS} Dask workers died while they ran this trial, so it was given up. See their logs."
    )
    return GroupResult(tuple(trial.unmeasured(device.environment, reason) for trial in group), is_sound=False)
