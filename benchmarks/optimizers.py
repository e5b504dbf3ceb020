"""`cleanup` and `fuse` beside onnxslim and onnxscript's optimiser, on real models.

    pip install onnxslim onnxscript
    python -m benchmarks.optimizers --exports DIR [NAME...]

Each tool runs with its defaults in a fresh process, from a file to a file. "Job" is loading, optimising and
saving; "process" adds starting Python and importing the tool. The tools take turns, and the best run counts.
"""

import compileall
import importlib.metadata
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import workbench as wb
from benchmarks.real_models import model_files, parser, print_row
from workbench.graph import walk

OURS = "import workbench.api as wb"
TOOLS = {  # what to import, and the job
    "workbench": (OURS, "wb.load(source).apply('cleanup', 'fuse').save(target)"),
    "target=onnx": (OURS, "wb.load(source).apply('cleanup', 'fuse:target=onnx').save(target)"),
    "onnxslim": ("import onnxslim", "onnxslim.slim(source, target)"),
    "onnxscript": (
        "import onnx_ir as ir, onnxscript.optimizer",
        "ir.save(onnxscript.optimizer.optimize(ir.load(source)), target)",
    ),
}
PROGRAM = """
import sys, time
{imports}
source, target = sys.argv[1:]
wall, cpu = time.perf_counter(), time.process_time()
{job}
print(time.perf_counter() - wall, time.process_time() - cpu, time.process_time())
"""


class Run(NamedTuple):
    nodes: int
    megabytes: float
    job_wall: float
    job_cpu: float
    process_cpu: float


def run(imports: str, job: str, source: Path) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "model.onnx")
        command = [sys.executable, "-c", PROGRAM.format(imports=imports, job=job), str(source), str(target)]
        times = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-3:]
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        return Run(count_nodes(target), size / 1e6, *map(float, times))


def count_nodes(path: Path) -> int:
    return sum(1 for _ in walk.nodes(wb.load(path).ir.graph))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--repeats", type=int, default=3)
    arguments = options.parse_args()
    compileall.compile_dir(Path(wb.__file__).parent, quiet=1)  # as installing does, for the others too
    packages = ("onnxslim", "onnxscript", "onnx-ir", "onnxruntime")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages), end="\n\n")
    print_row("model", "tool", "nodes", "MB", "job, wall s", "job, CPU s", "process, CPU s")
    print_row(*["---"] * 7)
    for name, path in model_files(arguments.names, arguments.exports).items():
        print_row(name, "original", count_nodes(path), f"{path.stat().st_size / 1e6:.1f}", "", "", "")
        rounds = [{tool: run(*code, path) for tool, code in TOOLS.items()} for _ in range(arguments.repeats)]
        best = {tool: Run(*map(min, zip(*(found[tool] for found in rounds), strict=True))) for tool in TOOLS}
        for tool, (nodes, megabytes, *times) in best.items():
            shares = zip(times, best["onnxslim"][2:], strict=True)
            cells = (
                f"{own:.2f} ({own / other:.2f})" if tool == "workbench" else f"{own:.2f}"
                for own, other in shares
            )
            print_row("", tool, nodes, f"{megabytes:.1f}", *cells)


if __name__ == "__main__":
    main()
