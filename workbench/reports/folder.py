"""The summary of a whole model that was optimised."""

from workbench.jobs.folder.result import FolderOptimization
from workbench.jobs.folder.runtimes import RUNTIMES
from workbench.reports import sentences

_LOADS = {
    "pass": "loads it",
    "untried": "should load it",
    "fail": "does not run it",
    "no": "does not load it",
}


def summary(result: FolderOptimization) -> str:
    lines = []
    for name, graph in result.graphs.items():
        lines.append(name)
        for step in graph.model.steps:
            lines += [
                f"  {step.text}: {sentences.step_sentence(step)}",
                *(f"    {note}" for note in step.notes),
            ]
        if run := graph.verification:
            verdict = f"{run.accuracy.qualified_verdict}. {run.accuracy.reason}"
            lines.append(f"  Accuracy: {verdict} {sentences.where(run)}.")
        else:
            lines.append("  It was not verified.")
    return "\n".join([*lines, "", *result.notes, *where_it_runs(result), ""])


def where_it_runs(result: FolderOptimization) -> list[str]:
    """Which runtimes load the folder, and at which of its two speeds."""
    if not result.runtimes:
        return []
    advice = next(
        filter(None, (sentences.speed_advice(graph.model) for graph in result.graphs.values())), None
    )
    lines = [f"ONNX Runtime loads every graph. {advice or 'They have one speed, and need nothing else.'}"]
    for outcome in result.runtimes:
        speed = " at the stock speed, without our kernels" * bool(
            advice and outcome.verdict in ("pass", "untried")
        )
        loads = _LOADS[outcome.verdict] + speed
        lines.append(f"{RUNTIMES[outcome.runtime].title} {loads}. {outcome.reason}")
    return lines
