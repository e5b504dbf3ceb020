"""The search: change one knob at a time, drop the slow changes early, and keep what clearly wins."""

import contextlib
from collections.abc import Iterator, Sequence

from workbench.jobs.tune.budget import OutOfTime
from workbench.jobs.tune.entry import Entry
from workbench.jobs.tune.precision import Precision
from workbench.jobs.tune.runner import SearchRunner
from workbench.jobs.tune.selection import EFFORTS, MARGIN, Selection
from workbench.jobs.tune.sensitivity import Sensitivity
from workbench.jobs.tune.space import (
    MOST_SPLITS,
    SPLITS,
    Move,
    Point,
    moved,
    split_count,
    varied,
)
from workbench.measure.stats import SESSION_NOISE, Gain

MOST_CLIMBS, FINALISTS, FINALISTS_WITHIN = 4, 3, 1.1
MOST_CONFIRMATIONS = 3
SPLIT_STEPS = (2, 2**0.5)
_EXACT_STAGE = "Trying each pass and option"


class Search:
    """`best` is always admitted, or the original, so the search can end at any moment."""

    def __init__(self, runner: SearchRunner) -> None:
        self._runner, self._space, self._budget = runner, runner.space, runner.budget
        self._selection = Selection(runner)
        self.ranking = self._selection.ranking
        self.cut_short: list[str] = []
        self._precision = Precision(runner, self._selection)
        self.bought: dict[str, Gain] = {}  # by the pass's text

    @property
    def best(self) -> Entry:
        return self.ranking.best

    @property
    def sensitivities(self) -> list[Sensitivity]:
        return self._precision.sensitivities

    def run(self) -> None:
        runner, budget = self._runner, self._budget
        with self.stage("Checking the original"):
            runner.admits(runner.original)
            budget.costs["check"] /= 4  # most of that was the worker's start and the reference
        with self.stage("Trying the usual passes"):
            self._space.narrow_to(
                runner.checked_on.provider if runner.checked_on else None, runner.model, runner.goal
            )
            self._space.find_families(runner.model)
            self._begin()
        for base in (self._space.start, {}):  # the second, in case an exact pass spoils the first
            if self.best.is_too_large:
                with self.stage("Making it small enough"):
                    self._precision.fit_size(base)
        if not self.best.is_admitted or self.best.is_too_large:
            return
        with budget.keeping(self._time_for_the_end()):
            self._explore()
        with budget.keeping(self._time_for_the_end() / 2), self.stage("Timing the finalists"):
            self._final()
        with self.stage("Measuring the winner afresh"):
            self._confirm()

    def explain(self, winner: Entry) -> None:
        """What a pass bought is what the winner loses without it."""
        runner, without = self._runner, dict[str, Entry | None]()
        with self.stage("Finding what each pass bought"):
            for knob, text in self._space.steps(winner.point):
                if knob in winner.used:
                    without[text] = runner.entry(moved(winner.point, (knob, "")))
            self._selection.time_against(
                winner, (e for e in without.values() if e is not runner.original), EFFORTS[1]
            )
        for text, entry in without.items():
            if entry and (gain := self.ranking.over_best(entry)):
                self.bought[text] = gain.inverse()

    @contextlib.contextmanager
    def stage(self, activity: str) -> Iterator[None]:
        self._runner.activity, refusals = activity, self._budget.refusals
        with contextlib.suppress(OutOfTime):
            yield
        if self._budget.refusals > refusals:
            self.cut_short.append(activity)

    def _time_for_the_end(self) -> float:
        costs, whole = self._budget.costs, self._budget.seconds
        return min(
            max(0.2 * whole, costs["check"] + costs["task"] + 2 * FINALISTS * costs["entry"]),
            0.6 * self._budget.left,
        )

    def _explore(self) -> None:
        """Lower precision gets most of the time, and the exact passes whatever it leaves."""
        is_finished = False
        if self._runner.goal.has_budget and self._space.lossy_points({}):
            if not self._runner.goal.judge:  # a task is slow to score, so then lower precision comes first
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
        runner, start = self._runner, self._space.start
        if (usual := runner.entry(start)) and usual.is_too_large:
            return
        if not self._adopted(start):
            point: Point = {}
            for knob, _ in self._space.steps(start):
                if self._adopted(longer := moved(point, (knob, start[knob]))):
                    point = longer
        if self.best.is_admitted and not self.best.runs:
            runner.time(self.best, EFFORTS[0])
        runner.changed()

    def _adopted(self, point: Point) -> bool:
        entry = self._runner.entry(point)
        if not (entry and self._runner.admits(entry)):
            return False
        if not entry.runs:
            self._runner.time(entry, EFFORTS[0])
        if not entry.failure and entry is not self.best:
            self.ranking.leaders.append(entry)
        return not entry.failure

    def _climb_exact(self) -> None:
        self._climb(self._space.exact_moves(self.best.point))
        self._refine_splits()

    def _climb(self, moves: Sequence[Move]) -> None:
        """After each win, try again the moves that showed promise, and each pass's removal."""
        for _ in range(MOST_CLIMBS):
            leader, tried = self.best, dict[Entry, Move]()
            ran = self._selection.time_against(leader, self._neighbours(leader, moves, tried), EFFORTS[0])
            gainers = [
                e
                for e in self._selection.hopeful(leader, ran)
                if self._selection.lead(leader, e).speedup > 1 + MARGIN
            ]
            with contextlib.suppress(OutOfTime):  # the best move of each knob, all at once
                joint = self._runner.entry(moved(leader.point, *(tried[e] for e in reversed(gainers))))
                ran += self._selection.time_against(leader, [] if joint in ran else [joint], EFFORTS[0])
            self._selection.halve(ran)
            if self.best is leader:
                return
            promising = [
                move
                for entry, move in tried.items()
                if self._selection.lead(leader, entry).speedup > 1 + MARGIN
            ]
            moves = [*promising, *self._space.removals(self.best.point)]

    def _neighbours(self, entry: Entry, moves: Sequence[Move], tried: dict[Entry, Move]) -> Iterator[Entry]:
        for move in moves:
            if neighbour := self._runner.entry(moved(entry.point, move)):
                tried.setdefault(neighbour, move)
                yield neighbour

    def _refine_splits(self) -> None:
        """Look to either side of the best fixed count, in ever smaller steps."""
        if not self._space.refines_splits():
            return
        for step in SPLIT_STEPS:
            leader = self.best
            timed = [
                e
                for e in self._runner.entries.values()
                if split_count(e.point) and e.runs and not e.is_rejected
            ]
            if not timed:
                return
            nearest = leader if leader in timed else min(timed, key=self._selection.time)
            if self._selection.time(nearest) > step:  # more than any count this near can make up
                return
            count = split_count(nearest.point) or 1
            counts = {max(round(count / step), 1), min(round(count * step), MOST_SPLITS)} - {count}
            moves = [(SPLITS, varied(nearest.point[SPLITS], splits=other)) for other in sorted(counts)]
            self._selection.choose_among(self._neighbours(leader, moves, {}))

    def _lower_precision(self) -> None:
        self._precision.speed_up(self._space.exact_part(self.best.point))
        self._climb(self._space.quantize_moves(self.best.point))

    def _final(self) -> None:
        leader = self.best
        near = [
            entry
            for entry in self._runner.entries.values()
            if entry is not leader and entry.passes and entry.runs and not entry.is_rejected
            if self._selection.time(entry) < FINALISTS_WITHIN
        ]
        near.sort(key=self._selection.time)
        usual = [entry for entry in map(self._runner.entry, self._space.more_usual(leader.point)) if entry]
        finalists = self._selection.time_against(leader, [*usual, *near[: FINALISTS - 1]], EFFORTS[-1])
        self._selection.promote(leader, finalists)
        for entry in usual:  # an odd option that only ties was luck, and auto suits other lengths too
            is_near = entry in finalists and self._selection.lead(leader, entry).speedup > 1 / (
                1 + SESSION_NOISE
            )
            is_a_tie = is_near and not self._selection.wins(entry, leader)
            if self.best is leader and is_a_tie and self._runner.admits(entry):
                self.ranking.leaders.append(entry)

    def _confirm(self) -> None:
        """Where noise hides a likely gain, more rounds are added."""
        ranking, is_rewritten = self.ranking, self.best is not self._runner.original
        for _ in range(MOST_CONFIRMATIONS if is_rewritten else 1):
            self._runner.time(
                self.best, 2 * EFFORTS[-1] if is_rewritten else EFFORTS[0], in_full=is_rewritten
            )
            ranking.confirmed = self.best.pooled_with(ranking.confirmed)
            gain = ranking.confirmed.gain
            if not (gain and gain.verdict == "same" and gain.speedup > 1 + 2 * SESSION_NOISE):
                return
