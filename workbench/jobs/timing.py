"""Timing a candidate beside the original, by the best method that both allow."""

from workbench.errors import RunError
from workbench.graph import walk
from workbench.jobs.bench import Bench, Staged
from workbench.measure.inputs import InputSet
from workbench.measure.latency import Latency, summarize, with_graph_times
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime import host, tensors
from workbench.runtime.stored import Stored

SINGLE_LAYER_NODES = 24  # up to here a model is taken for part of a larger one, whose launches would overlap


def measure_latency(
    bench: Bench, before: Model, after: Model, inputs: InputSet, seconds: float, progress: Progress
) -> tuple[Latency | None, list[str]]:
    if not seconds:
        return None, []
    original, candidate = bench.stage(before, progress), bench.stage(after, progress)
    fewest_nodes = min(sum(1 for _ in walk.nodes(model.ir.graph)) for model in (before, after))
    is_layer = fewest_nodes <= SINGLE_LAYER_NODES
    events = (
        is_layer
        and host.has_events(bench.provider)
        and not (original.replay_hazard or candidate.replay_hazard)
    )
    events &= all(map(tensors.is_plain_tensor, inputs.arrays.values()))
    feed = bench.feed(inputs, after)
    alone = [(candidate.best, feed), *([(candidate.stock, feed)] if candidate.fused else [])]
    both = [(original.best, bench.feed(inputs, before)), *alone]
    tf32 = dict(candidate.stock.provider_options).get("use_tf32") != "0"
    refusal = None
    for runs, by_events in [*[(both, True)] * events, (both, False), (alone, False)]:
        try:
            timings = bench.worker.call(host.time_in_turns, progress, runs, seconds, by_events)
        except RunError as error:
            refusal = error
            if by_events:
                bench.worker.stop()  # a capture that failed may have left its sessions in any state
            continue
        first = timings.pop(0) if runs is both else None
        stock = timings[1] if candidate.fused else None
        notes = [] if first else [f"The original has no latency here. {refusal}"]
        latency = summarize(first, timings[0], stock, _method(bench.provider, by_events, tf32))
        if bench.provider == "cuda" and not is_layer:
            sides = {"before": (original, both[0][1])} if first else {}
            sides["after"] = candidate, feed
            latency = _with_graphs(bench, latency, sides, notes, seconds / 4, progress.part(1, 1))
        return latency, notes
    return None, [f"The second model has no latency. {refusal}"]


def _with_graphs(
    bench: Bench,
    latency: Latency,
    sides: dict[str, tuple[Staged, Stored]],
    notes: list[str],
    seconds: float,
    progress: Progress,
) -> Latency:
    """Add the times with ONNX Runtime's CUDA graph, or to `notes` why there is none."""
    runs = {}
    try:
        for side, (staged, feed) in sides.items():
            if refusal := bench.capture_refusal(staged, progress):
                notes.append(f"No CUDA graph {side}: {refusal.rstrip('.')}.")
            else:
                runs[side] = staged.best.with_graph(), feed
        timings = (
            bench.worker.call(host.time_in_turns, progress, [*runs.values()], seconds, False) if runs else []
        )
    except RunError as error:
        bench.worker.stop()
        notes.append(f"Capturing a CUDA graph failed. {error}")
        return latency
    by_side = dict(zip(runs, timings, strict=True))
    return with_graph_times(latency, by_side.get("before"), by_side.get("after"))


def _method(provider: str, events: bool, tf32: bool) -> str:
    if provider == "cpu":
        return "wall time"
    clock = (
        "a CUDA graph timed by events, L2 cache evicted"
        if events
        else "wall time, inputs bound on the device"
    )
    return f"{clock}; TF32 on for timing, off for accuracy" if provider == "cuda" and tf32 else clock
