"""Whether each pass is linear in the graph: its CPU time at one size, and at ten times that.

python -m benchmarks.scaling [--nodes 5000] [--jobs N] [--only WORD]
"""

import argparse
import gc
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import workbench as wb
from benchmarks.scaling_graphs import BLOCKS, build
from workbench.reports.tables import Table

LIMIT = 20
FILES = "load and save"


def measure(block, work, nodes, wide):
    """The seconds, and the count of rewrites."""
    proto = build(BLOCKS[block], nodes, wide)
    if work == FILES:
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            wb.load(proto).save(Path(folder, "model.onnx"), external_data=True)
            return time.process_time() - began, None
    model = wb.load(proto)
    gc.collect()
    began = time.process_time()
    steps = model.apply(work).steps
    return time.process_time() - began, sum(len(step.rewritten) for step in steps)


def row(case):
    block, work, nodes, wide = case
    measure(block, work, 100, wide)  # imports and caches
    (small, _), (large, rewrites) = (measure(block, work, size, wide) for size in (nodes, 10 * nodes))
    cells = [work, block, "wide" if wide else "deep", f"{rewrites:,}" if work != FILES else ""]
    cells += [f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"]
    print(*cells, sep="\t", file=sys.stderr, flush=True)
    return cells, large / small < LIMIT and rewrites != 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once")
    parser.add_argument("--only", default="", help="the cases whose pass or graph has this in its name")
    arguments = parser.parse_args()
    cases = [
        (name, work, arguments.nodes, wide)
        for name, block in BLOCKS.items()
        for work in (*block.passes, *[FILES] * (name in ("decoder", "branches")))
        for wide in (False, True)
        if arguments.only in f"{name} {work} {'wide' if wide else 'deep'}"
    ]
    with multiprocessing.Pool(arguments.jobs, maxtasksperchild=1) as pool:
        rows = sorted(pool.map(row, cases, chunksize=1))
    sizes = [f"{count:,} nodes, s" for count in (arguments.nodes, 10 * arguments.nodes)]
    print(Table(["pass", "graph", "layout", "rewrites", *sizes, "ratio"], [r for r, _ in rows]).to_markdown())
    return int(not all(holds for _, holds in rows))


if __name__ == "__main__":
    sys.exit(main())
