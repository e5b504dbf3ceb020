"""The eight decode shapes through `wb.compare`: as exported, in stock ONNX Runtime, and with the kernel.

python -m benchmarks.attention_layers [--provider cuda] [--shorten N]
"""

import argparse
import statistics

import numpy as np

import workbench as wb
from benchmarks.attention_shapes import SHAPES, exported_layer
from workbench.reports import sentences
from workbench.reports.tables import Table
from workbench.runtime import tensors


def in_float64(query, key, value, mask):
    batch, heads, queries, size = query.shape
    folded = query.astype(np.float64).reshape(batch, key.shape[1], -1, size)
    scores = (folded @ key.astype(np.float64).swapaxes(-1, -2)).reshape(batch, heads, queries, -1)
    scores = scores * float(np.float16(size**-0.5)) + mask  # the scale as the model stores it
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return (weights.reshape(*folded.shape[:3], -1) @ value.astype(np.float64)).reshape(query.shape)


def relative_error(model, inputs, want, provider):
    got = tensors.run(wb.session(model, provider), inputs)["output"]
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--provider", default="cuda")
    parser.add_argument("--shorten", type=int, default=1, help="divide the lengths, for a try on a CPU")
    arguments = parser.parse_args()
    rows, speedups = [], []
    for shape in (full._replace(length=full.length // arguments.shorten) for full in SHAPES):
        exported = wb.load(exported_layer(shape))
        tuned = exported.apply(wb.FlashDecoding())
        inputs = wb.make_inputs(exported, shape.dims())
        inputs["mask"][..., :5] = np.finfo(np.float16).min  # a little padding, so that the mask matters
        report = wb.compare(exported, tuned, provider=arguments.provider, inputs=inputs, seconds=0.5)
        want, latency = in_float64(**inputs), report.latency
        errors = [relative_error(model, inputs, want, arguments.provider) for model in (exported, tuned)]
        speedups.append(latency.speedup)
        rows.append(
            [
                str(shape),
                *(f"{ms * 1e3:.1f}" for ms in (latency.before_ms, latency.stock_ms, latency.after_ms)),
                f"{latency.speedup:.2f} ({latency.interval[0]:.2f} to {latency.interval[1]:.2f})",
                *map(sentences.error, errors),
                report.accuracy.verdict,
            ]
        )
    after = "fused" if latency.fused else "after"
    header = ["shape", "as exported, µs", "stock, µs", f"{after}, µs", "speed-up", "error, as exported"]
    print(Table([*header, f"error, {after}", "verdict"], rows).to_markdown())
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups):.2f}")
    print(f"{sentences.where(report)}; {latency.method}.")


if __name__ == "__main__":
    main()
