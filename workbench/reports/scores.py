"""An evaluation as tables and sentences."""

from workbench.measure.scores import Evaluation, Score
from workbench.reports import sentences
from workbench.reports.document import Block, Document, notes, point
from workbench.reports.tables import Table

SHOWN_CHANGES, SHOWN_CHARACTERS = 5, 120


def describe(evaluation: Evaluation, most: int = SHOWN_CHANGES) -> Document:
    blocks: list[Block] = [
        point(f"{evaluation.task}: {evaluation.verdict}.", evaluation.reason, evaluation.verdict),
        *notes(*evaluation.notes, tone="warning"),
        scores_table(evaluation),
        *[changes_table(evaluation, most)] * bool(evaluation.changes),
        *notes(method_sentence(evaluation)),
    ]
    return Document(blocks, "Task metrics")


def figure(score: Score, value: float, sign: str = "") -> str:
    if score.unit:
        return f"{value:{sign}.2f}{'' if sign else score.unit}"
    size = max(abs(score.before), abs(score.after))
    return f"{value:{sign}.{6 if size <= 1 else 3}f}" if 1e-3 <= size < 1e6 else f"{value:{sign}.4g}"


def scores_table(evaluation: Evaluation) -> Table:
    rows = [
        [
            score.name,
            figure(score, score.before),
            figure(score, score.after),
            figure(score, score.after - score.before, "+") if score.after != score.before else "0",
            " to ".join(figure(score, end, "+") for end in score.interval or ()) or "–",
        ]
        for score in evaluation.scores
    ]
    return Table(["score", "before", "after", "change", "95% interval"], rows, numbers=range(1, 5))


def changes_table(evaluation: Evaluation, most: int = SHOWN_CHANGES) -> Table:
    width = 4 if any(change.expected for change in evaluation.changes) else 3
    rows = [
        [_short(text or "") for text in (change.example, change.before, change.after, change.expected)]
        for change in evaluation.changes[:most]
    ]
    if hidden := len(evaluation.changes[most:]):
        rows.append([f"and {hidden:,} more", "", "", ""])
    return Table(["where they differ", "before", "after", "expected"][:width], [row[:width] for row in rows])


def method_sentence(evaluation: Evaluation) -> str:
    over = f", over {sentences.count(evaluation.examples, evaluation.counted)}" if evaluation.examples else ""
    return f"Measured on {evaluation.environment}{over}. {evaluation.method}"


def _short(text: str) -> str:
    line = text.replace("\n", "↵")
    return line if len(line) <= SHOWN_CHARACTERS else line[: SHOWN_CHARACTERS - 1] + "…"
