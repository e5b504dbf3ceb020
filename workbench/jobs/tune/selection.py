"""Who takes the lead: timings beside the leader, successive halving, and a check for the winner."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from workbench.jobs.tune.budget import OutOfTime
from workbench.jobs.tune.entry import Entry
from workbench.jobs.tune.ranking import Ranking
from workbench.jobs.tune.runner import SearchRunner
from workbench.measure.stats import SESSION_NOISE, Gain

EFFORTS = (1, 3, 9)  # the length of each round of the halving
MARGIN = 0.01  # by which a recipe must be known to lead, to take the place of the best so far


class Selection:
    def __init__(self, runner: SearchRunner) -> None:
        self._runner, self.ranking = runner, Ranking(runner.original)

    def choose_among(self, entries: Iterable[Entry]) -> None:
        self.halve(self.time_against(self.ranking.best, entries, EFFORTS[0]))

    def halve(self, timed: Sequence[Entry]) -> None:
        """Successive halving. Where a winner fails its check, those that it put out get another turn."""
        leader = self.ranking.best
        while self.ranking.best is leader and (left := self.hopeful(leader, timed)):
            with contextlib.suppress(OutOfTime):  # then the evidence so far decides
                for effort in EFFORTS[1:]:
                    left = self.hopeful(
                        leader, self.time_against(leader, left[: (len(left) + 1) // 2], effort)
                    )
                    if not left or (not left[1:] and self.wins(leader, left[0])):
                        break
            self.promote(leader, left)
            if not any(entry.is_rejected for entry in left):
                return

    def promote(self, leader: Entry, entries: Sequence[Entry]) -> None:
        for entry in self.hopeful(leader, entries):
            if self.wins(leader, entry) and self._runner.admits(entry):
                self.ranking.leaders.append(entry)
                self._runner.changed()
                return

    def time_against(self, leader: Entry, entries: Iterable[Entry | None], effort: int) -> list[Entry]:
        """Race the entries beside the leader, as many at a time as fit. Returns those that ran in time."""
        runner, ran, seen = self._runner, list[Entry](), {leader}

        def challengers() -> Iterator[Entry]:
            for entry in entries:
                if entry and entry not in seen and not entry.is_rejected:
                    seen.add(entry)
                    if effort == EFFORTS[0] and self.ranking.gain_over(leader, entry):
                        ran.append(entry)  # they have met before
                    else:
                        yield entry

        waiting = challengers()
        try:
            while batch := list(itertools.islice(waiting, runner.width * runner.workers)):
                workers = min(runner.workers, len(batch))
                for group in runner.time_groups(
                    [[leader, *batch[at::workers]] for at in range(workers)], effort
                ):
                    ran += [entry for entry in group[1:] if self.ranking.record(leader, entry)]
                runner.changed()
        except OutOfTime:
            if not ran:
                raise
        return ran

    def hopeful(self, leader: Entry, entries: Iterable[Entry]) -> list[Entry]:
        """Those that may yet beat the leader, the fastest first."""
        hopeful = [
            entry
            for entry in entries
            if not entry.is_rejected and not self._loses_at_one_shape(entry, leader)
            if self._loses_at_one_shape(leader, entry)
            or (self.lead(leader, entry).speedup > 1 and self.lead(leader, entry).high > 1 + MARGIN)
        ]
        return sorted(hopeful, key=lambda entry: -self.lead(leader, entry).speedup)

    def wins(self, leader: Entry, entry: Entry) -> bool:
        margin = SESSION_NOISE if entry.is_lossy else MARGIN  # accuracy is not given away for noise
        return self.lead(leader, entry).low > 1 + margin or self._loses_at_one_shape(leader, entry)

    def _loses_at_one_shape(self, entry: Entry, other: Entry) -> bool:
        """No gain at one shape makes up for being slower than the original at another."""
        return len(self._runner.shapes) > 1 and entry.loses_somewhere and not other.loses_somewhere

    def lead(self, leader: Entry, entry: Entry) -> Gain:
        return self.ranking.gain_over(leader, entry) or Gain(0.0, 0.0, 0.0)

    def time(self, entry: Entry) -> float:
        """As a multiple of the best's."""
        gain = self.ranking.over_best(entry)
        return 1 / gain.speedup if gain else math.inf
