"""Record the samples' GPU runs, which the widget shows beside a live run on a machine with no GPU.

    python -m benchmarks.record_samples [--output sample_models/recorded]

Run it again when a sample, one of its passes or the kernel changes.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import workbench as wb
from workbench.files import write_text
from workbench.measure.recorded import effective_passes
from workbench.reports import sentences, tables

SPLITS = "flash-decoding:splits=" + "/".join(map(str, wb.FlashDecoding.options()["splits"].stops))
ZERO_POINTS = "zero-point:dtype=int8/int32/float16/float32"
# For each sample, the sweeps to run at each size; {} is the sample's own.
PLAN = {
    "attention": [
        ({}, [SPLITS]),
        ({"total_sequence_length": 1024}, [SPLITS]),
        ({"total_sequence_length": 131072}, [SPLITS]),
    ],
    "decoder": [
        ({}, [SPLITS, "gather-rewrite", "zero-point"]),
        ({}, ["flash-decoding", "gather-rewrite", ZERO_POINTS]),
        ({}, ["flash-decoding", "zero-point"]),
        ({}, ["flash-decoding", "gather-rewrite"]),
        ({}, ["gather-rewrite", "zero-point"]),
        ({"past_sequence_length": 8191}, [SPLITS, "gather-rewrite", "zero-point"]),
    ],
    "detector": [({}, ["gather-rewrite"]), ({"batch_size": 32}, ["gather-rewrite"])],
}


def record(name, provider, seconds):
    model = wb.load(f"sample:{name}")
    for dims, passes in PLAN[name]:
        sweep = wb.sweep(model, passes, provider=provider, dims=dims, seconds=seconds)
        print(f"\n{name}: {sentences.method_sentence(sweep.trials[0])}")
        print(tables.sweep_table(sweep).to_markdown())
        for trial in sweep.trials:
            yield replace(trial, passes=effective_passes(model.apply(*trial.passes)), recorded=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("samples", nargs="*", default=list(PLAN))
    parser.add_argument("--output", type=Path, default=Path("sample_models/recorded"))
    parser.add_argument("--provider", default="cuda")
    parser.add_argument("--seconds", type=float, default=0.5)
    arguments = parser.parse_args()
    for name in arguments.samples:
        runs = record(name, arguments.provider, arguments.seconds)
        write_text(
            arguments.output / f"{name}.jsonl", "".join(json.dumps(run.to_dict()) + "\n" for run in runs)
        )


if __name__ == "__main__":
    main()
