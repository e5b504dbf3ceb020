"""Taking ONNX Runtime's profile of a few runs, and reading it. This runs in the worker."""

import bisect
import contextlib
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from workbench.graph import walk
from workbench.graph.reading import read_unchecked
from workbench.measure.origins import origins
from workbench.measure.probes import Run
from workbench.measure.profiles import Kernel, TraceSpan
from workbench.progress import Progress
from workbench.runtime import cupti, host, providers
from workbench.runtime.sessions import Target

WARM_UPS, MIN_RUNS, MAX_RUNS = 2, 5, 30
MOST_EVENTS = 100_000  # of one model, over all its runs; each takes about a kilobyte
_SUFFIX = "_kernel_time"
_CONTROL_FLOW = ("If", "Loop", "Scan")


@dataclass(frozen=True)
class ProfiledRuns:
    kernels: tuple[Kernel, ...]
    spans: tuple[TraceSpan, ...]  # of the median run
    runs: int
    device_bytes: int | None
    no_device_times: str | None  # why, on a GPU, the times are only the host's


@dataclass
class _NodeCall:
    """One execution of one node. Times are microseconds since the profile began."""

    name: str
    details: dict[str, Any]
    start: float
    end: float
    nested: float = 0.0  # spent in the nodes of its subgraphs
    work: list[TraceSpan] = field(default_factory=list)

    @property
    def on_cpu(self) -> bool:
        return bool(self.details["provider"] == providers.PROVIDERS["cpu"])


def plain_latency(progress: Progress, run: Run, seconds: float) -> float:
    """The median milliseconds of a run that nothing watches."""
    with host.as_run_error():
        clock = host.wall_clock(host.opened(run[0]), run[0], run[1].read())
        return statistics.median(_take_turns(progress, [clock], seconds, MAX_RUNS)[0][WARM_UPS:])


