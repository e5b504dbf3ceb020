"""From rounds of timings to medians, intervals and a verdict."""

from dataclasses import dataclass, field, replace

import numpy as np

from workbench.measure.stats import Interval, Verdict, median_interval, paired
from workbench.runtime.host import Timing


@dataclass(frozen=True)
class Latency:
    """Medians in milliseconds. What concerns the original is None where it would not run.

    The stock figures are None only where a search has timed nothing but the fused kernel.
    """

    before_ms: float | None
    after_ms: float
    stock_ms: float | None  # after, without the fused kernel; the same as after_ms where no kernel ran
    speedup: float | None  # before / after
    interval: Interval | None  # of the speed-up
    verdict: Verdict | None
    before_interval: Interval | None
    after_interval: Interval
    stock_interval: Interval | None
    fused: bool  # whether the fused kernel ran
    rounds: int
    method: str
    before_cpu_nodes: int | None  # nodes that fell back to the CPU
    after_cpu_nodes: int
    before_graph_ms: float | None = None  # replayed as a CUDA graph, where that is measured and allowed
    after_graph_ms: float | None = None
    before_graph_interval: Interval | None = None
    after_graph_interval: Interval | None = None
    # Each round's time for before, after, stock, before_graph and after_graph. It is not stored.
    rounds_ms: dict[str, tuple[float, ...]] = field(default_factory=dict, compare=False, repr=False)


def summarize(
    before: Timing | None, after: Timing, stock: Timing | None, method: str, fused: bool = False
) -> Latency:
    """`after` is the fused kernel's if a `stock` stands beside it, or if `fused` says so."""
    fused = fused or stock is not None
    gain = paired(before.rounds_ms, after.rounds_ms) if before else None
    after_ms, after_interval = _beside(before, after)
    untimed = (None, None) if fused else (after_ms, after_interval)
    stock_ms, stock_interval = _beside(before, stock) if stock else untimed
    return Latency(
        before_ms=_median(before) if before else None,
        after_ms=after_ms,
        stock_ms=stock_ms,
        speedup=_median(before) / after_ms if before else None,
        interval=gain.interval if gain else None,
        verdict=gain.verdict if gain else None,
        before_interval=median_interval(before.rounds_ms) if before else None,
        after_interval=after_interval,
        stock_interval=stock_interval,
        fused=fused,
        rounds=len(after.rounds_ms),
        method=method,
        before_cpu_nodes=before.cpu_nodes if before else None,
        after_cpu_nodes=after.cpu_nodes,
        rounds_ms=_rounds(before=before, after=after, stock=stock if fused else after),
    )


def with_graph_times(latency: Latency, before: Timing | None, after: Timing | None) -> Latency:
    if before:
        latency = replace(
            latency, before_graph_ms=_median(before), before_graph_interval=median_interval(before.rounds_ms)
        )
    if after:
        latency = replace(
            latency, after_graph_ms=_median(after), after_graph_interval=median_interval(after.rounds_ms)
        )
    return replace(latency, rounds_ms=latency.rounds_ms | _rounds(before_graph=before, after_graph=after))


def _rounds(**timings: Timing | None) -> dict[str, tuple[float, ...]]:
    return {side: timing.rounds_ms for side, timing in timings.items() if timing}


def _beside(before: Timing | None, timing: Timing) -> tuple[float, Interval]:
    """A time and its interval, at the machine's speed in the original's median round.

    Where that speed drifts, two plain medians can come from different moments.
    """
    low, high = median_interval(timing.rounds_ms)
    ms = _median(before) / paired(before.rounds_ms, timing.rounds_ms).speedup if before else _median(timing)
    return ms, (min(low, ms), max(high, ms))


def _median(timing: Timing) -> float:
    return float(np.median(timing.rounds_ms))
