"""Whether a long session in the widget leaks, and how soon the command line answers.

python -m benchmarks.long_session [--moves 50] [--provider cpu]
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import workbench as wb
from workbench.reports.tables import Table


def holdings(scratch):
    gc.collect()
    process = psutil.Process()
    memory = process.memory_info()
    return [
        f"{(memory.rss - memory.shared) / 1e6:.0f}",
        f"{len(gc.get_objects()):,}",
        *map(str, (len(process.children(recursive=True)), threading.active_count(), process.num_fds())),
        str(sum(1 for _ in scratch.glob("workbench-*"))),
    ]


def help_seconds():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "workbench", "--help"], check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--moves", type=int, default=50)
    parser.add_argument("--provider", default="cpu")
    arguments = parser.parse_args()
    print(f"workbench --help: {statistics.median(help_seconds() for _ in range(9)):.2f} s, the median of 9\n")
    with tempfile.TemporaryDirectory() as name:
        tempfile.tempdir = os.environ["XDG_DATA_HOME"] = name
        ui = wb.Workbench("sample:decoder", provider=arguments.provider, dims={"past_sequence_length": 63})
        ui.configure(curve=False)
        ui.wait()
        slider, rows = ui.control("flash-decoding", "splits"), []
        for move in range(1, arguments.moves + 1):
            slider.value = 2 ** (move % 6)
            assert ui.run().result().accuracy.verdict == "pass"
            if move == 1 or move % 10 == 0 or move == arguments.moves:
                ui.wait()
                rows.append([str(move), *holdings(Path(name))])
                print(*rows[-1], sep="\t", file=sys.stderr, flush=True)
    header = [
        "moves and runs",
        "private MB",
        "objects",
        "processes",
        "threads",
        "open files",
        "scratch folders",
    ]
    print(Table(header, rows).to_markdown())


if __name__ == "__main__":
    main()
