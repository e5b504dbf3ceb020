"""A machine that runs nothing: recipes are really applied, and their times and errors come from a formula."""

import functools
import math

import numpy as np

import workbench as wb
from tests.helpers import parse
from workbench.jobs.trials import TrialRequest
from workbench.jobs.tune import run_search
from workbench.jobs.tune.budget import Budget
from workbench.jobs.tune.runner import SearchRunner
from workbench.jobs.tune.space import Space
from workbench.measure.accuracy import Accuracy, OutputError
from workbench.measure.latency import summarize
from workbench.measure.scores import Score
from workbench.recipes import parse_pass
from workbench.runtime.environment import Environment
from workbench.runtime.host import Timing

WHERE = Environment("cuda", "A formula", {"onnxruntime": "0"}, "2026-01-01")
ATTENTION = """
    kt = Transpose<perm=[0,1,3,2]>(k)
    s = MatMul(q, kt)
    p = Softmax<axis=-1>(s)
    o = MatMul(p, v)
"""
PORTS = "float[1,2,1,32] q, float[1,2,length,32] k, float[1,2,length,32] v"


@functools.cache
def attention():
    return parse(f"g ({PORTS}) => (float[1,2,1,32] o) {{ {ATTENTION} }}")


@functools.cache
def block():
    """An attention, two families of gathers, something to clean up, and four layers."""
    layers = "".join(f"[layer{at}] h{at + 1} = MatMul(h{at}, w{at})\n" for at in range(4))
    text = f"""g ({PORTS}) => (float[1,2,1,32] h4, float[1,2,1,16] even) {{
        {ATTENTION}
        same = Identity(o)
        [stride] even = Gather<axis=3>(same, evens)
        [roll] h0 = Gather<axis=3>(same, rolled)
        {layers}
    }}"""
    weights = {f"w{at}": np.random.default_rng(at).standard_normal((32, 32), np.float32) for at in range(4)}
    return parse(text, evens=np.arange(0, 32, 2), rolled=np.roll(np.arange(32), 5), **weights)


@functools.cache
def applied(model, passes):
    return applied(model, passes[:-1]).apply(passes[-1]) if passes else model


@functools.cache
def by_name(passes):
    return {one.name: one for one in map(parse_pass, passes)}


class Machine:
    """`time(passes by name, dims)` is in milliseconds, or None where the model does not run.

    Its pace jumps by 40% now and then, each round has `noise`, and each session is a little off for good.
    """

    def __init__(
        self, time, error=lambda passes: 0.0, *, noise=0.01, seed=0, own_error=0.0, opening=0.1, width=1
    ):
        self._time, self._error, self._noise, self._own_error = time, error, noise, own_error
        self._random, self._opening, self._offsets = np.random.default_rng(seed), opening, {}
        self.width, self.where = width, WHERE
        self.now, self.raced, self.checks = 0.0, [], []

    def rewritten(self, model, passes, progress):
        return applied(model, tuple(passes))

    def all(self, trials, progress, strict):
        self.now += 2 * self._opening * len(trials)
        self.checks += [trial.passes for trial in trials]
        return [self._result(trial, self._accuracy(trial), None) for trial in trials]

    def races(self, fields, progress):
        """Each worker has a pace of its own, and they run side by side."""
        began, results = self.now, list(map(self._race, fields))
        self.now = began + (self.now - began) / min(self.width, len(fields))
        return results

    def _race(self, trials):
        dims, recipes = trials[0].dims, [(), *(trial.passes for trial in trials)]
        times = [self._time(by_name(passes), dims) for passes in recipes]
        round_seconds = 5 * sum(filter(None, times)) / 1e3 or 1
        count = int(np.clip(trials[0].seconds / round_seconds, 7, 60))
        self.now += count * round_seconds + self._opening * len(set(recipes) - self._offsets.keys())
        self.raced.append((recipes[1:], count))
        pace = np.where(
            np.cumsum(self._random.random(count + 1) < 0.1)[1:] % 2, 1.4, 1
        ) * self._random.uniform(1, 2)
        before, *afters = (self._rounds(*one, pace) for one in zip(recipes, times, strict=True))
        unverified = Accuracy("error", "Not verified.")
        return [
            self._result(trial, unverified, after and _latency(before, after))
            for trial, after in zip(trials, afters, strict=True)
        ]

    def _rounds(self, passes, time, pace):
        offset = self._offsets.setdefault(passes, self._random.uniform(0.995, 1.005))
        return time and tuple(time * offset * pace * self._random.lognormal(0, self._noise, len(pace)))

    def _accuracy(self, trial):
        passes = by_name(trial.passes)
        if self._time(passes, trial.dims) is None:
            return Accuracy("fail", "The second model does not run.")
        error = math.hypot(self._error(passes), self._own_error)
        allowed = max(1e-4 if trial.tolerance is None else trial.tolerance, 2 * self._own_error)
        output = OutputError("y", error, error, 0.0, self._own_error, error, allowed, error <= allowed)
        return Accuracy("pass" if output.passed else "fail", f"Off by {error}.", (output,))

    def _result(self, trial, accuracy, latency):
        why = None if latency or not trial.seconds else "It was refused."
        return wb.Comparison(
            "g", "", trial.passes, trial.dims, self.where, accuracy, latency, why_untimed=why
        )


def _latency(before, after):
    return summarize(before and Timing(before, 0, 0), Timing(after, 0, 0), None, "made up")


class Task:
    """Stands for a judge: `drop(passes by name)` is the share of the score that a recipe loses."""

    name = "a formula"

    def __init__(self, drop, max_drop):
        self._drop, self.max_drop, self.scored = drop, max_drop, []

    def prepare(self, progress):
        pass

    def evaluate(self, model, progress):
        self.scored.append(passes := tuple(step.text for step in model.steps))
        score = Score("score", 1.0, 1 - self._drop(by_name(passes)))
        return wb.Evaluation(self.name, "g", passes, (score,), self.max_drop, 1, "example", "", WHERE)


def search(
    model,
    machine,
    *,
    tolerance=None,
    seconds=600,
    shapes=({},),
    passes=(),
    without=(),
    watcher=None,
    goal=None,
):
    space, budget = (
        Space(passes, without, lossy=bool(tolerance or goal)),
        Budget(seconds, lambda: machine.now),
    )
    request = TrialRequest(tolerance=tolerance)
    return run_search(
        SearchRunner(machine, request, model, space, shapes, False, budget, wb.Progress(), goal), watcher
    )
