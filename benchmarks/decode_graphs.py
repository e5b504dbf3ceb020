"""Export the graphs that `benchmarks.decode_step` times. It needs no GPU.

    python -m benchmarks.decode_graphs DIR [SHAPE]...

Needs the extra `export`, onnxslim and onnxruntime-genai. The graphs are saved without their weights, which
are random anyway, so they are small enough to take to another machine.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import workbench as wb
from workbench.graph.writing import without_weights

SHARED = {"max_position_embeddings": 32768, "head_dim": 64, "architectures": ["LlamaForCausalLM"]}
SHAPES = {
    "llama-3.2-1b": {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "vocab_size": 32000,
    },
    "smollm2-135m": {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "vocab_size": 49152,
    },
}


def graphs(shape, scratch):
    import onnxslim
    import transformers

    checkpoint = scratch / "checkpoint"
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHARED, **SHAPES[shape])).save_pretrained(
        checkpoint
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained(checkpoint)  # the builder insists on one
    script = Path(importlib.util.find_spec("onnxruntime_genai").origin).parent / "models/builder.py"
    folders = ["-i", checkpoint, "-o", scratch / "genai", "-c", scratch / "cache"]
    subprocess.run([sys.executable, script, "-p", "fp16", "-e", "cuda", *folders], check=True)
    yield "genai", wb.load(scratch / "genai/model.onnx")
    wb.export(checkpoint, scratch / "export")
    exported = wb.load(scratch / "export/model.onnx").apply("fp16:keep_io_types=false")
    yield "exported", exported
    onnxslim.slim(
        str(exported.save(scratch / "fp16.onnx")), str(scratch / "slim.onnx"), save_as_external_data=True
    )
    yield "onnxslim", wb.load(scratch / "slim.onnx")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    arguments = parser.parse_args()
    for shape in arguments.shapes:
        (folder := arguments.folder / shape).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            for name, model in graphs(shape, Path(scratch)):
                onnx.save(without_weights(model.ir), folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
