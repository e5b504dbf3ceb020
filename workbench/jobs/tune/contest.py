"""Who takes the lead: races beside the leader, successive halving, and a check for the winner."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from workbench.jobs.tune.budget import OutOfTime
from workbench.jobs.tune.entry import Entry
from workbench.jobs.tune.standings import Standings
from workbench.jobs.tune.track import Track
from workbench.measure.stats import SESSION_NOISE, Gain

EFFORTS = (1, 3, 9)  # the length of each round of the halving
MARGIN = 0.01  # by which a recipe must be known to lead, to take the place of the best so far


class Contest:
    def __init__(self, track: Track) -> None:
        self._track, self.standings = track, Standings(track.original)

    def hold(self, field: Iterable[Entry]) -> None:
        self.halve(self.duel(self.standings.best, field, EFFORTS[0]))

    def halve(self, raced: Sequence[Entry]) -> None:
        """Successive halving. Where a winner fails its check, those that it put out get another turn."""
        holder = self.standings.best
        while self.standings.best is holder and (left := self.hopeful(holder, raced)):
            with contextlib.suppress(OutOfTime):  # then the evidence so far decides
                for effort in EFFORTS[1:]:
                    left = self.hopeful(holder, self.duel(holder, left[: (len(left) + 1) // 2], effort))
                    if not left or (not left[1:] and self.wins(holder, left[0])):
                        break
            self.crown(holder, left)
            if not any(entry.is_out for entry in left):
                return

    def crown(self, holder: Entry, entries: Sequence[Entry]) -> None:
        for entry in self.hopeful(holder, entries):
            if self.wins(holder, entry) and self._track.admits(entry):
                self.standings.leaders.append(entry)
                self._track.changed()
                return

    def duel(self, holder: Entry, field: Iterable[Entry | None], effort: int) -> list[Entry]:
        """Race the field beside the holder, as many at a time as fit. Returns those that ran in time."""
        track, ran, seen = self._track, list[Entry](), {holder}

        def challengers() -> Iterator[Entry]:
            for entry in field:
                if entry and entry not in seen and not entry.is_out:
                    seen.add(entry)
                    if effort == EFFORTS[0] and self.standings.duel(holder, entry):
                        ran.append(entry)  # they have met before
                    else:
                        yield entry

        waiting = challengers()
        try:
            while batch := list(itertools.islice(waiting, track.width * track.workers)):
                workers = min(track.workers, len(batch))
                for heat in track.races([[holder, *batch[at::workers]] for at in range(workers)], effort):
                    ran += [entry for entry in heat[1:] if self.standings.record(holder, entry)]
                track.changed()
        except OutOfTime:
            if not ran:
                raise
        return ran

    def hopeful(self, holder: Entry, entries: Iterable[Entry]) -> list[Entry]:
        """Those that may yet beat the holder, the fastest first."""
        hopeful = [
            entry
            for entry in entries
            if not entry.is_out and not self._is_lopsided(entry, holder)
            if self._is_lopsided(holder, entry)
            or (self.lead(holder, entry).speedup > 1 and self.lead(holder, entry).high > 1 + MARGIN)
        ]
        return sorted(hopeful, key=lambda entry: -self.lead(holder, entry).speedup)

    def wins(self, holder: Entry, entry: Entry) -> bool:
        margin = SESSION_NOISE if entry.is_lossy else MARGIN  # accuracy is not given away for noise
        return self.lead(holder, entry).low > 1 + margin or self._is_lopsided(holder, entry)

    def _is_lopsided(self, entry: Entry, other: Entry) -> bool:
        """No gain at one shape makes up for being slower than the original at another."""
        return len(self._track.shapes) > 1 and entry.loses_somewhere and not other.loses_somewhere

    def lead(self, holder: Entry, entry: Entry) -> Gain:
        return self.standings.duel(holder, entry) or Gain(0.0, 0.0, 0.0)

    def time(self, entry: Entry) -> float:
        """As a multiple of the best's."""
        gain = self.standings.over_best(entry)
        return 1 / gain.speedup if gain else math.inf
