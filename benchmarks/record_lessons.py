"""Run the lessons on a GPU, and keep their runs there for readers who have none.

    python -m benchmarks.record_lessons [NUMBER]... [--output notebooks/recorded]

Run it again when a lesson's GPU cells, one of their passes or the kernel changes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from workbench import notebooks
from workbench.lessons import GPU


def record(lesson, target):
    """The errors of its cells. What was measured is kept all the same, since GPU time is dear."""
    notebook = nbformat.read(lesson, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"gpu.save({str(target.absolute())!r})"))
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, allow_errors=True).execute(cwd=folder)
    widgets = notebook.metadata.widgets["application/vnd.jupyter.widget-state+json"]["state"].values()
    holders = [*notebook.cells, *(widget["state"] for widget in widgets)]
    outputs = (output for holder in holders for output in holder.get("outputs", ()))
    return [
        f"{output['ename']}: {output['evalue']}" for output in outputs if output["output_type"] == "error"
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("numbers", nargs="*", default=["[0-9]"])
    parser.add_argument("--output", type=Path, default=Path("notebooks/recorded"))
    arguments = parser.parse_args()
    if not (gpu := GPU()).live:
        raise SystemExit(gpu)
    failed = False
    for number in arguments.numbers:
        for lesson in sorted(Path(notebooks.__file__).parent.glob(f"{number}-*.ipynb")):
            began = time.monotonic()
            errors = record(lesson, arguments.output / f"{lesson.stem}.jsonl")
            print(f"{lesson.name}: {time.monotonic() - began:.0f} s", *errors, sep="\n  ", flush=True)
            failed |= bool(errors)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
