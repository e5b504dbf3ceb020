"""How often the latency verdict is right: a model against a copy of itself, and against 10% more work.

python -m benchmarks.verdict_rates [--provider cuda] [--tries 20] [--models NAME,...] [--rounds FILE.json]

With --simulate nothing runs: the rounds are drawn at random, with the faults of real machines.
Otherwise each try writes both models anew and opens new sessions. The exit status is 1 below 19 right in 20.
"""

import argparse
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from workbench.jobs.compare import DEFAULT_SECONDS
from workbench.jobs.runner import Runner
from workbench.jobs.timing import TimingModes, measure_latencies
from workbench.measure.inputs import InputMaker
from workbench.measure.stats import paired
from workbench.reports import sentences
from workbench.reports.tables import Table
from workbench.runtime.rounds import FEWEST_GROUPS, ROUNDS_PER_GROUP

# Layers, rows and width. On CUDA ten layers are timed by events, and forty by the wall clock.
MODELS = {"compute": (10, 512, 512), "memory": (10, 1, 1024), "overhead": (40, 16, 128)}
# The spread of each round, of each new session, and between two files; and the share of rounds that stall.
MACHINES = {
    "quiet": (0.01, 0, 0.005, 0),
    "sessions differ": (0.02, 0.025, 0, 0),
    "stalls": (0.02, 0, 0.01, 0.15),
    "rough": (0.03, 0.05, 0, 0.1),
}


def simulate(tries):
    random, rows = np.random.default_rng(0), []

    def times(count, each_round, each_session, each_file, stalls):
        per_session = ROUNDS_PER_GROUP if count >= FEWEST_GROUPS * ROUNDS_PER_GROUP else count
        sessions = np.repeat(random.normal(0, each_session, count), per_session)[:count]
        logs = random.normal(0, each_round, count) + sessions + random.normal(0, each_file)
        return np.exp(logs) * (1 + (random.random(count) < stalls) * random.random(count))

    for (name, noise), count in itertools.product(MACHINES.items(), (7, 24, 60)):
        rows.append([name, str(count)])
        for work, right in ((1, "same"), (1.05, "slower"), (1.1, "slower")):
            gains = (paired(times(count, *noise), work * times(count, *noise)) for _ in range(tries))
            rows[-1].append(f"{sum(gain.verdict == right for gain in gains)} of {tries}")
    print(Table(["machine", "rounds", "itself: same", "+5%: slower", "+10%: slower"], rows).to_markdown())


def stack(layers, rows, width):
    """Layers of equal work, each with weights of its own."""
    body = "".join(f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(p{i})\n" for i in range(layers))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> '
        f"stack (float[{rows}, {width}] h0) => (float[{rows}, {width}] h{layers}) {{ {body} }}"
    )
    random = np.random.default_rng(0)
    for i in range(layers):
        weight = random.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return model


def one_try(runner, first, second, seconds):
    before, after, progress = wb.load(first), wb.load(second), wb.Progress()
    inputs = InputMaker(before).sets(after, {}, None)[0]
    with runner.temporarily(progress):
        return measure_latencies(
            runner, before, [after], inputs, seconds, TimingModes(graphs=False), progress
        )[0][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--provider", default="cuda")
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--seconds", type=float, default=DEFAULT_SECONDS)
    parser.add_argument("--rounds", type=Path, help="a file for the time of every round")
    parser.add_argument("--simulate", action="store_true")
    arguments = parser.parse_args()
    if arguments.simulate:
        return simulate(arguments.tries)
    rows, rounds, is_reliable = [], {}, True
    with Runner(arguments.provider, None, wb.Progress()) as runner:
        for name in arguments.models.split(","):
            layers, *sizes = MODELS[name]
            model, cells = stack(layers, *sizes), []
            for right, other in (("same", model), ("slower", stack(layers * 11 // 10, *sizes))):
                tries = [one_try(runner, model, other, arguments.seconds) for _ in range(arguments.tries)]
                hits, ratios = sum(one.verdict == right for one in tries), [1 / one.speedup for one in tries]
                cells += [f"{hits} of {len(tries)}", f"{min(ratios):.3f} to {max(ratios):.3f}"]
                is_reliable &= hits >= 0.95 * len(tries)
                print(f"{name}, {right}: {cells[-2]}, {cells[-1]}", file=sys.stderr, flush=True)
                rounds[f"{name}, {right}"] = [one.rounds_ms for one in tries]
                if arguments.rounds:
                    arguments.rounds.write_text(json.dumps(rounds))
            rows.append(
                [name, sentences.duration(tries[0].before_ms), *cells, tries[0].method.partition(";")[0]]
            )
        header = ["bound by", "latency", "itself: same", "time ratio", "+10%: slower", "time ratio", "clock"]
        print(f"{Table(header, rows).to_markdown()}\n\n{runner.environment}")
    return 0 if is_reliable else 1


if __name__ == "__main__":
    raise SystemExit(main())
