"""The timing loop and the verdict, on made-up machines with the faults of real ones."""

import numpy as np
import pytest

from workbench.measure.stats import paired
from workbench.progress import Progress
from workbench.runtime import host
from workbench.runtime.sessions import Target


class Machine:
    """Runs take 8 ms. Its speed drifts, each session has a bias, and a run after another model's is cold."""

    def __init__(self, monkeypatch, seed, bias):
        self.random, self.bias, self.now, self.last = np.random.default_rng(seed), bias, 0.0, None
        monkeypatch.setattr(host.time, "perf_counter", lambda: self.now)
        monkeypatch.setattr(host, "_sessions", {})
        monkeypatch.setattr(host, "_clock", self.clock)
        monkeypatch.setattr(host, "_placement", lambda target: (1, 0))
        monkeypatch.setattr(Target, "open", lambda target, options: np.exp(self.random.normal(0, self.bias)))

    def clock(self, target, feed, events):
        session = host.opened(target)

        def run():
            cold, self.last = self.last is not target, target
            drift = 1 + 0.3 * np.sin(self.now)
            ms = (
                8
                * float(target.path.name)
                * session
                * drift
                * (1.7 if cold else 1)
                * self.random.normal(1, 0.02)
            )
            self.now += ms / 1e3
            return ms

        return run


class NoFeed:
    read = dict


@pytest.mark.parametrize(("work", "right"), [(1.0, "same"), (1.1, "slower")])
def test_the_verdict_is_right_19_times_in_20(work, right, monkeypatch, tmp_path):
    runs = [(Target(tmp_path / side / str(amount)), NoFeed) for side, amount in (("a", 1.0), ("b", work))]
    verdicts = []
    for seed in range(40):
        with monkeypatch.context() as patch:
            Machine(patch, seed, bias=0.025)
            before, after = host.time_in_turns(Progress(), runs, 2.0, False)
        verdicts.append(paired(before.rounds_ms, after.rounds_ms).verdict)
        assert max(before.rounds_ms) < 8 * 1.6  # no cold run counts
    assert verdicts.count(right) >= 38