def profile(progress: Progress, runs: Sequence[Run], seconds: float) -> list[ProfiledRuns]:
    """The models take turns, so that a drift in the machine's speed hits them alike."""
    progress.report("Opening the profiler")
    sessions = [_open(target, number) for number, (target, _) in enumerate(runs)]
    nodes = max(
        sum(len(part.get_nodes()) for part in one.get_provider_graph_assignment_info()) for one in sessions
    )
    work: list[cupti.Work] = []
    refusal = None if runs[0][0].provider == "cpu" else "this provider reports no other"
    with host.as_run_error(), contextlib.ExitStack() as stack:
        clocks = [host.wall_clock(one, t, feed.read()) for one, (t, feed) in zip(sessions, runs, strict=True)]
        if runs[0][0].provider in ("cuda", "tensorrt"):
            try:
                work, refusal = stack.enter_context(cupti.recording()), None
            except cupti.CuptiUnavailable as error:
                refusal = str(error)
        _take_turns(progress, clocks, seconds, min(MAX_RUNS, max(MIN_RUNS, MOST_EVENTS // max(1, nodes))))
    refusal = refusal or ("CUPTI recorded no kernel" if runs[0][0].provider != "cpu" and not work else None)
    progress.report("Reading the profile", 1.0)
    return [_read(one, target, work, refusal) for one, (target, _) in zip(sessions, runs, strict=True)]


def _take_turns(
    progress: Progress, clocks: Sequence[Callable[[], float]], seconds: float, most: int
) -> list[list[float]]:
    times = [[clock() for _ in range(WARM_UPS)] for clock in clocks]
    began = time.perf_counter()
    for turn in range(most):
        spent = (time.perf_counter() - began) / seconds
        if (done := max(turn / most, min(turn / MIN_RUNS, spent))) >= 1:
            break
        progress.report("Profiling", done)
        for clock, own in zip(clocks, times, strict=True):
            own.append(clock())
    return times


def _optimized_path(target: Target) -> Path | None:
    """Where ONNX Runtime saves the graph that it runs. It cannot save what another provider has compiled."""
    return Path(f"{target.path}.optimized") if target.provider in ("cpu", "cuda") else None


def _open(target: Target, number: int) -> ort.InferenceSession:
    options = host.timing_options()
    options.enable_profiling, options.profile_file_prefix = True, f"{target.path}.profile{number}"
    if saved := _optimized_path(target):
        options.optimized_model_filepath = str(saved)
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, f"{saved.name}.data")
    session = target.open(options)
    Path(f"{target.path}.optimized.data").unlink(missing_ok=True)
    return session


def _read(
    session: ort.InferenceSession, target: Target, work: Sequence[cupti.Work], refusal: str | None
) -> ProfiledRuns:
    began = session.get_profiling_start_time_ns()
    events = json.loads(Path(session.end_profiling()).read_bytes().decode(errors="replace"), strict=False)
    calls = [
        _NodeCall(event["name"].removesuffix(_SUFFIX), event["args"], event["ts"], event["ts"] + event["dur"])
        for event in events
        if event["cat"] == "Node" and event["name"].endswith(_SUFFIX)
    ]
    whole_runs = [(e["ts"], e["ts"] + e["dur"]) for e in events if e["name"] == "model_run"]
    timed = whole_runs[WARM_UPS:] or whole_runs
    calls.sort(key=lambda call: (call.start, -call.end))
    starts = [call.start for call in calls]
    by_run = [
        calls[bisect.bisect_left(starts, start) : bisect.bisect_right(starts, end)] for start, end in timed
    ]
    _subtract_nested(calls)
    for one in work:
        launched = (one.launched - began) / 1e3
        place = bisect.bisect_right(starts, launched) - 1
        if place >= 0 and launched <= calls[place].end + 2:  # its start and length are both rounded down
            calls[place].work.append(
                TraceSpan(one.name, "", (one.start - began) / 1e3, (one.end - one.start) / 1e3, True)
            )
    saved, model = _optimized_path(target), read_unchecked(target.path)
    sources = {} if saved is None else origins(model, _named(read_unchecked(saved), calls))
    peaks = [int(call.details.get("mem_in_use_peak", 0)) for call in calls if not call.on_cpu]
    middle = sorted(range(len(timed)), key=lambda run: timed[run][1] - timed[run][0])[len(timed) // 2 :]
    return ProfiledRuns(
        kernels=_kernels(by_run, sources, has_device_times=refusal is None),
        spans=_spans(by_run[middle[0]], timed[middle[0]][0]) if middle else (),
        runs=len(timed),
        device_bytes=max(peaks, default=0) or None,
        no_device_times=refusal,
    )


def _named(optimized: ir.Model, calls: Sequence[_NodeCall]) -> ir.Model:
    """A function's body may have no names, and the profile makes some up. Nodes run in the saved order."""
    known = {node.name for node in walk.nodes(optimized.graph)}
    made_up = {call.name: call.details["op_name"] for call in calls if call.name not in known}
    unnamed = [node for node in optimized.graph if not node.name]
    if [node.op_type for node in unnamed] == list(made_up.values()):
        for node, name in zip(unnamed, made_up, strict=True):
            node.name = name
    return optimized


def _subtract_nested(calls: Sequence[_NodeCall]) -> None:
    owners: list[_NodeCall] = []
    for call in calls:
        while owners and call.start >= owners[-1].end:
            owners.pop()
        if owners:
            owners[-1].nested += call.end - call.start
        if call.details["op_name"] in _CONTROL_FLOW:
            owners.append(call)


def _kernels(
    by_run: Sequence[Sequence[_NodeCall]], sources: dict[str, str], has_device_times: bool
) -> tuple[Kernel, ...]:
    grouped: dict[str, list[list[_NodeCall]]] = defaultdict(lambda: [[] for _ in by_run])
    for run, calls in enumerate(by_run):
        for call in calls:
            grouped[call.name][run].append(call)

    def kernel(name: str, runs: list[list[_NodeCall]]) -> Kernel:
        sample = max(runs, key=len)
        on_host = [sum(max(0, c.end - c.start - c.nested) for c in run) / 1e3 for run in runs]
        on_device = [sum(w.microseconds for c in run for w in c.work) / 1e3 for run in runs]
        times = on_device if has_device_times and not sample[0].on_cpu else on_host
        return Kernel(
            name=name,
            op_type=sample[0].details["op_name"],
            node=sources.get(name, name),
            on_cpu=sample[0].on_cpu,
            calls=len(sample),
            ms=statistics.median(times),
            best_ms=min(times),
            host_ms=statistics.median(on_host),
            output_bytes=sum(int(call.details.get("output_size", 0)) for call in sample),
        )

    return tuple(kernel(name, runs) for name, runs in grouped.items())


def _spans(calls: Sequence[_NodeCall], origin: float) -> tuple[TraceSpan, ...]:
    spans = []
    for call in calls:
        spans.append(
            TraceSpan(call.details["op_name"], call.name, call.start - origin, call.end - call.start, False)
        )
        spans += [
            TraceSpan(w.label, call.name, round(w.start - origin, 3), w.microseconds, True) for w in call.work
        ]
    return tuple(spans)
