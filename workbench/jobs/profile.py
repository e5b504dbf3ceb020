"""Profile one model, or two side by side."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import psutil

from workbench.errors import RunError, check_amount
from workbench.jobs.diff import Diff
from workbench.jobs.parts import on_each_graph
from workbench.jobs.runner import Runner
from workbench.measure import profiler
from workbench.measure.inputs import InputMaker, InputSet
from workbench.measure.probes import Run
from workbench.measure.profiles import ModelProfile, Profile
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model, ModelSource, load
from workbench.progress import Progress
from workbench.runtime import host, providers

MEMORY_POLL_SECONDS = 0.002


def profile(
    before: ModelSource,
    after: ModelSource | None = None,
    *,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    seconds: float = 1.0,
    progress: Progress | None = None,
) -> Profile:
    """The time of each node and the peak memory, with the fused kernel where it applies.

    `seconds` is the time to spend on profiled runs. The other arguments are `compare`'s.
    Of a whole model every graph is profiled, and the result's `other_graphs` has all but the main one.
    """
    check_amount("time to spend", seconds, may_be_zero=False)
    return on_each_graph(
        _profile_graph,
        [load(source) for source in (before, after) if source is not None],
        provider=provider,
        dims=dims,
        inputs=inputs,
        provider_options=provider_options,
        seconds=seconds,
        progress=progress or Progress(),
    )


def _profile_graph(
    *models: Model,
    provider: str,
    dims: Mapping[str, int] | None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None,
    seconds: float,
    progress: Progress,
) -> Profile:
    maker = InputMaker(models[0])
    chosen = maker.sets(models[-1], dims or {}, inputs)[0]
    with Runner(provider, provider_options, progress) as runner:
        try:
            runs, alone = _each_alone(runner, models, chosen, seconds, progress.part(0, 0.5))
        except RunError as error:
            if inputs is not None:
                raise
            chosen = maker.sets(models[-1], dims or {}, None, cautious=True)[0]
            try:
                runs, alone = _each_alone(runner, models, chosen, seconds, progress.part(0.5, 0.5))
            except RunError:
                raise error from None
            runner.note("The usual inputs fail, so short ones with floats in (0, 1) were used.")
        readings = runner.worker.call(profiler.profile, progress.part(0.5, 1), runs, seconds)
    on_gpu = runner.provider != "cpu"
    sides = [
        ModelProfile(one.kernels, one.runs, wall_ms, host_bytes, one.device_bytes, on_gpu, one.spans)
        for one, (wall_ms, host_bytes) in zip(readings, alone, strict=True)
    ]
    progress.report("Done", 1.0)
    return Profile(
        model=models[0].name,
        passes=models[-1].passes_since(models[0]),
        dims=chosen.dims,
        environment=runner.environment,
        method=_method(on_gpu, readings[0].no_device_times),
        before=sides[0],
        after=sides[1] if sides[1:] else None,
        notes=tuple(runner.notes),
        listed_under=Diff(models[0], models[-1]).rewritten_as_one(),
    )


def _each_alone(
    runner: Runner, models: Sequence[Model], inputs: InputSet, seconds: float, progress: Progress
) -> tuple[list[Run], list[tuple[float, int]]]:
    """Each model's wall time and peak memory, in a process of its own and without the profiler's records."""
    runs: list[Run] = []
    for model in models:
        target = runner.stage(model, progress.part(0, 0)).best
        runs.append(
            (
                replace(target, provider_options=_without_graph(target.provider_options)),
                runner.feed(inputs, model),
            )
        )
    found = []
    for position, run in enumerate(runs):
        stage = progress.part(position / len(runs), (position + 1) / len(runs))
        stage.report("Measuring memory")
        if position:
            runner.worker.stop()
        with _peak_growth(runner.worker.call(_ready, stage, run)) as growth:
            try:
                wall_ms = runner.worker.call(profiler.plain_latency, stage, run, seconds / 4)
            except RunError as error:
                which = ("The first model", "The second model")[position] if models[1:] else models[0].name
                raise RunError(f"{which} cannot be profiled. {error}") from error
        found.append((wall_ms, max(growth)))
    runner.worker.call(host.close, progress.part(1, 1), [target.path for target, _ in runs])
    return runs, found


def _without_graph(options: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """A replayed CUDA graph runs no node by itself."""
    return tuple(option for option in options if option[0] != "enable_cuda_graph")


def _ready(progress: Progress, run: Run) -> int:
    """Do in the worker all that is not the model's cost, and give its process id."""
    providers.resolve(run[0].provider)
    run[1].read()
    return os.getpid()


@contextlib.contextmanager
def _peak_growth(pid: int) -> Iterator[list[int]]:
    """Watched from outside, since a session that is loading holds the worker's interpreter."""
    process, ended, growth = psutil.Process(pid), threading.Event(), [0]
    start = process.memory_info().rss

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            while True:
                is_last = ended.wait(MEMORY_POLL_SECONDS)
                growth[0] = max(growth[0], process.memory_info().rss - start)
                if is_last:
                    return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield growth
    finally:
        ended.set()
        watcher.join()


def _method(on_gpu: bool, no_device_times: str | None) -> str:
    if not on_gpu:
        return "wall time of each node"
    if no_device_times:
        return f"the host's time in each node, which on a GPU may be only the launch ({no_device_times})"
    return "time of each node's kernels on the device, from CUPTI; wall time for nodes on the CPU"
