"""From the state of a search to its result: the winner, the front, and how each of the others lost."""

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench.jobs.tune.entry import Entry, largest_error
from workbench.jobs.tune.result import Candidate, Contribution, Outcome, Tuning
from workbench.jobs.tune.search import Search
from workbench.jobs.tune.standings import Standings
from workbench.jobs.tune.track import Track
from workbench.measure.results import Comparison
from workbench.measure.stats import NO_GAIN, SESSION_NOISE, Gain
from workbench.measure.tolerance import FLOAT32

_ALIKE = (1 + SESSION_NOISE, 1.1, 1.01)  # latencies, errors and sizes within these factors are a tie
_NO_SIZE = 4096  # so few bytes are shapes and scalars, not weights


def front(standings: Standings, track: Track, hoping: bool = False) -> list[Entry]:
    """With `hoping`, an entry that has not been checked counts as if it had no error."""
    winner = standings.winner
    own = largest_error(track.original.accuracy) if track.original.accuracy else None
    rounding, fastest = max(FLOAT32, 2 * (own or 0.0)), standings.milliseconds(winner) or 0.0
    places = {}
    for entry in track.entries.values():
        error = largest_error(entry.accuracy) if entry.accuracy else 0.0 if hoping else None
        if (time := standings.milliseconds(entry)) is None or error is None:
            continue
        if not entry.is_out or (entry.is_lossy and error < 1):  # which all zeros would score
            time = time if entry.is_out else max(time, fastest)  # a lead that did not hold up is none
            places[entry] = time, max(error, rounding), max(entry.size, _NO_SIZE)

    def covers(one: Entry, other: Entry) -> bool:
        return all(a <= b * alike for a, b, alike in zip(places[one], places[other], _ALIKE, strict=True))

    kept: list[Entry] = []
    for entry in sorted(places, key=lambda e: (e is not winner, e.is_out, not e.accuracy, places[e])):
        if not any(covers(one, entry) for one in kept):
            kept = [*(one for one in kept if one is winner or not covers(entry, one)), entry]
    return kept


def conclude(search: Search, track: Track, finished: bool = True) -> Tuning:
    standings = search.standings
    winner, on_front = standings.winner, front(standings, track)
    measured = standings.measured

    def candidate(entry: Entry) -> Candidate:
        gain = standings.over_original(entry)
        other = track.original if entry is winner else winner
        return Candidate(
            passes=entry.passes,
            label=track.space.difference(entry.point, entry.used, other.point, other.used)
            if entry.passes
            else "the original",
            outcome=_outcome(standings, entry),
            latency_ms=standings.milliseconds(entry),
            speedup=gain.speedup if gain else None,
            interval=gain.interval if gain and entry.passes else None,
            accuracy=entry.accuracy,
            error=largest_error(entry.accuracy) if entry.accuracy else None,
            size_bytes=entry.size,
            lossy=entry.is_lossy,
            timings=entry.timings,
            failure=entry.failure,
            on_front=entry in on_front,
        )

    tried = (e for e in track.entries.values() if e is track.original or e.timings or e.accuracy)
    others = sorted((candidate(e) for e in tried if e is not winner), key=lambda c: c.latency_ms or math.inf)
    best, runs = candidate(winner), next((e.runs for e in (measured, *track.entries.values()) if e.runs), [])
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
        objective=_objective(runs, track.stock),
        tolerance=track.tolerance,
        shapes=tuple(run.dims for run in runs) or tuple(map(dict, track.sizes or track.shapes)),
        environment=track.checked_on.environment if track.checked_on else None,
        seconds=track.budget.spent,
        time_budget=track.budget.seconds,
        notes=_notes(search, track, winner, finished),
        finished=finished,
    )


def _contribution(text: str, gain: Gain | None) -> Contribution:
    if not gain:
        return Contribution(text, None, None)
    return Contribution(text, gain.speedup, None if gain == NO_GAIN else gain.interval)


def _outcome(standings: Standings, entry: Entry) -> Outcome:
    if entry is standings.winner:
        return "best"
    if entry.failure or (entry.is_out and not (entry.accuracy and entry.accuracy.outputs)):
        return "does not run"
    if entry.is_out:
        return "inaccurate"
    gain = standings.over_best(entry) if standings.winner.passes else standings.over_original(entry)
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


def _notes(search: Search, track: Track, winner: Entry, finished: bool) -> tuple[str, ...]:
    notes = [*track.notes, *(track.checked_on.notes if track.checked_on else ())]
    notes += (note for run in search.standings.measured.runs for note in run.notes if winner.passes)
    if winner.passes and track.original.is_out and track.original.accuracy:
        notes.append(
            f"The original fails its own check here, so it was no rival. {track.original.accuracy.reason}"
        )
    if search.cut_short:
        stages = ", ".join(stage[0].lower() + stage[1:] for stage in dict.fromkeys(search.cut_short))
        notes.append(f"The time budget cut short: {stages}. More time may find more.")
    elif finished and len(track.entries) == 1 and not track.notes:
        notes.append("No pass of this search finds anything to rewrite. `workbench inspect` says why.")
    if finished and winner.passes and not search.standings.confirmed:
        notes.append("There was no time to measure the winner afresh, so its speed-up may be flattered.")
    if winner.is_lossy and not track.has_inputs:
        notes.append("The error was measured on generated inputs. Check a lossy recipe on real ones.")
    return tuple(dict.fromkeys(notes))
