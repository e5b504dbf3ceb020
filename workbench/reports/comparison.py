"""A comparison in words and as a table."""

from collections.abc import Iterable

from workbench.measure.accuracy import Accuracy, OutputError
from workbench.measure.results import Comparison
from workbench.reports import sentences
from workbench.reports.document import Block, Document, Line, Span, notes, point
from workbench.reports.tables import Table


def describe(comparison: Comparison, with_table: bool = True) -> Document:
    accuracy = comparison.accuracy
    blocks: list[Block] = []
    if comparison.latency:
        blocks.append(point("Latency:", sentences.latency_sentence(comparison.latency)))
    blocks.append(accuracy_line(accuracy))
    if accuracy.first_divergence:
        blocks.append(Line(f"First divergence: {accuracy.first_divergence}", indent=1))
    if accuracy.outputs and with_table:
        blocks.append(errors_table(accuracy))
    blocks += notes(sentences.method_sentence(comparison), *comparison.notes)
    return Document(blocks, "Latency and accuracy")


def accuracy_line(accuracy: Accuracy) -> Line:
    lead = f"Accuracy: {accuracy.qualified_verdict}."
    return point(lead, accuracy.reason, "error" if accuracy.caveat else accuracy.verdict)


def errors_table(accuracy: Accuracy, most: int = 6) -> Table:
    columns = {"max abs": "max_abs", "relative L2": "rel_l2", "original's own": "before_rel_l2"}
    if any(output.unoptimized_rel_l2 is not None for output in accuracy.outputs):
        columns["unoptimised"] = "unoptimized_rel_l2"
    rows = [
        [o.name, *(sentences.error(getattr(o, field)) for field in columns.values()), _verdict(accuracy, [o])]
        for o in accuracy.ranked_outputs[:most]
    ]
    if hidden := accuracy.ranked_outputs[most:]:
        rows.append([f"and {len(hidden)} more", *[""] * len(columns), _verdict(accuracy, hidden)])
    return Table(["output", *columns, "verdict"], rows, numbers=range(1, len(columns) + 1))


def _verdict(accuracy: Accuracy, outputs: Iterable[OutputError]) -> str:
    if all(output.passed for output in outputs):
        return "pass"
    return "unknown" if accuracy.verdict == "error" else Span("fail", "fail")
