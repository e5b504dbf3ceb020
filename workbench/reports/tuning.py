"""A search's result in sentences and tables."""

from collections.abc import Sequence
from html import escape

from workbench.jobs.tune.result import Candidate, Contribution, Tuning
from workbench.jobs.tune.space import brief
from workbench.reports import html, sentences
from workbench.reports.tables import Table

MOST_LOSERS, MOST_LAYERS = 12, 6
PROMISING = 1.1  # a speed-up that a reader would miss


def headline(tuning: Tuning) -> str:
    best = tuning.best
    if not tuning.finished:
        return (
            f"The best so far: {best.label}{f', {_change(best.speedup, best.interval)}' * bool(best.passes)}."
        )
    if not best.accuracy:
        return "The time ran out before anything was checked. Allow more."
    if not tuning.fits and best.accuracy.verdict == "pass":
        return f"No recipe that was tried is both accurate and within {_megabytes(tuning.max_bytes)}."
    if not tuning.verified:
        return f"Nothing could be verified. {best.accuracy.reason}"
    if best.passes:
        mean = f" in the geometric mean of {len(tuning.shapes)} shapes" * bool(
            tuning.shapes[1:] and best.speedup
        )
        return f"The best recipe is {best.label}: {_change(best.speedup, best.interval, briefly=True)}{mean}."
    if len(tuning.trials) == 1:
        return "No rewrite was tried, so the recipe is empty and the model stays as it is."
    return "No rewrite that was tried is both accurate and clearly faster, so the recipe is empty."


def findings(tuning: Tuning) -> list[str]:
    """The winner's time at each shape, and its accuracy."""
    lines, runs = [], [(run, run.latency) for run in tuning.comparisons if run.latency]
    for run, latency in runs:
        where = f" at {sentences.dims(run.dims)}" * (len(runs) > 1)
        lines.append(f"Latency{where}: {sentences.latency_sentence(latency)}")
    fused = (one for _, one in runs if one.fused)
    if any(one.stock_ms and one.before_interval and one.stock_ms > one.before_interval[1] for one in fused):
        lines.append(
            "Without the fused kernel it is slower than the original. To tune for that, use --stock."
        )
    if (accuracy := tuning.best.accuracy) and tuning.best.passes:
        lines.append(f"Accuracy: {accuracy.qualified_verdict}. {accuracy.reason}")
    rival = next((trial for trial in tuning.trials if trial.outcome == "no faster"), None)
    if tuning.finished and not tuning.best.passes and rival and (rival.speedup or 0) > PROMISING:
        lines.append(
            f"{rival.label} seemed {rival.speedup:.2f}× faster, but that could not be confirmed. "
            "More time or a quieter machine may settle it."
        )
    return lines


def tables(tuning: Tuning) -> dict[str, Table]:
    """By their titles. Those with nothing to show are left out."""
    lost = [trial for trial in tuning.trials[1:] if not trial.on_front]
    found = {
        "What each pass bought": contributions_table(tuning),
        "The front of latency, error and size": trials_table(tuning.front),
        "Tried and lost": trials_table(lost, MOST_LOSERS),
        "The layers that quantising hurts most": _sensitivity_table(tuning),
    }
    return {title: table for title, table in found.items() if table.rows}


def contributions_table(tuning: Tuning) -> Table:
    def words(part: Contribution) -> str:
        if part.interval:
            return _change(part.speedup, part.interval)
        return "nothing: the other passes give the same model" if part.speedup else "not measured"

    rows = [[brief(part.text), words(part)] for part in tuning.contributions]
    return Table(["pass", "with it, against the same recipe without"], rows)


def trials_table(trials: Sequence[Candidate], most: int | None = None) -> Table:
    rows = [
        [
            "the best" if trial.outcome == "best" and trial.passes else trial.label,
            sentences.duration(trial.latency_ms),
            f"{trial.speedup:.2f}" if trial.speedup else "–",
            sentences.error(trial.error),
            sentences.size(trial.size_bytes),
            outcome(trial),
        ]
        for trial in trials[:most]
    ]
    if hidden := len(trials) - len(rows):
        rows.append([f"and {hidden} more", *[""] * 5])
    return Table(["recipe, against the best", "latency", "speed-up", "error", "weights", "outcome"], rows)


def outcome(trial: Candidate) -> str:
    if trial.outcome != "does not run":
        return trial.outcome
    reason = trial.failure or (trial.accuracy.reason if trial.accuracy else "")
    return f"does not run: {reason[:70]}{'…' * (len(reason) > 70)}"


def method(tuning: Tuning) -> list[str]:
    timings = sum(trial.timings for trial in tuning.trials)
    effort = (
        f"{sentences.count(len(tuning.trials), 'model')}, timed {sentences.count(timings, 'time')} in all"
    )
    limits = [
        f"The error could be up to {tuning.tolerance:g}." if tuning.tolerance is not None else "",
        f"The score on {tuning.task} could drop by {tuning.max_drop:.2%}."
        if tuning.max_drop is not None
        else "",
        f"The file could have up to {_megabytes(tuning.max_bytes)}." if tuning.max_bytes else "",
    ]
    lines = [
        f"Optimised: {tuning.objective}." * bool(tuning.objective),
        f"Measured on {tuning.environment}, at {'; '.join(map(sentences.dims, tuning.shapes))}."
        * bool(tuning.environment),
        f"{effort}, in {tuning.seconds:.0f} s of {tuning.time_budget:.3g}. "
        + (" ".join(filter(None, limits)) or "Nothing lossy was tried, as there was no accuracy budget."),
        f"A lossy recipe's error is the {tuning.error_measure}." * bool(tuning.task),
    ]
    return [*filter(None, lines), *tuning.notes]


def saved_sentence(tuning: Tuning) -> str:
    return f"Saved {tuning.saved}{'.' if tuning.best.passes else ', unchanged.'}" if tuning.saved else ""


def tuning_text(tuning: Tuning) -> str:
    parts = [
        "\n".join((headline(tuning), *findings(tuning))),
        *(f"{title}\n{table.to_text()}" for title, table in tables(tuning).items()),
        "\n".join(filter(None, (*method(tuning), saved_sentence(tuning)))),
    ]
    return "\n\n".join(parts)


def tuning_html(tuning: Tuning) -> str:
    return html.block(
        f"<b>{escape(headline(tuning))}</b>",
        *map(escape, findings(tuning)),
        *(f"<b>{title}</b>{html.table_html(table)}" for title, table in tables(tuning).items()),
        html.small(*method(tuning)),
        escape(saved_sentence(tuning)),
    )


def _sensitivity_table(tuning: Tuning) -> Table:
    rows = [
        [
            group.layers[0] + f" and {len(group.layers) - 1:,} more" * (len(group.layers) > 1),
            f"{group.weights:,}",
            sentences.error(group.error),
        ]
        for group in tuning.sensitivities[:MOST_LAYERS]
    ]
    return Table(["layers", "weights", "error with only these quantised"], rows)


def _megabytes(size: int | None) -> str:
    return f"{(size or 0) / 1e6:g} MB"


def _change(speedup: float | None, interval: tuple[float, float] | None, briefly: bool = False) -> str:
    if not (speedup and interval):
        return "it runs, which the original does not"
    low, high = interval
    words = f"{speedup:.2f}× faster" if low > 1 else f"{1 / speedup:.2f}× slower" if high < 1 else None
    return (words or "no measurable change") + f" ({low:.2f} to {high:.2f})" * (not briefly)
