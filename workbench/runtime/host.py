"""What the worker process does with models. It keeps their sessions open from call to call."""

import contextlib
import functools
import importlib.util
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from workbench.errors import RunError
from workbench.progress import Progress
from workbench.runtime import environment, providers, replay, tensors
from workbench.runtime.binding import Binding
from workbench.runtime.rounds import FEWEST_GROUPS, ROUNDS_PER_GROUP, is_plain, is_settled
from workbench.runtime.sessions import Target, device_id
from workbench.runtime.stored import Stored
from workbench.runtime.tensors import Feed

MIN_ROUNDS, USUAL_ROUNDS, MOST_ROUNDS, RUNS_PER_ROUND = 7, 60, 240, 5
SHORT_RUN_MS = 5  # longer runs are steady enough to go once a round
LONG_RUN_MS = 50  # longer runs hardly notice what the last model left in the caches
_opening_seconds: dict[Target, float] = {}
_sessions: dict[Target, ort.InferenceSession] = {}


@dataclass(frozen=True)
class Timing:
    """One target's median in each round, and where its nodes ran."""

    rounds_ms: tuple[float, ...]
    nodes: int
    cpu_nodes: int  # those that the provider left to another: the CPU's or, behind TensorRT, CUDA


def start(progress: Progress, provider: str, device: int) -> tuple[environment.Environment, str | None]:
    """Choose the provider. Returns where runs will happen and, if "auto" found no GPU, why not."""
    providers.prepare_worker(providers.short_name(provider))
    chosen = providers.resolve(provider)
    found_no_gpu = chosen == "cpu" and providers.short_name(provider) == "auto"
    return environment.describe(chosen, device), providers.why_only_cpu() if found_no_gpu else None


def close(progress: Progress, paths: Collection[Path]) -> None:
    for target in [target for target in _sessions if target.path in paths]:
        del _sessions[target]


def capture_refusal(progress: Progress, target: Target) -> str | None:
    """Why ONNX Runtime will not replay the model as a CUDA graph, if it will not."""
    if refusal := replay.version_refusal():
        return refusal
    try:
        opened(target.with_graph())
    except RunError as error:
        return replay.refusal_in(error)
    return None


def timing_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # Idle threads would spin on, and slow down the session whose turn it is.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def opened(target: Target) -> ort.InferenceSession:
    if target not in _sessions:
        on_our_stream = target
        if has_events(target.provider):
            from workbench.runtime import cuda

            stream = cuda.stream(device_id(target.provider_options))
            on_our_stream = target.with_options(user_compute_stream=str(stream))
        began = time.perf_counter()
        _sessions[target] = on_our_stream.open(timing_options())
        _opening_seconds[target] = time.perf_counter() - began
    return _sessions[target]


def has_events(provider: str) -> bool:
    return provider == "cuda" and all(map(importlib.util.find_spec, ("cuda", "cuda.bindings")))


def time_in_turns(
    progress: Progress, runs: Sequence[tuple[Target, Stored]], seconds: float, events: bool
) -> list[Timing]:
    """Time the targets in turn, so that a drift in the machine's speed hits all alike.

    On the CPU two sessions of one file can differ steadily by 10%, with where their memory lies. So where
    time allows they are opened anew for each group of rounds. With `events`, each target is captured as a
    CUDA graph and timed on the device.
    """
    with as_run_error():
        clocks = [_clock(target, feed.read(), events) for target, feed in runs]
        progress.report("Warming up")
        slowest = max(min(clock() for _ in range(3)) for clock in clocks)
        opening = sum(_opening_seconds[target] for target in {target for target, _ in runs})
        group = opening + 2 * ROUNDS_PER_GROUP * len(runs) * slowest / 1e3
        may_reopen = runs[0][0].provider == "cpu" and group * FEWEST_GROUPS <= seconds
        rounds: list[list[float]] = [[] for _ in clocks]
        began = time.perf_counter()
        for turn in range(MOST_ROUNDS):
            spent = (time.perf_counter() - began) / seconds
            if (done := max(turn / MOST_ROUNDS, min(turn / MIN_ROUNDS, spent))) >= 1:
                break
            progress.report("Timing", done)
            if turn and turn % ROUNDS_PER_GROUP == 0:
                if turn >= USUAL_ROUNDS and all(is_settled(rounds[0], other) for other in rounds[1:]):
                    break
                if may_reopen and not all(is_plain(rounds[0], other) for other in rounds[1:]):
                    clocks.clear()
                    clocks = _reopened(runs, first=turn // ROUNDS_PER_GROUP)
            # Going first costs about 1%. Long runs keep their order, so that each follows another model's.
            for position in range(len(runs))[:: -1 if turn % 2 and slowest < LONG_RUN_MS else 1]:
                rounds[position].append(_round(clocks[position], slowest))
    timings = [Timing(tuple(times), *_placement(t)) for times, (t, _) in zip(rounds, runs, strict=True)]
    for target, _ in runs:
        if target.replays_graph:  # its graph holds the addresses of buffers that are about to go
            _sessions.pop(target, None)
    return timings


def _round(clock: Callable[[], float], slowest_ms: float) -> float:
    """The first run after another model's finds cold caches and sleeping threads, and must not count."""
    if slowest_ms < SHORT_RUN_MS:
        return sorted(clock() for _ in range(RUNS_PER_ROUND))[RUNS_PER_ROUND // 2]
    if slowest_ms < LONG_RUN_MS:
        clock()
    return clock()


def _reopened(runs: Sequence[tuple[Target, Stored]], first: int) -> list[Callable[[], float]]:
    """New sessions. They are opened in another order each time, and so swap the memory that they get."""
    targets = [target for target, _ in runs]
    for target in targets:
        _sessions.pop(target, None)
    for offset in range(len(targets)):
        opened(targets[(first + offset) % len(targets)])
    clocks = [_clock(target, feed.read(), False) for target, feed in runs]
    for clock in clocks * 2:  # the second run settles the memory plan
        clock()
    return clocks


def _clock(target: Target, feed: Feed, events: bool) -> Callable[[], float]:
    """A function that runs the target once and gives the milliseconds."""
    session = opened(target)
    if not events:
        return wall_clock(session, target, feed)
    from workbench.runtime import cuda

    binding = Binding(session, target, feed)
    graph = cuda.CudaGraph(session, binding.io, binding.device_id)
    return functools.partial(cuda.timer(binding.device_id).milliseconds, graph)


def wall_clock(session: ort.InferenceSession, target: Target, feed: Feed) -> Callable[[], float]:
    if (target.provider == "cpu" and not target.in_place) or not all(
        map(tensors.is_plain_tensor, feed.values())
    ):
        return lambda: wall_ms(lambda: tensors.run(session, feed))
    binding = Binding(session, target, feed)

    def clock() -> float:
        if not target.replays_graph:  # which needs its buffers to stay
            binding.release_outputs()  # their sizes may depend on random numbers
        return wall_ms(binding.run)

    return clock


def wall_ms(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1e3


def _placement(target: Target) -> tuple[int, int]:
    parts = [
        (part.ep_name, len(part.get_nodes())) for part in opened(target).get_provider_graph_assignment_info()
    ]
    elsewhere = sum(count for name, count in parts if name != providers.FULL_NAMES[target.provider])
    return sum(count for _, count in parts), elsewhere


@contextlib.contextmanager
def as_run_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # what a run through a binding raises
        raise RunError(f"It fails to run: {providers.runtime_message(error)}.") from error
