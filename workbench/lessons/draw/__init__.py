"""The lessons' pictures. The arithmetic that a lesson teaches stands in its cells, and not here."""

from workbench.lessons.draw.attention import multiprocessors, split_curve, weights
from workbench.lessons.draw.charts import bars, curves, latencies, similarities, speedups
from workbench.lessons.draw.memory import byte, gather, levels, peaks

__all__ = [
    "bars",
    "byte",
    "curves",
    "gather",
    "latencies",
    "levels",
    "multiprocessors",
    "peaks",
    "similarities",
    "speedups",
    "split_curve",
    "weights",
]
