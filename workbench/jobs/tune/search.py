"""The search: change one knob at a time, drop the slow changes early, and keep what clearly wins."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from workbench.jobs.tune import sensitivity
from workbench.jobs.tune.budget import OutOfTime
from workbench.jobs.tune.contest import EFFORTS, MARGIN, Contest
from workbench.jobs.tune.entry import Entry, largest_error
from workbench.jobs.tune.space import (
    FP16,
    MOST_SPLITS,
    QUANTIZE,
    SPLITS,
    Move,
    Point,
    moved,
    split_count,
    varied,
)
from workbench.jobs.tune.track import Track
from workbench.measure.stats import SESSION_NOISE, Gain

MOST_CLIMBS, FINALISTS, FINALISTS_WITHIN = 4, 3, 1.1
MOST_CONFIRMATIONS = 3
SPLIT_STEPS = (2, 2**0.5)
_EXACT_STAGE = "Trying each pass and option"


class Search:
    """`best` is always admitted, or the original, so the search can end at any moment."""

    def __init__(self, track: Track) -> None:
        self._track, self._space, self._budget = track, track.space, track.budget
        self._contest = Contest(track)
        self.standings = self._contest.standings
        self.cut_short: list[str] = []
        self.sensitivities: list[sensitivity.Sensitivity] = []
        self.bought: dict[str, Gain] = {}  # by the pass's text

    @property
    def best(self) -> Entry:
        return self.standings.best

    def run(self) -> None:
        track, budget = self._track, self._budget
        with self.stage("Checking the original"):
            track.admits(track.original)
            budget.costs["check"] /= 4  # most of that was the worker's start and the reference
        with self.stage("Trying the usual passes"):
            self._space.narrow_to(track.checked_on.provider if track.checked_on else None)
            self._space.find_families(track.model)
            self._begin()
        if not self.best.is_admitted:
            return
        with budget.keeping(self._time_for_the_end()):
            self._explore()
        with budget.keeping(self._time_for_the_end() / 2), self.stage("Timing the finalists"):
            self._final()
        with self.stage("Measuring the winner afresh"):
            self._confirm()

    def explain(self, winner: Entry) -> None:
        """What a pass bought is what the winner loses without it."""
        track, without = self._track, dict[str, Entry | None]()
        with self.stage("Finding what each pass bought"):
            for knob, text in self._space.steps(winner.point):
                if knob in winner.used:
                    without[text] = track.entry(moved(winner.point, (knob, "")))
            self._contest.duel(winner, (e for e in without.values() if e is not track.original), EFFORTS[1])
        for text, entry in without.items():
            if entry and (gain := self.standings.over_best(entry)):
                self.bought[text] = gain.inverse()

    @contextlib.contextmanager
    def stage(self, activity: str) -> Iterator[None]:
        self._track.activity, refusals = activity, self._budget.refusals
        with contextlib.suppress(OutOfTime):
            yield
        if self._budget.refusals > refusals:
            self.cut_short.append(activity)

    def _time_for_the_end(self) -> float:
        costs, whole = self._budget.costs, self._budget.seconds
        return min(max(0.2 * whole, costs["check"] + 2 * FINALISTS * costs["entry"]), 0.6 * self._budget.left)

    def _explore(self) -> None:
        """Lower precision gets most of the time, and the exact passes whatever it leaves."""
        is_finished = False
        if self._space.lossy_points({}):
            with self._budget.keeping(0.6 * self._budget.left), self.stage(_EXACT_STAGE):
                self._climb_exact()
            is_finished = _EXACT_STAGE not in self.cut_short
            with self.stage("Trying lower precision"):
                self._lower_precision()
        if not is_finished:
            self.cut_short = [stage for stage in self.cut_short if stage != _EXACT_STAGE]
            with self.stage(_EXACT_STAGE):
                self._climb_exact()

    def _begin(self) -> None:
        """From all the exact passes. Where they fail together, from as many as pass one after the other."""
        track, start = self._track, self._space.start
        if not self._adopted(start):
            point: Point = {}
            for knob, _ in self._space.steps(start):
                if self._adopted(longer := moved(point, (knob, start[knob]))):
                    point = longer
        if self.best.is_admitted and not self.best.runs:
            track.race(self.best, EFFORTS[0])
        track.changed()

    def _adopted(self, point: Point) -> bool:
        entry = self._track.entry(point)
        if not (entry and self._track.admits(entry)):
            return False
        if not entry.runs:
            self._track.race(entry, EFFORTS[0])
        if not entry.failure and entry is not self.best:
            self.standings.leaders.append(entry)
        return not entry.failure

    def _climb_exact(self) -> None:
        self._climb(self._space.exact_moves(self.best.point))
        self._refine_splits()

    def _climb(self, moves: Sequence[Move]) -> None:
        """After each win, try again the moves that showed promise, and each pass's removal."""
        for _ in range(MOST_CLIMBS):
            holder, tried = self.best, dict[Entry, Move]()
            ran = self._contest.duel(holder, self._neighbours(holder, moves, tried), EFFORTS[0])
            gainers = [
                e
                for e in self._contest.hopeful(holder, ran)
                if self._contest.lead(holder, e).speedup > 1 + MARGIN
            ]
            with contextlib.suppress(OutOfTime):  # the best move of each knob, all at once
                joint = self._track.entry(moved(holder.point, *(tried[e] for e in reversed(gainers))))
                ran += self._contest.duel(holder, [] if joint in ran else [joint], EFFORTS[0])
            self._contest.halve(ran)
            if self.best is holder:
                return
            promising = [
                move
                for entry, move in tried.items()
                if self._contest.lead(holder, entry).speedup > 1 + MARGIN
            ]
            moves = [*promising, *self._space.removals(self.best.point)]

    def _neighbours(self, entry: Entry, moves: Sequence[Move], tried: dict[Entry, Move]) -> Iterator[Entry]:
        for move in moves:
            if neighbour := self._track.entry(moved(entry.point, move)):
                tried.setdefault(neighbour, move)
                yield neighbour

    def _refine_splits(self) -> None:
        """Look to either side of the best fixed count, in ever smaller steps."""
        if not self._space.is_free(SPLITS):
            return
        for step in SPLIT_STEPS:
            holder = self.best
            timed = [
                e for e in self._track.entries.values() if split_count(e.point) and e.runs and not e.is_out
            ]
            if not timed:
                return
            nearest = holder if holder in timed else min(timed, key=self._contest.time)
            if self._contest.time(nearest) > step:  # more than any count this near can make up
                return
            count = split_count(nearest.point) or 1
            counts = {max(round(count / step), 1), min(round(count * step), MOST_SPLITS)} - {count}
            moves = [(SPLITS, varied(nearest.point[SPLITS], splits=other)) for other in sorted(counts)]
            self._contest.hold(self._neighbours(holder, moves, {}))

    def _lower_precision(self) -> None:
        track, exact = self._track, self.best
        points = self._space.lossy_points(exact.point)
        tried = self._contest.duel(exact, map(track.entry, points), EFFORTS[0])
        tried.sort(key=self._contest.time)
        with contextlib.suppress(OutOfTime):  # the fastest are the likeliest to be too coarse
            for entry in self._contest.hopeful(exact, tried):
                track.admits(entry)
        self._contest.halve(tried)
        halved = next((e for e in tried if FP16 in e.point and QUANTIZE not in e.point), None)
        for entry in tried:
            if QUANTIZE in entry.point and self._contest.time(entry) < 1 - SESSION_NOISE:
                has_a_chance = not (halved and FP16 in entry.point) or track.admits(halved)
                if has_a_chance and not track.admits(entry):
                    self._contest.hold(self._spared(entry))
        self._climb(self._space.quantize_moves(self.best.point))

    def _spared(self, entry: Entry) -> Iterator[Entry]:
        """A recipe that is fast but too coarse, with as few layers left in floating point as will do."""
        track, text = self._track, entry.point[QUANTIZE]
        whole = entry.accuracy and largest_error(entry.accuracy)
        if not (whole and track.tolerance and self._space.is_free(QUANTIZE)):
            return
        if not self.sensitivities:  # more bits or another block would scale them all alike
            track.activity = "Finding the sensitive layers"
            before = entry.passes[: entry.passes.index(text)]
            layers = sensitivity.quantised_layers(track.rewritten((*before, text)))
            each = self._budget.costs["check"] + self._budget.costs["rewrite"]
            probes = int(min(sensitivity.MOST_PROBES, self._budget.left / 2 / max(each, 1e-3)))
            if len(layers) < 2:
                return
            if probes < 2:
                raise self._budget.refusal()

            def error_of(group: Sequence[str]) -> float:
                return track.error_of((*before, varied(text, skip=[n for n in layers if n not in group])))

            self.sensitivities = sensitivity.probe(layers, error_of, probes)
        for skip in itertools.islice(sensitivity.skip_lists(self.sensitivities, whole, track.tolerance), 3):
            spared = track.entry(moved(entry.point, (QUANTIZE, varied(text, skip=skip))))
            if spared and track.admits(spared):
                yield spared
                return

    def _final(self) -> None:
        holder = self.best
        near = [
            entry
            for entry in self._track.entries.values()
            if entry is not holder and entry.passes and entry.runs and not entry.is_out
            if self._contest.time(entry) < FINALISTS_WITHIN
        ]
        near.sort(key=self._contest.time)
        usual = [entry for entry in map(self._track.entry, self._space.more_usual(holder.point)) if entry]
        finalists = self._contest.duel(holder, [*usual, *near[: FINALISTS - 1]], EFFORTS[-1])
        self._contest.crown(holder, finalists)
        for entry in usual:  # an odd option that only ties was luck, and auto suits other lengths too
            is_near = entry in finalists and self._contest.lead(holder, entry).speedup > 1 / (
                1 + SESSION_NOISE
            )
            is_a_tie = is_near and not self._contest.wins(entry, holder)
            if self.best is holder and is_a_tie and self._track.admits(entry):
                self.standings.leaders.append(entry)

    def _confirm(self) -> None:
        """Where noise hides a likely gain, more rounds are added."""
        standings, is_rewritten = self.standings, self.best is not self._track.original
        for _ in range(MOST_CONFIRMATIONS if is_rewritten else 1):
            self._track.race(self.best, 2 * EFFORTS[-1] if is_rewritten else EFFORTS[0], in_full=is_rewritten)
            standings.confirmed = self.best.pooled_with(standings.confirmed)
            gain = standings.confirmed.gain
            if not (gain and gain.verdict == "same" and gain.speedup > 1 + 2 * SESSION_NOISE):
                return
