"""An evaluation as tables and sentences."""

from workbench.measure.scores import DIVERGENCE, NO_LIMIT, Evaluation, Score
from workbench.reports import sentences
from workbench.reports.account import Account, Point
from workbench.reports.tables import Table

SHOWN_CHANGES, SHOWN_CHARACTERS = 5, 120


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
    return Table(["score", "before", "after", "change", "95% interval"], rows)


def changes_table(evaluation: Evaluation, most: int = SHOWN_CHANGES) -> Table:
    width = 4 if any(change.expected for change in evaluation.changes) else 3
    rows = [
        [_short(text or "") for text in (change.example, change.before, change.after, change.expected)]
        for change in evaluation.changes[:most]
    ]
    if hidden := len(evaluation.changes[most:]):
        rows.append([f"and {hidden:,} more", "", "", ""])
    return Table(["where they part", "before", "after", "expected"][:width], [row[:width] for row in rows])


def verdict_sentence(evaluation: Evaluation) -> str:
    score = evaluation.scores[0]
    name = score.name[:1].upper() + score.name[1:]
    limit = f", and {100 * evaluation.max_drop:g}% is allowed" * (evaluation.max_drop < NO_LIMIT)
    if score.name == DIVERGENCE:
        return (
            f"On the original's own text, the KL divergence is {score.after:.2g}, and the next token is "
            f"the same at {evaluation.scores[1].after:.1f}% of the places. That means {_share(score.drop)} "
            f"more perplexity{limit}."
        )
    if score.before == score.after:
        return f"{name} is unchanged."
    by = "" if not score.before else f"{_share(abs(score.drop))} "
    sentence = f"{name} is {by}better." if score.drop < 0 else f"{name} is {by}worse{limit}."
    if score.interval and abs(score.drop) > evaluation.max_drop and score.interval[0] < 0 < score.interval[1]:
        sentence += f" With so few {evaluation.counted}s that may be chance."
    return sentence


def method_sentence(evaluation: Evaluation) -> str:
    over = f", over {sentences.count(evaluation.examples, evaluation.counted)}" if evaluation.examples else ""
    return f"Measured on {evaluation.environment}{over}. {evaluation.method}"


def account(evaluation: Evaluation) -> Account:
    return Account(
        [
            Point(
                f"{evaluation.task}: {evaluation.verdict}.", verdict_sentence(evaluation), evaluation.verdict
            )
        ],
        [scores_table(evaluation), *[changes_table(evaluation)] * bool(evaluation.changes)],
        [method_sentence(evaluation), *evaluation.notes],
    )


def _share(share: float) -> str:
    return "under 0.01%" if share < 1e-4 else f"{share:,.{2 if share < 0.1 else 1}%}"


def _short(text: str) -> str:
    line = text.replace("\n", "↵")
    return line if len(line) <= SHOWN_CHARACTERS else line[: SHOWN_CHARACTERS - 1] + "…"
