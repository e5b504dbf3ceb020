"""One decode step of Whisper-small and of T5-small with random weights, as exported and after llm-decode.

    python -m benchmarks.pairs [--provider cuda] [--layers N] [NAME]...

It needs the extra `export`. The cross-attention reads 1,500 positions in Whisper and 128 in T5.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import workbench as wb

PAST = 32
ENCODED = {"whisper-small": 1500, "t5-small": 128}


def build(name, layers):
    import transformers

    if name == "t5-small":
        return transformers.T5ForConditionalGeneration(transformers.T5Config(num_layers=layers or 6))
    sizes = {"layers": layers or 12, "attention_heads": 12, "ffn_dim": 3072}
    both = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    return transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(d_model=768, **both))


def export_decoder(name, layers, path):
    import torch

    from workbench.checkpoints import checkpoint, graphs, tracing

    torch.manual_seed(0)
    model = build(name, layers).eval().requires_grad_(False)
    model.set_attn_implementation("eager")
    with checkpoint.quiet():
        tracing.write(graphs.graphs_of(model)[-1], path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(ENCODED))
    parser.add_argument("--provider", default="cuda")
    parser.add_argument("--layers", type=int, help="fewer layers, for a quick try")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2, get_context("spawn")) as pool:
        exports = {
            n: pool.submit(export_decoder, n, arguments.layers, Path(folder, f"{n}.onnx"))
            for n in arguments.names
        }
        for name, path in {name: export.result() for name, export in exports.items()}.items():
            model = wb.load(path)
            dims = {"past_sequence_length": PAST, "encoder_sequence_length": ENCODED[name]}
            result = wb.compare(
                model, model.apply("llm-decode"), provider=arguments.provider, dims=dims, seconds=0.5
            )
            print(f"{name}\n{result}\n", flush=True)


if __name__ == "__main__":
    main()
