"""Who leads a search, and how each of the others stands to the leader."""

import statistics

from workbench.jobs.tune.entry import Entry, gain_between
from workbench.measure.stats import NO_GAIN, Gain


class Ranking:
    """A machine's pace drifts, so times from different timings are never compared: only gains are chained."""

    def __init__(self, original: Entry) -> None:
        self.original = original
        self.leaders = [original]  # each took the place of the one before
        self.confirmed: Entry | None = None  # the best, in a measurement that had no part in the choice
        self._gains: dict[tuple[Entry, Entry], Gain] = {}

    @property
    def best(self) -> Entry:
        return self.leaders[-1]

    @property
    def measured(self) -> Entry:
        """The best, with the timing by which it is reported."""
        return self.confirmed or self.best

    @property
    def winner(self) -> Entry:
        """The best, unless the original runs, is right, and is not clearly slower."""
        measured = self.measured
        if (gain := measured.gain) and not self.original.is_rejected:
            return self.best if gain.verdict == "faster" and not measured.loses_somewhere else self.original
        return self.best if measured.runs else self.original

    def record(self, leader: Entry, entry: Entry) -> bool:
        """Note the timing that both have just run, and say whether they both finished it."""
        if leader is self.original:
            gain = entry.gain
        elif entry is self.original:
            gain = leader.gain.inverse() if leader.gain else None
        else:
            gain = gain_between(leader.rounds(), entry.rounds()) if leader.runs and entry.runs else None
        if gain:
            self._gains[leader, entry], self._gains[entry, leader] = gain, gain.inverse()
        return gain is not None

    def gain_over(self, leader: Entry, entry: Entry) -> Gain | None:
        """The entry's gain over the leader when they last met."""
        return self._gains.get((leader, entry))

    def over_best(self, entry: Entry) -> Gain | None:
        if entry is self.best:
            return NO_GAIN
        if entry is self.original:
            return self.measured.gain.inverse() if self.measured.gain else None
        for leader in reversed(self.leaders):
            if leader is entry:
                break
            if (gain := self.gain_over(leader, entry)) and (rest := self.over_best(leader)):
                return gain.times(rest)
        original = self.over_best(self.original)
        return entry.gain.times(original) if entry.gain and original else None

    def over_original(self, entry: Entry) -> Gain | None:
        if entry is self.original:
            return NO_GAIN if self.milliseconds(entry) else None
        gain, best = self.over_best(entry), NO_GAIN if self.best is self.original else self.measured.gain
        return gain.times(best) if gain and best else None

    def milliseconds(self, entry: Entry) -> float | None:
        """At the pace of the timing by which the best is reported."""
        latencies, gain = self.measured.latencies, self.over_best(entry)
        if not (latencies and gain):
            return None
        if entry is self.original:
            return statistics.geometric_mean(one.before_ms or one.after_ms for one in latencies)
        return statistics.geometric_mean(one.after_ms for one in latencies) / gain.speedup
