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
from workbench.jobs.compare import compare_each
from workbench.measure.recorded import effective_passes
from workbench.recipes import expand_sweep
from workbench.reports import sentences
from workbench.reports.sweeps import sweep_table

SPLITS = "flash-decoding:splits=" + "/".join(map(str, wb.FlashDecoding.options()["splits"].stops))
ZERO_POINTS = "zero-point:dtype=int8/int32/float16/float32"
# For each sample and size ({} is its own), the sweeps to run.
PLAN = {
    "attention": [({}, [[SPLITS]]), ({"total_sequence_length": 1024}, [[SPLITS]])],
    "decoder": [
        (
            {},
            [
                [SPLITS, "gather-rewrite", "zero-point"],
                ["flash-decoding", "gather-rewrite", ZERO_POINTS],
                ["flash-decoding", "zero-point"],
                ["flash-decoding", "gather-rewrite"],
                ["gather-rewrite", "zero-point"],
            ],
        )
    ],
    "detector": [({}, [["gather-rewrite"]])],
}


def record(name, provider, seconds):
    model = wb.load(f"sample:{name}")
    for dims, sweeps in PLAN[name]:
        candidates = [model.apply(*passes) for texts in sweeps for passes in expand_sweep(texts)]
        trials = tuple(compare_each(model, candidates, provider=provider, dims=dims, seconds=seconds))
        print(f"\n{name}: {sentences.method_sentence(trials[0])}")
        print(sweep_table(wb.Sweep(trials)).to_markdown())
        for candidate, trial in zip(candidates, trials, strict=True):
            yield replace(trial, passes=effective_passes(candidate), recorded=True)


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
