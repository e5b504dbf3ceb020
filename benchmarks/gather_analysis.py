"""How long `gather-rewrite` takes over 16 million indices.

    python -m benchmarks.gather_analysis

The whole pass includes copying the indices out of the loaded file. Times are the best of three.
"""

import platform
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.gather_patterns import build
from workbench.graph.arrays import Array
from workbench.passes.gather_rewrite.lattice import analyse
from workbench.reports import sentences
from workbench.reports.tables import Table

SIDE = 4096


def index_tensors() -> Iterator[tuple[str, Array]]:
    order = np.arange(SIDE * SIDE)
    yield "in order", order
    yield "in order, counted from the end", order - order.size
    yield "transpose", order.reshape(SIDE, SIDE).T.ravel()
    yield "upsample by 2", order[: order.size // 4].reshape(SIDE // 2, -1).repeat(2, 0).repeat(2, 1)
    yield "roll", np.roll(order, 5)
    flawed = order.reshape(SIDE, SIDE).T.copy()
    flawed[-1, -1] = 0
    yield "transpose with a wrong last index", flawed
    yield "random", np.random.default_rng(0).integers(order.size, size=order.size)


def timed(job: Callable[[], object]) -> str:
    return sentences.duration(1e3 * min(timeit.repeat(job, timer=time.process_time, repeat=3, number=1)))


def main() -> None:
    rows = []
    for name, indices in index_tensors():
        whole_pass = partial(build((SIDE * SIDE,), 0, [indices]).apply, "gather-rewrite")
        outcome = "rewritten" if whole_pass().steps[0].rewritten else "declined"
        rows.append([name, outcome, timed(partial(analyse, indices, SIDE * SIDE)), timed(whole_pass)])
    print(Table(["indices", "outcome", "analysis", "whole pass"], rows).to_markdown())
    print(
        f"\n{SIDE * SIDE:,} int64 indices; CPU time on one {platform.machine()} core; NumPy {np.__version__}."
    )


if __name__ == "__main__":
    main()
