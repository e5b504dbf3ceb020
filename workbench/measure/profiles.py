"""Where a model's time goes: by operator and by node, before beside after."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.display import PlottedResult
from workbench.errors import WorkbenchError
from workbench.files import PathLike, output_path, write_text
from workbench.measure.results import FORMAT_VERSION, check_version, from_fields, plain
from workbench.runtime.environment import Environment

COPIES = ("MemcpyFromHost", "MemcpyToHost")
SLOWER_BY = 1.5  # a node's time is far less steady than a model's
NOTABLE_SHARE = 0.03  # of the original's time


@dataclass(frozen=True)
class Kernel:
    """One node as ONNX Runtime runs it. Times are medians over the runs, of the sum over its calls in one."""

    name: str  # ONNX Runtime's own, for a node that it has fused or added
    op_type: str
    node: str  # the model's node that it stands for
    on_cpu: bool
    calls: int
    ms: float  # on the device, where that is known; otherwise `host_ms`
    best_ms: float  # the least, and not the median
    host_ms: float
    output_bytes: int


@dataclass(frozen=True)
class TraceSpan:
    """A stretch of one run, in microseconds from its start."""

    label: str
    kernel: str
    start: float
    microseconds: float
    on_device: bool


@dataclass(frozen=True)
class ModelProfile:
    kernels: tuple[Kernel, ...]
    runs: int
    wall_ms: float  # of a whole run, with the profiler off
    host_bytes: int  # the peak growth of the process, from loading and running the model
    device_bytes: int | None  # the peak of ONNX Runtime's allocator on the GPU
    on_gpu: bool
    spans: tuple[TraceSpan, ...] = field(default=(), compare=False, repr=False)  # not stored

    @property
    def total_ms(self) -> float:
        return sum(kernel.ms for kernel in self.kernels)

    @property
    def by_operator(self) -> dict[str, float]:
        """Milliseconds by the type of what ran, the longest first."""
        return self.sums("op_type")

    @property
    def by_node(self) -> dict[str, float]:
        """Milliseconds by the model's own node names, the longest first."""
        return self.sums("node")

    @property
    def fallbacks(self) -> list[Kernel]:
        """The nodes that ran on the CPU although a GPU was asked for."""
        return [kernel for kernel in self.kernels if kernel.on_cpu and self.on_gpu]

    @property
    def copies(self) -> list[Kernel]:
        """The copies between host and device that ONNX Runtime has put into the graph."""
        return [kernel for kernel in self.kernels if kernel.op_type in COPIES]

    def sums(self, key: str, time: str = "ms") -> dict[str, float]:
        """One of the kernels' times, summed by one of their fields."""
        sums: dict[str, float] = {}
        for kernel in self.kernels:
            sums[getattr(kernel, key)] = sums.get(getattr(kernel, key), 0.0) + getattr(kernel, time)
        return dict(sorted(sums.items(), key=lambda item: -item[1]))


@dataclass(frozen=True)
class Slowdown:
    node: str  # of the second model
    before_ms: float | None  # None for a node that is new
    after_ms: float


