"""The body of a FlashDecode call in stock ONNX Runtime, against the layer as exported.

python -m benchmarks.portable_body [--provider cuda] [--dtype float16] [--shorten N] [--splits auto,4,16,64]
"""

import argparse
import statistics

import workbench as wb
from benchmarks.attention_shapes import SHAPES, Shape, exported_layer
from workbench.jobs.compare import compare_each
from workbench.reports import sentences
from workbench.reports.tables import Table

PREFILL = (Shape(1, 12, 12, 512, 64), Shape(1, 32, 8, 512, 128))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--provider", default="cuda")
    parser.add_argument("--dtype", default="float16", choices=["float16", "float32"])
    parser.add_argument("--shorten", type=int, default=1, help="divide the decode lengths, for a CPU")
    parser.add_argument("--splits", default="auto,4,16,64")
    parser.add_argument("--seconds", type=float, default=0.3, help="spent on each timing")
    arguments = parser.parse_args()
    counts = arguments.splits.split(",")
    decode = [(shape._replace(length=shape.length // arguments.shorten), 1) for shape in SHAPES]
    rows, speedups = [], {count: [] for count in counts}
    for shape, queries in (*decode, *((shape, shape.length) for shape in PREFILL)):
        exported = wb.load(exported_layer(shape, arguments.dtype))
        reports = list(
            compare_each(
                exported,
                [exported.apply(f"flash-decoding:splits={count}") for count in counts],
                provider=arguments.provider,
                dims=shape.dims(queries),
                inputs=None,
                provider_options=None,
                tolerance=None,
                seconds=arguments.seconds,
                progress=wb.Progress(),
            )
        )
        cells = []
        for count, report in zip(counts, reports, strict=True):
            speedups[count].append(report.latency.before_ms / report.latency.stock_ms)
            wrong = "" if report.accuracy.verdict == "pass" else f" ({report.accuracy.verdict})"
            cells.append(f"{speedups[count][-1]:.2f}{wrong}")
        rows.append([str(shape), str(queries), f"{reports[0].latency.before_ms * 1e3:.1f}", *cells])
    rows.append(
        ["geometric mean", "", "", *(f"{statistics.geometric_mean(s):.2f}" for s in speedups.values())]
    )
    header = ["shape", "queries", "as exported, µs", *(f"speed-up, {count}" for count in counts)]
    print(Table(header, rows).to_markdown())
    print(f"\n{arguments.dtype}; {sentences.where(reports[0])}; {reports[0].latency.method}.")


if __name__ == "__main__":
    main()
