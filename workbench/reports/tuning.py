"""A search's result in sentences and tables."""

from collections.abc import Callable, Sequence

from workbench.jobs.tune.result import Candidate, Contribution, Tuning
from workbench.jobs.tune.space import brief
from workbench.reports import comparison, sentences
from workbench.reports.document import Block, Document, Heading, Line, notes, point
from workbench.reports.tables import Table

MOST_LOSERS, MOST_LAYERS = 12, 6
PROMISING = 1.1  # a speed-up that a reader would miss


def describe(tuning: Tuning, table_of: Callable[[Sequence[Candidate]], Table] | None = None) -> Document:
    """With `table_of`, the widget lists every trial with a button."""
    front = tuning.front or [tuning.best] * (not tuning.finished)
    lost = [trial for trial in tuning.trials[1:] if not trial.on_front]
    tables = {
        "What each pass bought": tuning.finished and contributions_table(tuning),
        "The front of latency, error and size": (table_of or trials_table)(front),
        "Tried and lost": table_of(lost) if table_of else trials_table(lost, MOST_LOSERS),
        "The layers that quantising hurts most": _sensitivity_table(tuning),
    }
    blocks: list[Block] = [
        point("The main graph: " * bool(tuning.other_graphs) + headline(tuning)),
        *(_findings(tuning) if tuning.finished else ()),
    ]
    for name, other in tuning.other_graphs.items():
        blocks += [
            point(f"{name}: {headline(other)}"),
            *(Line(*one.parts, indent=1) for one in _findings(other)),
        ]
    for title, table in tables.items():
        if isinstance(table, Table) and table.rows:
            blocks += [Heading(title), table]
    blocks += notes(*method(tuning))
    blocks += notes(
        *(
            f"{name}: {note}"
            for name, one in tuning.other_graphs.items()
            for note in one.notes
            if note not in tuning.notes
        )
    )
    if tuning.saved:
        blocks.append(point(f"Saved {tuning.saved}{'.' if tuning.recipe.passes else ', unchanged.'}"))
    return Document(blocks, "Tuning")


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


def _findings(tuning: Tuning) -> list[Line]:
    """The winner's time at each shape, and its accuracy."""
    lines, runs = [], [(run, run.latency) for run in tuning.comparisons if run.latency]
    for run, latency in runs:
        where = f" at {sentences.dims(run.dims)}" * (len(runs) > 1)
        lines.append(point(f"Latency{where}:", sentences.latency_sentence(latency)))
    fused = (one for _, one in runs if one.fused)
    if any(one.stock_ms and one.before_interval and one.stock_ms > one.before_interval[1] for one in fused):
        lines.append(
            Line("Without the fused kernel it is slower than the original. To tune for that, use --stock.")
        )
    if (accuracy := tuning.best.accuracy) and tuning.best.passes:
        lines.append(comparison.accuracy_line(accuracy))
    rival = next((trial for trial in tuning.trials if trial.outcome == "no faster"), None)
    if not tuning.best.passes and rival and (rival.speedup or 0) > PROMISING:
        lines.append(
            Line(
                f"{rival.label} seemed {rival.speedup:.2f}× faster, but that could not be confirmed. "
                "More time or a quieter machine may settle it."
            )
        )
    return lines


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
    header = ["recipe, against the best", "latency", "speed-up", "error", "weights", "outcome"]
    return Table(header, rows, numbers=range(1, 5))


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


def _sensitivity_table(tuning: Tuning) -> Table:
    rows = [
        [
            group.layers[0] + f" and {len(group.layers) - 1:,} more" * (len(group.layers) > 1),
            f"{group.weights:,}",
            sentences.error(group.error),
        ]
        for group in tuning.sensitivities[:MOST_LAYERS]
    ]
    return Table(["layers", "weights", "error with only these quantised"], rows, numbers=(1, 2))


def _megabytes(size: int | None) -> str:
    return f"{(size or 0) / 1e6:g} MB"


def _change(speedup: float | None, interval: tuple[float, float] | None, briefly: bool = False) -> str:
    if not (speedup and interval):
        return "it runs, which the original does not"
    low, high = interval
    words = f"{speedup:.2f}× faster" if low > 1 else f"{1 / speedup:.2f}× slower" if high < 1 else None
    return (words or "no measurable change") + f" ({low:.2f} to {high:.2f})" * (not briefly)