@dataclass(frozen=True, repr=False)
class Profile(PlottedResult):
    """The result of `profile`: the time of each node and the peak memory, for one model or two."""

    model: str
    passes: tuple[str, ...]
    dims: dict[str, int]
    environment: Environment
    method: str  # what the times are
    before: ModelProfile
    after: ModelProfile | None  # None for one model alone
    notes: tuple[str, ...] = ()
    recorded: bool = False  # shipped with a notebook, rather than measured here
    # For a node that a rewrite removed or added, the original's node under which its time is listed.
    listed_under: dict[str, str] = field(default_factory=dict)
    other_graphs: dict[str, "Profile"] = field(default_factory=dict)  # of a whole model, by file name

    @property
    def provider(self) -> str:
        return self.environment.provider

    @property
    def sides(self) -> dict[str, ModelProfile]:
        return {"before": self.before, "after": self.after} if self.after else {"before": self.before}

    @property
    def by_rewrite(self) -> list[dict[str, float]]:
        """Each side's milliseconds by node, with a node and what it was rewritten to under one name."""
        sums: list[dict[str, float]] = [{} for _ in self.sides]
        for times, side in zip(sums, self.sides.values(), strict=True):
            for node, ms in side.by_node.items():
                name = self.listed_under.get(node, node)
                times[name] = times.get(name, 0.0) + ms
        return sums

    @property
    def slowdowns(self) -> list[Slowdown]:
        """The nodes that cost clearly more than they did, the worst first.

        Their best times decide, which a busy machine disturbs least. A new node counts only where the new
        ones together take longer than those that are gone.
        """
        if self.after is None:
            return []
        was, now = (side.sums("node", "best_ms") for side in (self.before, self.after))
        notable = NOTABLE_SHARE * sum(was.values())
        added, gone = (
            sum(ms for node, ms in a.items() if node not in b) for a, b in ((now, was), (was, now))
        )
        found = [
            Slowdown(node, was.get(node), ms)
            for node, ms in now.items()
            if ms - was.get(node, 0) > notable
            and (ms > SLOWER_BY * was[node] if node in was else added > gone + notable)
        ]
        return sorted(found, key=lambda one: (one.before_ms or 0) - one.after_ms)

    def chrome_trace(self) -> dict[str, Any]:
        """The median run of each model, for Perfetto or chrome://tracing."""
        if not any(side.spans for side in self.sides.values()):
            raise WorkbenchError("A stored profile holds no trace. Profile the model again.")
        events: list[dict[str, Any]] = []
        runs = [(name if self.after else self.model, side) for name, side in self.sides.items()]
        for graph, other in self.other_graphs.items():
            runs += [
                (f"{graph}, {name}" if self.after else graph, side) for name, side in other.sides.items()
            ]
        for process, (title, side) in enumerate(runs, 1):
            nodes = {kernel.name: kernel.node for kernel in side.kernels}
            events.append({"ph": "M", "pid": process, "name": "process_name", "args": {"name": title}})
            for on_device in Counter(span.on_device for span in side.spans):
                lane = {"name": "device" if on_device else "host"}
                events.append(
                    {"ph": "M", "pid": process, "tid": 1 + on_device, "name": "thread_name", "args": lane}
                )
            events += [
                {
                    "ph": "X",
                    "pid": process,
                    "tid": 1 + span.on_device,
                    "name": span.label,
                    "ts": span.start,
                    "dur": span.microseconds,
                    "args": {"node": nodes.get(span.kernel), "as run": span.kernel},
                }
                for span in side.spans
            ]
        return {"traceEvents": events, "otherData": {"measured on": str(self.environment)}}

    def save_trace(self, path: PathLike) -> Path:
        write_text(target := trace_path(path), json.dumps(self.chrome_trace()))
        return target

    def to_dict(self) -> dict[str, Any]:
        fields = plain(dataclasses.asdict(self))
        for name, side in self.sides.items():
            del fields[name]["spans"]
            fields[name] |= {
                "total_ms": side.total_ms,
                "by_operator": side.by_operator,
                "fallbacks": [kernel.name for kernel in side.fallbacks],
                "copies": [kernel.name for kernel in side.copies],
            }
        fields["other_graphs"] = {name: one.to_dict() for name, one in self.other_graphs.items()}
        slowdowns = [dataclasses.asdict(one) for one in self.slowdowns]
        return {"version": FORMAT_VERSION, "provider": self.provider, **fields, "slowdowns": slowdowns}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Profile":
        check_version(stored.get("version"))
        parts = {
            name: from_fields(
                ModelProfile, {**side, "kernels": [from_fields(Kernel, one) for one in side["kernels"]]}
            )
            for name in ("before", "after")
            if (side := stored[name])
        }
        parts["other_graphs"] = {
            name: cls.from_dict(one) for name, one in stored.get("other_graphs", {}).items()
        }
        profile: Profile = from_fields(
            cls, {**stored, **parts, "environment": from_fields(Environment, stored["environment"])}
        )
        return profile


def trace_path(path: PathLike) -> Path:
    """In `--trace before.onnx after.onnx`, the name is a model's."""
    if (target := output_path(path)).suffix.lower() != ".json":
        raise WorkbenchError(f"A trace is a .json file, not {path}.")
    return target
