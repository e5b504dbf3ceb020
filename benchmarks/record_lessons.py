"""Make the lessons' runs on a GPU, and keep them for readers who have none.

    python -m benchmarks.record_lessons [NUMBER]... [--output notebooks/recorded]

It runs the notebooks' own cells: those tagged `record`, which are the GPU's and what they need.
Run it again when one of those, a pass that they use or the kernel changes.
"""

import argparse
import contextlib
import io
import time
from pathlib import Path

import nbformat

from workbench import notebooks
from workbench.lessons import GPU


def record(lesson, target):
    names = {"__name__": __name__}
    for cell in nbformat.read(lesson, as_version=4).cells:
        if "record" in cell.metadata.get("tags", ()):
            began = time.monotonic()
            with contextlib.redirect_stdout(io.StringIO()):
                exec(cell.source, names)
            if "gpu." in cell.source:
                names["gpu"].save(target)
                print(f"{lesson.stem}, {cell.id}: {time.monotonic() - began:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("numbers", nargs="*", default=["[0-9]"])
    parser.add_argument("--output", type=Path, default=Path("notebooks/recorded"))
    arguments = parser.parse_args()
    if not (gpu := GPU()).live:
        raise SystemExit(gpu)
    for number in arguments.numbers:
        for lesson in sorted(Path(notebooks.__file__).parent.glob(f"{number}-*.ipynb")):
            record(lesson, arguments.output / f"{lesson.stem}.jsonl")


if __name__ == "__main__":
    main()
