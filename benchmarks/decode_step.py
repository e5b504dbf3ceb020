"""One decode step of a whole model on CUDA, from the export through each pass, beside other tools' models.

    python -m benchmarks.decode_step DIR/SHAPE [--lengths 1024,8192,32768]

`benchmarks.decode_graphs` writes the folder. Weights are random, the type is float16, and the batch is 1.
"""

import argparse
import statistics
import tempfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

import workbench as wb
from workbench.graph import writing
from workbench.kernels.images import kernel_variants
from workbench.model import Origin
from workbench.reports.tables import Table
from workbench.runtime import environment, host
from workbench.runtime.binding import Binding
from workbench.runtime.sessions import Target, kernel_library

NOISE = np.random.default_rng(0).standard_normal(1 << 20, np.float32)


def with_random_weights(path):
    model = ir.from_proto(onnx.load(path, load_external_data=False))
    for value in model.graph.initializers.values():
        if isinstance(value.const_value, ir.ExternalTensor):
            shape, noise = value.const_value.shape.numpy(), np.roll(NOISE, zlib.crc32(value.name.encode()))
            numbers = 1 + noise / 10 if len(shape) == 1 else noise / 50  # a norm's gains, or a layer
            value.const_value = ir.Tensor(np.resize(numbers.astype(value.const_value.dtype.numpy()), shape))
    return wb.Model(model, Origin(str(path), path.stem))


def variants(folder, capacity):
    exported = with_random_weights(folder / "exported.onnx")
    yield "as exported", exported
    yield "onnxslim", with_random_weights(folder / "onnxslim.onnx")
    yield "GenAI builder", with_random_weights(folder / "genai.onnx")
    yield "flash-decoding", (model := exported.apply("flash-decoding"))
    yield "+ static-cache", model.apply(wb.StaticCache(capacity))
    yield "llm-decode", exported.apply(wb.Recipe.load(f"llm-decode:max_length={capacity}"))


def step_inputs(model, length, shares_buffer):
    """A step that makes the cache `length` long. The builder's model gets a buffer of just that length."""
    cache = model.interface.cache
    capacity = cache.static_length or length
    heads, held = next(iter(cache.presents)).shape[1], capacity if shares_buffer else length - 1
    feed = {
        "input_ids": np.array([[7]]),
        "position_ids": np.array([[length - 1]]),
        "attention_mask": (np.arange(capacity) < length).astype(np.int64)[None],
    }
    past = np.zeros((1, heads, held, 64), np.float16)
    past[:, :, : length - 1] = np.resize(NOISE.astype(np.float16), (1, heads, length - 1, 64))
    return {value.name: feed.get(value.name, past) for value in model.ir.graph.inputs}


def timed(binding, options=None):
    """The median wall time of a step, and its logits."""
    times = [host.wall_ms(lambda: binding.run(options)) for _ in range(25)][5:]
    return statistics.median(times), binding.output("logits").astype(np.float32)


def measure(name, model, lengths, scratch, provider):
    """For each length: plain, with a CUDA graph (None where refused), and the logits."""
    cache = model.interface.cache
    shares_buffer = bool(cache.static_length) or name == "GenAI builder"
    library = kernel_library(kernel_variants(model.ir), ()) if provider == "cuda" else None
    path = model.save(scratch / "model.onnx", external_data=True)
    target = Target(path, provider, library=library, in_place=tuple(cache.names.items()) * shares_buffer)
    session, graphed = target.open(), None
    try:
        graphed = target.with_graph().open() if provider == "cuda" else None
    except wb.RunError as refusal:
        print(f"{name}: {refusal}")
    replayer, graph = None, None
    for number, length in enumerate(lengths):
        feed = step_inputs(model, length, shares_buffer)
        plain, logits = timed(Binding(session, target, feed))
        if graphed and (replayer is None or not cache.static_length):
            replayer, graph = Binding(graphed, target, feed), ort.RunOptions()
            graph.add_run_config_entry("gpu_graph_id", str(number))
            for key in feed.keys() - cache.names.keys() if cache.static_length else ():
                replayer.set_input(key, feed[key], resident=True)
        elif graphed:  # one graph serves a static cache at every length
            for key, array in feed.items():
                replayer.overwrite(key, array)
        replayed, logits = timed(replayer, graph) if graphed else (None, logits)
        yield plain, replayed, logits


def copy_rate():
    """Bytes read and written in a millisecond, by a copy within the device."""
    from cuda.bindings import runtime as cuda

    size = 1 << 30
    source, destination = (cuda.cudaMalloc(size)[1] for _ in range(2))

    def copy():
        for _ in range(10):
            cuda.cudaMemcpy(destination, source, size, cuda.cudaMemcpyKind.cudaMemcpyDeviceToDevice)
        cuda.cudaDeviceSynchronize()

    return 20 * size / min(host.wall_ms(copy) for _ in range(3))


def floor_bytes(model, length):
    """Each weight but the embedding table, and the cache, read once."""
    table = max(
        node.inputs[0].const_value.nbytes
        for node in model.ir.graph
        if node.op_type == "Gather" and node.inputs[0].const_value
    )
    cache = sum(past.shape[1] * length * 64 * 2 for past in model.interface.cache.presents)
    return writing.weight_bytes(model.ir) - table + cache


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lengths", default="1024,8192,32768")
    parser.add_argument("--provider", default="cuda")
    arguments = parser.parse_args()
    lengths, rows, reference = [int(text) for text in arguments.lengths.split(",")], [], None
    ort.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as scratch:
        for name, model in variants(arguments.folder, max(lengths)):
            plain, replayed, logits = zip(
                *measure(name, model, lengths, Path(scratch), arguments.provider), strict=True
            )
            if reference is None:
                reference, floors = logits, [floor_bytes(model, length) for length in lengths]
            error = max(
                np.linalg.norm(got - want) / np.linalg.norm(want)
                for got, want in zip(logits, reference, strict=True)
            )
            same_weights = name not in ("onnxslim", "GenAI builder")
            times = (
                " / ".join(f"{ms:.2f}" for ms in row) if row[0] else "refused" for row in (plain, replayed)
            )
            rows.append([name, str(len(model.ir.graph)), *times, f"{error:.1e}" if same_weights else "–"])
            print(*rows[-1], sep="   ")
    if arguments.provider == "cuda":
        rate = copy_rate()
        rows.append(
            [
                f"floor, at {rate / 1e9:.2f} TB/s",
                "",
                "",
                " / ".join(f"{size / rate:.2f}" for size in floors),
                "",
            ]
        )
    print(
        Table(
            ["model", "nodes", "plain, ms", "CUDA graph, ms", "logits against the export"], rows
        ).to_markdown()
    )
    print(f"\nAt {' / '.join(map(str, lengths))} tokens, on {environment.describe(arguments.provider)}.")


if __name__ == "__main__":
    main()
