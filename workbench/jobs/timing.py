"""Timing a candidate beside the original, by the best method that both allow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.errors import RunError
from workbench.graph import walk
from workbench.jobs.runner import Runner, Staged
from workbench.measure.inputs import InputSet
from workbench.measure.latency import Latency, summarize, with_graph_times
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime import host, tensors
from workbench.runtime.host import Timing
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored

SINGLE_LAYER_NODES = 24  # up to here a model is taken for part of a larger one, whose launches would overlap


@dataclass(frozen=True)
class TimingModes:
    """What is timed on CUDA. A search can do with less than a report."""

    graphs: bool = True  # a whole model as a CUDA graph too
    stock: bool = True  # stock ONNX Runtime beside the fused kernel
    kernel: bool = True  # the fused kernel, where it applies

    def of(self, staged: Staged) -> Staged:
        return staged if self.kernel else replace(staged, fused=None)

    def targets(self, staged: Staged) -> list[Target]:
        """The way to run it that counts as "after", and then stock ONNX Runtime if that is timed too."""
        return [staged.best, staged.stock] if staged.fused and self.stock else [staged.best]


def measure_latency(
    runner: Runner, before: Model, after: Model, inputs: InputSet, seconds: float, progress: Progress
) -> tuple[Latency | None, list[str]]:
    return measure_latencies(runner, before, [after], inputs, seconds, TimingModes(), progress)[0]


def measure_latencies(
    runner: Runner,
    before: Model,
    afters: Sequence[Model],
    inputs: InputSet,
    seconds: float,
    modes: TimingModes,
    progress: Progress,
) -> list[tuple[Latency | None, list[str]]]:
    """All take turns with the original. Each gets its latency and notes, or None and the reason."""
    if not seconds:
        return [(None, []) for _ in afters]
    sides = [(modes.of(runner.stage(one, progress)), runner.feed(inputs, one)) for one in (before, *afters)]
    (original, original_feed), *candidates = sides
    original_nodes, *nodes = (sum(1 for _ in walk.nodes(model.ir.graph)) for model in (before, *afters))
    is_layer = min(original_nodes, max(nodes)) <= SINGLE_LAYER_NODES
    events = is_layer and host.has_events(runner.provider) and not any(one.replay_hazard for one, _ in sides)
    events &= all(map(tensors.is_plain_tensor, inputs.arrays.values()))
    alone = [(target, feed) for one, feed in candidates for target in modes.targets(one)]
    both = [(original.best, original_feed), *alone]
    tf32 = dict(original.stock.provider_options).get("use_tf32") != "0"
    refusal = None
    for runs, by_events in [*[(both, True)] * events, (both, False), (alone, False)]:
        try:
            timings = iter(runner.worker.call(host.time_in_turns, progress, runs, seconds, by_events))
        except RunError as error:
            refusal = error
            if by_events:
                runner.worker.stop()  # a capture that failed may have left its sessions in any state
            continue
        first, method = next(timings) if runs is both else None, _method(runner.provider, by_events, tf32)
        latencies = [
            summarize(
                first,
                next(timings),
                next(timings) if one.fused and modes.stock else None,
                method,
                bool(one.fused),
            )
            for one, _ in candidates
        ]
        notes = [] if first else [f"The original has no latency here. {refusal}"]
        if not (modes.graphs and runner.provider == "cuda" and not is_layer):
            return [(latency, [*notes]) for latency in latencies]
        replays = _replays(runner, sides if first else candidates, seconds / 4, progress.part(1, 1))
        baseline = replays.pop(0) if first else None
        return [
            _with_graphs(latency, baseline, replay, notes)
            for latency, replay in zip(latencies, replays, strict=True)
        ]
    return [(None, [str(refusal)]) for _ in afters]


def _replays(
    runner: Runner, sides: Sequence[tuple[Staged, Stored]], seconds: float, progress: Progress
) -> list[Timing | str]:
    """The time of each with ONNX Runtime's CUDA graph, or why there is none."""
    try:
        refusals = [runner.capture_refusal(staged, progress) for staged, _ in sides]
        runs = [
            (one.best.with_graph(), feed) for (one, feed), no in zip(sides, refusals, strict=True) if not no
        ]
        timings = iter(runner.worker.call(host.time_in_turns, progress, runs, seconds, False) if runs else ())
    except RunError as error:
        runner.worker.stop()
        return [f"capturing one failed. {error}" for _ in sides]
    return [refusal or next(timings) for refusal in refusals]


def _with_graphs(
    latency: Latency, before: Timing | str | None, after: Timing | str, notes: Sequence[str]
) -> tuple[Latency, list[str]]:
    sides = {"before": before, "after": after}
    refusals = [
        f"No CUDA graph {side}: {no.rstrip('.')}." for side, no in sides.items() if isinstance(no, str)
    ]
    timings = (None if isinstance(timing, str) else timing for timing in sides.values())
    return with_graph_times(latency, *timings), [*notes, *refusals]


def _method(provider: str, events: bool, tf32: bool) -> str:
    if provider == "cpu":
        return "wall time"
    clock = (
        "a CUDA graph timed by events, L2 cache evicted"
        if events
        else "wall time, inputs bound on the device"
    )
    return f"{clock}; TF32 on for timing, off for accuracy" if provider == "cuda" and tf32 else clock
