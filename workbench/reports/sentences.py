"""Numbers and results in words, the same in the terminal and in the notebook."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from workbench import ops
from workbench.graph import walk
from workbench.measure.latency import Latency
from workbench.measure.results import Comparison
from workbench.model import Model
from workbench.passes.record import Decline, Rewrite, Step
from workbench.pipeline import graphs_of
from workbench.runtime.environment import Environment

Item = TypeVar("Item", bound=Rewrite | Decline)


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "–"
    value, unit = next(
        (milliseconds / scale, unit) for scale, unit in _UNITS if milliseconds >= scale or unit == "µs"
    )
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def signed_duration(milliseconds: float) -> str:
    return f"{'+' if milliseconds > 0 else '-'}{duration(abs(milliseconds))}" if milliseconds else "0"


_UNITS = ((1e3, "s"), (1.0, "ms"), (1e-3, "µs"))


def size(byte_count: int) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if byte_count >= scale:
            return f"{byte_count / scale:.1f} {unit}"
    return f"{byte_count} B"


def error(value: float | None) -> str:
    return "–" if value is None else f"{value:.1e}" if value else "0"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dims(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{label}={size}" for label, size in sizes.items()) or "fixed shapes"


def where(comparison: Comparison) -> str:
    """The provider, the device and the versions; and that the run is a recording, if it is."""
    environment = comparison.environment
    if comparison.stored and not comparison.recorded:
        return f"Stored from a run of {environment.date} on {environment}"
    return measured_on(environment, comparison.recorded)


def measured_on(environment: Environment, recorded: bool) -> str:
    return f"Recorded {environment.date} on {environment}" if recorded else f"Measured on {environment}"


def figure_title(subject: str, environment: Environment, recorded: bool = False) -> str:
    """It starts with the kind of device, so that a CPU's figure is never taken for a GPU's."""
    device = "CPU" if environment.provider == "cpu" else "GPU"
    return f"Recorded {device} run: {subject}" if recorded else f"{device}: {subject}"


def change(latency: Latency) -> str:
    if latency.speedup is None:
        return "no original to compare with"
    if latency.verdict == "same":
        return "no measurable change"
    return (
        f"{latency.speedup:.2f}× faster"
        if latency.verdict == "faster"
        else f"{1 / latency.speedup:.2f}× slower"
    )


def latency_sentence(latency: Latency) -> str:
    if latency.interval is None:
        return f"{duration(latency.after_ms)}, with {change(latency)}."
    low, high = latency.interval
    times = f"{duration(latency.before_ms)} to {duration(latency.after_ms)}"
    stock = (
        f" In stock ONNX Runtime: {duration(latency.stock_ms)}." if latency.fused and latency.stock_ms else ""
    )
    replayed = {"before": latency.before_graph_ms, "after": latency.after_graph_ms}
    graph = ", ".join(f"{duration(ms)} {side}" for side, ms in replayed.items() if ms)
    graph = graph and f" As a CUDA graph: {graph}."
    return f"{times}: {change(latency)} (speed-up between {low:.2f} and {high:.2f}).{stock}{graph}"


def method_sentence(comparison: Comparison, sizes: str = "") -> str:
    """`sizes` stands for the comparison's own, as in a sweep."""
    sentence = f"{where(comparison)}, at {sizes or dims(comparison.dims)}."
    if latency := comparison.latency:
        sentence += f" Median of {latency.rounds} interleaved rounds; {latency.method}."
        if comparison.provider != "cpu":
            before = "" if latency.before_cpu_nodes is None else f"{latency.before_cpu_nodes} before, "
            others = "CUDA or the CPU" if comparison.provider == "tensorrt" else "the CPU"
            sentence += f" Nodes that fell back to {others}: {before}{latency.after_cpu_nodes} after."
    return sentence


def step_sentence(step: Step) -> str:
    if not (step.rewritten or step.declined):
        return "nothing to rewrite"
    declined = f", {len(step.declined):,} declined" if step.declined else ""
    nodes = f"; {step.nodes_before:,} to {count(step.nodes_after, 'node')}" if step.rewritten else ""
    return f"{len(step.rewritten):,} rewritten{declined}{nodes}{'; lossy' * step.lossy}"


def grouped(items: Iterable[Item]) -> dict[str, list[Item]]:
    """Rewrites by their description, or declines by their reason; the most frequent first."""
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(_words(item), []).append(item)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def _words(item: Rewrite | Decline) -> str:
    return item.description if isinstance(item, Rewrite) else item.reason


def node_names(items: Sequence[Rewrite | Decline]) -> str:
    return items[0].node + (f" and {len(items) - 1:,} more" if items[1:] else "")


def as_flags(passes: Sequence[str]) -> str:
    """For `workbench optimize`."""
    return " ".join(f"--pass {shlex.quote(text)}" for text in passes)


def speed_advice(model: Model) -> str | None:
    """Which of its two speeds a saved file gives, and how to get the faster."""
    if not any(
        ops.has_kernel(node) for one in graphs_of(model).values() for node in walk.nodes(one.ir.graph)
    ):
        return None
    return (
        "Stock ONNX Runtime runs this file's fused calls as standard operators. For their kernels on CUDA, "
        'open it with workbench.session(path, provider="cuda"), or register the library that '
        "`workbench kernels --model FILE -o DIR` writes."
    )


def trial_labels(trials: Sequence[Comparison]) -> list[str]:
    """For each trial of a sweep, only the options in which the trials differ."""

    def settings(trial: Comparison) -> list[str]:
        return [setting for text in trial.passes for setting in text.partition(":")[2].split(",") if setting]

    shared = set.intersection(*(set(settings(trial)) for trial in trials))
    return [", ".join(s for s in settings(t) if s not in shared) or " ".join(t.passes) for t in trials]
