"""From the state of a search to its result: the winner, the front, and how each of the others lost."""

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench.jobs.tune.entry import Entry, largest_error
from workbench.jobs.tune.ranking import Ranking
from workbench.jobs.tune.result import Candidate, Contribution, Outcome, Tuning
from workbench.jobs.tune.runner import SearchRunner
from workbench.jobs.tune.search import Search
from workbench.measure.results import Comparison
from workbench.measure.stats import NO_GAIN, SESSION_NOISE, Gain
from workbench.measure.tolerance import FLOAT32

_ALIKE = (1 + SESSION_NOISE, 1.1, 1.01)  # latencies, errors and sizes within these factors are a tie
_NO_SIZE = 4096  # so few bytes are shapes and scalars, not weights


def front(ranking: Ranking, runner: SearchRunner, hoping: bool = False) -> list[Entry]:
    """With `hoping`, an entry that has not been checked counts as if it had no error."""
    winner = ranking.winner
    own = largest_error(runner.original.accuracy) if runner.original.accuracy else None
    rounding, fastest = max(FLOAT32, 2 * (own or 0.0)), ranking.milliseconds(winner) or 0.0
    places = {}
    for entry in runner.entries.values():
        error = entry.error if entry.accuracy else 0.0 if hoping and not entry.is_too_large else None
        if (time := ranking.milliseconds(entry)) is None or error is None:
            continue
        if not entry.is_rejected or (entry.is_lossy and error < 1):  # which all zeros would score
            time = time if entry.is_rejected else max(time, fastest)  # a lead that did not hold up is none
            places[entry] = time, max(error, rounding), max(entry.size, _NO_SIZE)

    def covers(one: Entry, other: Entry) -> bool:
        return all(a <= b * alike for a, b, alike in zip(places[one], places[other], _ALIKE, strict=True))

    kept: list[Entry] = []
    for entry in sorted(places, key=lambda e: (e is not winner, e.is_rejected, not e.accuracy, places[e])):
        if not any(covers(one, entry) for one in kept):
            kept = [*(one for one in kept if one is winner or not covers(entry, one)), entry]
    return kept


def conclude(search: Search, runner: SearchRunner, finished: bool = True) -> Tuning:
    ranking = search.ranking
    winner, on_front = ranking.winner, front(ranking, runner)
    measured = ranking.measured

    def candidate(entry: Entry) -> Candidate:
        gain = ranking.over_original(entry)
        other = runner.original if entry is winner else winner
        return Candidate(
            passes=entry.passes,
            label=runner.space.difference(entry.point, entry.used, other.point, other.used)
            if entry.passes
            else "the original",
            outcome=_outcome(ranking, entry),
            latency_ms=ranking.milliseconds(entry),
            speedup=gain.speedup if gain else None,
            interval=gain.interval if gain and entry.passes else None,
            accuracy=entry.accuracy,
            error=entry.error,
            size_bytes=entry.size,
            lossy=entry.is_lossy,
            timings=entry.timings,
            failure=entry.failure,
            on_front=entry in on_front,
            file_bytes=entry.file_size,
        )

    tried = (e for e in runner.entries.values() if e is runner.original or e.timings or e.accuracy)
    others = sorted((candidate(e) for e in tried if e is not winner), key=lambda c: c.latency_ms or math.inf)
    best, runs = candidate(winner), next((e.runs for e in (measured, *runner.entries.values()) if e.runs), [])
    assert winner.model is not None
    return Tuning(
        model=winner.model,
        best=best,
        trials=(best, *others),
        comparisons=tuple(
            replace(run, accuracy=winner.accuracy or run.accuracy) for run in measured.runs if winner.passes
        ),
        contributions=tuple(_contribution(text, search.bought.get(text)) for text in winner.passes),
        sensitivities=tuple(group for group in search.sensitivities if math.isfinite(group.error)),
        objective=_objective(runs, runner.stock),
        tolerance=runner.goal.tolerance,
        shapes=tuple(run.dims for run in runs) or tuple(map(dict, runner.sizes or runner.shapes)),
        environment=runner.checked_on.environment if runner.checked_on else None,
        seconds=runner.budget.spent,
        time_budget=runner.budget.seconds,
        notes=_notes(search, runner, winner, finished),
        finished=finished,
        max_drop=runner.goal.max_drop,
        max_bytes=runner.goal.max_bytes,
        task=runner.goal.judge.name if runner.goal.judge else None,
        evaluation=winner.evaluation,
    )


def _contribution(text: str, gain: Gain | None) -> Contribution:
    if not gain:
        return Contribution(text, None, None)
    return Contribution(text, gain.speedup, None if gain == NO_GAIN else gain.interval)


def _outcome(ranking: Ranking, entry: Entry) -> Outcome:
    if entry is ranking.winner:
        return "best"
    if entry.is_too_large:
        return "too large"
    if entry.failure or (entry.is_rejected and not (entry.accuracy and entry.accuracy.outputs)):
        return "does not run"
    if entry.is_rejected:
        return "inaccurate"
    gain = ranking.over_best(entry) if ranking.winner.passes else ranking.over_original(entry)
    if not gain:
        return "untimed"
    if gain.verdict == "slower":
        return "slower"
    return "slower at one shape" if len(entry.runs) > 1 and entry.loses_somewhere else "no faster"


def _objective(runs: Sequence[Comparison], stock: bool) -> str:
    if not (runs and runs[0].latency):
        return ""
    kernel = "in stock ONNX Runtime" if stock else "with the fused kernel where it applies"
    shapes = f"the geometric mean over {len(runs)} shapes of " * (len(runs) > 1)
    return f"{shapes}a run's time{f' {kernel}' * (runs[0].provider == 'cuda')} ({runs[0].latency.method})"


def _notes(search: Search, runner: SearchRunner, winner: Entry, finished: bool) -> tuple[str, ...]:
    notes = [*runner.notes, *(runner.checked_on.notes if runner.checked_on else ())]
    notes += (note for run in search.ranking.measured.runs for note in run.notes if winner.passes)
    if winner.passes and runner.original.accuracy and not runner.original.is_admitted:
        notes.append(
            f"The original fails its own check here, so it was no rival. {runner.original.accuracy.reason}"
        )
    if search.cut_short:
        stages = ", ".join(stage[0].lower() + stage[1:] for stage in dict.fromkeys(search.cut_short))
        notes.append(f"The time budget cut short: {stages}. More time may find more.")
    elif finished and len(runner.entries) == 1 and not runner.notes:
        notes.append("No pass of this search finds anything to rewrite. `workbench inspect` says why.")
    if finished and (seconds := round(runner.budget.uncounted)):
        notes.append(f"Calibrating and scoring the original took {seconds} s more, outside the time budget.")
    if finished and winner.is_too_large:
        smallest = min(entry.file_size for entry in runner.entries.values())
        notes.append(f"The smallest model that was made has {smallest / 1e6:.3g} MB.")
    if finished and winner.passes and not search.ranking.confirmed:
        notes.append("There was no time to measure the winner afresh, so its speed-up may be flattered.")
    if winner.is_lossy and not (runner.has_inputs or winner.evaluation):
        notes.append("The error was measured on generated inputs. Check a lossy recipe on real ones.")
    return tuple(dict.fromkeys(notes))
