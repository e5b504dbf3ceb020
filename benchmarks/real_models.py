"""Each pass, and the whole chain, verified on real models.

    python -m benchmarks.real_models --exports DIR [--provider cuda] [NAME...]

Published ONNX files come from the Hugging Face hub. The others are exported into DIR, unless they are there.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

import workbench as wb
from workbench.graph.hub import download
from workbench.jobs.compare import compare_each
from workbench.measure.accuracy import Accuracy

PUBLISHED = {
    "MiniLM": "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx",
    "MiniLM int8": "hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx",
    "Piper": "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "Kokoro": "hf://onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx",
}
EXPORTED = {
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2/model.onnx"),
    "ResNet-50": ("microsoft/resnet-50", "resnet-50/model.onnx"),
    "Whisper encoder": ("openai/whisper-tiny", "whisper-tiny/encoder_model.onnx"),
    "Whisper decoder": ("openai/whisper-tiny", "whisper-tiny/model.onnx"),
}
EXACT = ("flash-decoding:splits=4", "gather-rewrite", "zero-point", "cleanup", "fix-dims", "fuse")
SIZES = {"phonemes": 12, "sequence_length": 12, "past_sequence_length": 37}
LOSSY = ("fp16", "quantize:bits=8")


def parser(description: str | None) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    found.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*PUBLISHED, *EXPORTED]))
    found.add_argument("--exports", type=Path, default=Path("build/exports"), metavar="DIR")
    return found


def model_files(names: list[str], exports: Path) -> dict[str, Path]:
    files = {}
    for name in names or [*PUBLISHED, *EXPORTED]:
        if name in PUBLISHED:
            files[name] = download(PUBLISHED[name])
            continue
        source, file = EXPORTED[name]
        files[name] = exports / file
        if not files[name].exists():
            wb.export(source, files[name].parent)
    return files


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def verdicts(model: wb.Model, columns: Mapping[str, list[str]], provider: str) -> dict[str, Accuracy]:
    """For each chain that changes the model. Those that take the same inputs share one reference run."""
    free = {str(dim) for value in model.ir.graph.inputs for dim in value.shape or ()}
    dims = {name: size for name, size in SIZES.items() if name in free}
    found = {}
    for pinned in (False, True):
        chosen = (title for title, texts in columns.items() if any("fix-dims" in t for t in texts) == pinned)
        tuned = {title: model.apply(*columns[title]) for title in chosen}
        tuned = {title: one for title, one in tuned.items() if any(step.rewritten for step in one.steps)}
        results = compare_each(model, list(tuned.values()), provider=provider, dims=dims, seconds=0)
        for title, result in zip(tuned, results, strict=True):
            found[title] = result.accuracy
            print(f"{title}: {cell(result.accuracy)}. {result.accuracy.reason}", file=sys.stderr, flush=True)
    return found


def cell(accuracy: Accuracy | None) -> str:
    if accuracy is None:
        return "–"
    errors = [output.rel_l2 for output in accuracy.outputs]
    worst = "" if not errors or None in errors else f" {max(filter(None, errors), default=0):.1g}"
    return f"{accuracy.qualified_verdict}{worst}"


def chains(model: wb.Model) -> Mapping[str, list[str]]:
    first = next(dim for dim in model.ir.graph.inputs[0].shape or () if not isinstance(dim, int))
    pinned = f"fix-dims:{first}={SIZES.get(str(first), 1)}"
    exact = [pinned if text == "fix-dims" else text for text in EXACT]
    alone = {text.partition(":")[0]: [text] for text in (*exact, *LOSSY)}
    return {**alone, "exact chain": exact, "whole chain": [*exact, *reversed(LOSSY)]}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--provider", default="cpu")
    arguments = options.parse_args()
    for number, (name, path) in enumerate(model_files(arguments.names, arguments.exports).items()):
        model = wb.load(path)
        columns = chains(model)
        if number == 0:
            print_row("model", *columns)
            print_row(*["---"] * (len(columns) + 1))
        found = verdicts(model, columns, arguments.provider)
        print_row(name, *(cell(found.get(title)) for title in columns))


if __name__ == "__main__":
    main()
