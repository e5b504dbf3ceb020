"""The split count that `wb.tune` finds, against the best of every count, for the eight decode shapes.

python -m benchmarks.tuned_splits [--provider cuda] [--most 128] [--shorten N] [--shapes 0,1]
"""

import argparse

import workbench as wb
from benchmarks.attention_shapes import SHAPES, exported_layer
from workbench.jobs.runner import Runner
from workbench.jobs.timing import TimingModes, measure_latencies
from workbench.measure.inputs import Draw, InputMaker
from workbench.measure.recorded import split_count
from workbench.measure.stats import paired
from workbench.reports.tables import Table

AT_ONCE, LEADERS = 22, 4


def race(runner, model, inputs, counts, seconds):
    """The latency of each count, in new sessions that take turns with the original."""
    progress, modes = wb.Progress(), TimingModes(graphs=False, stock=False)
    with runner.temporarily(progress):
        models = [model.apply(wb.FlashDecoding(splits=count)) if count else model for count in counts]
        timed = measure_latencies(runner, model, models, inputs, seconds, modes, progress)
    return {count: latency for count, (latency, _) in zip(counts, timed, strict=True)}


def measurements(tuning):
    """Every time that a candidate was timed or checked, the winner's timing without the kernel included."""
    stock = sum(bool(run.latency.fused and run.latency.stock_ms) for run in tuning.comparisons)
    return stock + sum(trial.timings + bool(trial.accuracy) for trial in tuning.trials)


def row(runner, shape, counts):
    model = wb.load(exported_layer(shape))
    others = ["gather-rewrite", "zero-point", "cleanup", "fuse"]
    tuning = wb.tune(model, provider=runner.provider, dims=shape.dims(), without=others, fresh=True)
    tuned = split_count(tuning.best.passes)

    maker = InputMaker(model)
    inputs, swept = maker.generate(maker.sizes(shape.dims()), Draw()), {}
    for start in range(0, len(counts), AT_ONCE):
        swept |= race(runner, model, inputs, counts[start : start + AT_ONCE], 0.2)
    # The least of many noisy figures is too low, so the leaders are timed again, beside the tuned count.
    leaders = sorted(swept, key=lambda count: -swept[count].speedup)[:LEADERS]
    final = race(runner, model, inputs, list(dict.fromkeys([tuned, *leaders])), 1.0)
    best = min(leaders, key=lambda count: final[count].after_ms)
    excess = paired(final[tuned].rounds_ms["after"], final[best].rounds_ms["after"])
    return [
        str(shape),
        *(str(count) for count in (tuned or "none", best)),
        *(f"{final[count].after_ms * 1e3:.2f}" for count in (tuned, best)),
        f"{excess.speedup:.3f} ({excess.low:.3f} to {excess.high:.3f})",
        f"{measurements(tuning)} of {len(counts)}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--provider", default="cuda")
    parser.add_argument(
        "--most", type=int, default=128, help="the sweep tries auto and every count up to this"
    )
    parser.add_argument("--shorten", type=int, default=1, help="divide the lengths, for a try on a CPU")
    parser.add_argument("--shapes", default="0,1,2,3,4,5,6,7", help="positions among the eight")
    arguments = parser.parse_args()
    header = ["shape", "tuned", "sweep's best", "tuned, µs", "best, µs", "tuned / best", "trials"]
    print(Table(header, []).to_markdown())
    with Runner(arguments.provider, None, wb.Progress()) as runner:
        for shape in (SHAPES[int(position)] for position in arguments.shapes.split(",")):
            shortened = shape._replace(length=shape.length // arguments.shorten)
            cells = row(runner, shortened, ["auto", *range(1, arguments.most + 1)])
            print(Table(header, [cells]).to_markdown().splitlines()[-1], flush=True)
        print(f"\nMeasured on {runner.environment}.")


if __name__ == "__main__":
    main()
