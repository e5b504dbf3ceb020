"""A diagnosis in words and as a table."""

from workbench.measure.cut_out import CutOut
from workbench.measure.diagnosis import Diagnosis, NodeFault, TensorError
from workbench.reports import sentences
from workbench.reports.document import Document, Line, Span, notes, point
from workbench.reports.tables import Table

ROWS_BEFORE, ROWS = 2, 6


def describe(diagnosis: Diagnosis) -> Document:
    verdict = diagnosis.accuracy.qualified_verdict if diagnosis.accuracy else diagnosis.verdict
    points = [point(f"Verdict: {verdict}.", diagnosis.reason, diagnosis.verdict)]
    divergence, nonfinite = diagnosis.divergence, diagnosis.nonfinite
    if divergence:
        points.append(_finding("First divergence:", divergence))
    if (entry := diagnosis.entry) and entry.node != diagnosis.first_divergence:
        points.append(_finding("The error enters at", entry))
    if nonfinite and nonfinite != divergence:
        points.append(_finding("First NaN or Inf:", nonfinite))
    if diagnosis.cut_out:
        points.append(point("Cut out:", _cut_out(diagnosis.cut_out)))
    compared, seen = len(diagnosis.compared), sentences.count(len(diagnosis.tensors), "tensor")
    method = (
        f"{f'Compared {compared:,} of' if compared else 'Looked at'} {seen}, with graph optimisations off. "
        f"Measured on {diagnosis.environment}, at {sentences.dims(diagnosis.dims)}."
    )
    tables = [contributors_table(diagnosis)] * bool(diagnosis.contributors)
    if divergence or not tables:
        tables.append(tensors_table(diagnosis))
    filled = (table for table in tables if table.rows)
    return Document([*points, *filled, *notes(method, *diagnosis.notes)], "Errors along the graph")


def _finding(words: str, finding: NodeFault) -> Line:
    node = Span(finding.node, "strong", node=finding.node)
    return Line(Span(f"{words} ", "strong"), node, Span(".", "strong"), f" {finding.explanation}")


def telling_tensors(diagnosis: Diagnosis) -> tuple[str, list[TensorError]]:
    """Those around the fault or, with none, the worst; and what to call them."""
    shown = diagnosis.compared or list(diagnosis.tensors)
    if fault := diagnosis.divergence or (diagnosis.nonfinite if diagnosis.verdict != "pass" else None):
        shown = [
            t
            for t in diagnosis.tensors
            if t.name == fault.tensor or (t.peak is not None and (t.before_node or not diagnosis.compared))
        ]
        start = max(0, [tensor.name for tensor in shown].index(fault.tensor) - ROWS_BEFORE)
        return "around the fault", shown[start : start + ROWS]
    if worst := sorted(
        (tensor for tensor in shown if tensor.rel_l2), key=lambda tensor: -(tensor.rel_l2 or 0)
    ):
        return "largest errors", worst[:ROWS]
    floats = (tensor for tensor in shown if tensor.peak and not diagnosis.compared)
    return "largest values", sorted(floats, key=lambda tensor: -(tensor.peak or 0))[:ROWS]


def tensors_table(diagnosis: Diagnosis) -> Table:
    title, shown = telling_tensors(diagnosis)
    errors = bool(diagnosis.compared)
    rows = [
        [
            Span(tensor.node, node=tensor.node),
            tensor.op_type,
            *[sentences.error(tensor.rel_l2), sentences.error(tensor.max_abs)] * errors,
            "–" if tensor.peak is None else f"{tensor.peak:.3g}",
            _remark(tensor),
        ]
        for tensor in shown
    ]
    header = [title, "operator", *["relative L2", "max abs"] * errors, "largest value", ""]
    return Table(header, rows, numbers=range(2, len(header) - 1))


def contributors_table(diagnosis: Diagnosis) -> Table:
    rows = [
        [Span(one.node, node=one.node), one.op_type, *map(sentences.error, (one.incoming, one.rel_l2))]
        for one in diagnosis.contributors[:ROWS]
    ]
    return Table(["nodes that add most", "operator", "error before", "error after"], rows, numbers=(2, 3))


def _remark(tensor: TensorError) -> str:
    counts = (f"{count:,} {kind}" for kind, count in (("NaN", tensor.nans), ("Inf", tensor.infs)) if count)
    return ", ".join(counts) or tensor.problem or "differs" * tensor.differs


def _cut_out(cut: CutOut) -> str:
    sizes = f"{sentences.count(cut.before_nodes, 'node')} before and {cut.after_nodes:,} after"
    shows = (
        "reproduce.py shows the fault in stock ONNX Runtime."
        if cut.reproduces
        else "In stock ONNX Runtime they agree: the fault needs the incoming error or the fused kernel."
    )
    return f"{sizes}, with their inputs, in {cut.folder}. {shows}"
