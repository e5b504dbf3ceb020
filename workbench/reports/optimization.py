"""What `optimize` did to one graph or to a whole model."""

from collections.abc import Iterator

from workbench.files.external_data import weights_remark
from workbench.jobs.folder.result import FolderOptimization
from workbench.jobs.folder.runtimes import RUNTIMES
from workbench.jobs.optimize import Optimization
from workbench.reports import models, sentences
from workbench.reports.document import Block, Document, Heading, Line, point

_LOADS = {
    "pass": "loads it",
    "untried": "should load it",
    "fail": "does not run it",
    "no": "does not load it",
}


def describe(result: Optimization) -> Document:
    return Document([*_graph(result), _outcome(result)], "Optimisation")


def describe_folder(result: FolderOptimization, with_outcome: bool = True) -> Document:
    blocks: list[Block] = []
    for name, graph in result.graphs.items():
        blocks += [Heading(name), *_graph(graph)]
        if not graph.verification:
            blocks.append(Line("It was not verified."))
    if remarks := [*result.notes, *_where_it_runs(result)]:
        blocks += [Heading("The whole model"), *map(Line, remarks)]
    if with_outcome:
        blocks.append(_outcome(result))
    return Document(blocks, "Optimisation")


def _graph(result: Optimization) -> Iterator[Block]:
    yield from models.step_blocks(result.model.steps)
    for part in filter(None, (result.evaluation or result.verification, result.check)):
        yield from part.describe().blocks


def _outcome(result: Optimization) -> Line:
    if not result.saved:
        return point("Nothing was saved.")
    saved = f"Saved {result.saved}{'.' if result.verification else ', unverified.'}"
    return point(saved, weights_remark(result.saved).strip())


def _where_it_runs(result: FolderOptimization) -> list[str]:
    """Which runtimes load the folder, and at which of its two speeds."""
    if not result.runtimes:
        return []
    advice = sentences.speed_advice(result.model)
    lines = [f"ONNX Runtime loads every graph. {advice or 'They have one speed, and need nothing else.'}"]
    for outcome in result.runtimes:
        speed = " at the stock speed, without our kernels" * bool(
            advice and outcome.verdict in ("pass", "untried")
        )
        loads = _LOADS[outcome.verdict] + speed
        lines.append(f"{RUNTIMES[outcome.runtime].title} {loads}. {outcome.reason}")
    return lines
