"""From rounds of timings to medians, intervals and a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from workbench.runtime.host import Timing
from workbench.runtime.rounds import by_sitting, log_ratios

CONFIDENCE = 0.95
# Two sessions of one file differ by about this much, which no number of rounds averages out.
SESSION_NOISE = 0.02

Interval = tuple[float, float]
Verdict = Literal["faster", "slower", "same"]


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
    interval, verdict = between(before.rounds_ms, after.rounds_ms)[1:] if before else (None, None)
    after_ms, after_interval = _beside(before, after)
    untimed = (None, None) if fused else (after_ms, after_interval)
    stock_ms, stock_interval = _beside(before, stock) if stock else untimed
    speedup = _median(before) / after_ms if before else None
    return Latency(
        before_ms=_median(before) if before else None,
        after_ms=after_ms,
        stock_ms=stock_ms,
        speedup=speedup,
        interval=interval,
        verdict=verdict,
        before_interval=_interval(_resampled(before)) if before else None,
        after_interval=after_interval,
        stock_interval=stock_interval,
        fused=fused,
        rounds=len(after.rounds_ms),
        method=method,
        before_cpu_nodes=before.cpu_nodes if before else None,
        after_cpu_nodes=after.cpu_nodes,
        rounds_ms=_rounds(before=before, after=after, stock=stock if fused else after),
    )


def between(before: Sequence[float], after: Sequence[float]) -> tuple[float, Interval, Verdict]:
    """The speed-up from two models' rounds, its interval, and the verdict."""
    if found := by_sitting(before, after):
        middle, reach = found[0], math.hypot(found[1], math.log(1 + SESSION_NOISE))
        low, high = math.exp(middle - reach), math.exp(middle + reach)
    else:
        low, high = _interval(np.exp(_bootstrap(log_ratios(before, after).tolist())))
        low, high = low / (1 + SESSION_NOISE), high * (1 + SESSION_NOISE)
    speedup = _speedup(before, after)
    low, high = min(low, speedup * 0.999), max(high, speedup * 1.001)  # the middle above is a mean
    return speedup, (low, high), "faster" if low > 1 else "slower" if high < 1 else "same"


def with_graph_times(latency: Latency, before: Timing | None, after: Timing | None) -> Latency:
    if before:
        latency = replace(
            latency, before_graph_ms=_median(before), before_graph_interval=_interval(_resampled(before))
        )
    if after:
        latency = replace(
            latency, after_graph_ms=_median(after), after_graph_interval=_interval(_resampled(after))
        )
    return replace(latency, rounds_ms=latency.rounds_ms | _rounds(before_graph=before, after_graph=after))


def _rounds(**timings: Timing | None) -> dict[str, tuple[float, ...]]:
    return {side: timing.rounds_ms for side, timing in timings.items() if timing}


def _speedup(before: Sequence[float], after: Sequence[float]) -> float:
    return float(np.median([first / second for first, second in zip(before, after, strict=False)]))


def _beside(before: Timing | None, timing: Timing) -> tuple[float, Interval]:
    """A time and its interval, at the machine's speed in the original's median round.

    Where that speed drifts, two plain medians can come from different spells.
    """
    low, high = _interval(_resampled(timing))
    ms = _median(before) / _speedup(before.rounds_ms, timing.rounds_ms) if before else _median(timing)
    return ms, (min(low, ms), max(high, ms))


def _median(timing: Timing) -> float:
    return float(np.median(timing.rounds_ms))


def _resampled(timing: Timing) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    return _bootstrap(timing.rounds_ms)


def _bootstrap(samples: Sequence[float]) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    """Bootstrap medians, from a fixed seed."""
    rounds = len(samples)
    draws = np.random.default_rng(0).integers(rounds, size=(4000, rounds))
    return np.asarray(np.median(np.array(samples)[draws], axis=1))


def _interval(estimates: np.ndarray[tuple[int], np.dtype[np.float64]]) -> Interval:
    low, high = np.quantile(estimates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
