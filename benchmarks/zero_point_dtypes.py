"""Latency, file size and error of one MatMulNBits layer with each type of zero point.

    python -m benchmarks.zero_point_dtypes --provider cuda

Activations are float16. Each error is against the reference run of its group's first model.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper

import workbench as wb
from workbench.graph import nbits, writing
from workbench.graph.arrays import Array
from workbench.jobs.compare import compare_each
from workbench.reports import sentences
from workbench.reports.tables import Table

HEADER = [
    "bits",
    "rows",
    "zero points",
    "latency",
    "against the first",
    "weights",
    "relative error",
    "CPU nodes",
]
BLOCK_SIZE = 32
DTYPES = ("int8", "int32", "float16", "float32")


def as_model(node: onnx.NodeProto, tensors: dict[str, Array], rows: int, k: int, n: int) -> wb.Model:
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, [rows, width])
        for name, width in (("x", k), ("y", n))
    )
    stored = [onnx.numpy_helper.from_array(array, name) for name, array in tensors.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(nbits.DOMAIN, 1)]
    graph = helper.make_graph([node], "layer", [x], [y], stored)
    return wb.load(helper.make_model(graph, ir_version=10, opset_imports=opsets))


def groups(k: int, n: int) -> Iterator[tuple[int, int, dict[str, wb.Model]]]:
    """Bits, rows, and models that compute the same, by label."""
    rng, blocks = np.random.default_rng(0), k // BLOCK_SIZE

    def layer(tensors: dict[str, Array], bits: int, rows: int) -> wb.Model:
        node = helper.make_node(
            "MatMulNBits",
            ["x", *tensors],
            ["y"],
            domain=nbits.DOMAIN,
            K=k,
            N=n,
            bits=bits,
            block_size=BLOCK_SIZE,
        )
        return as_model(node, tensors, rows, k, n)

    def random(bits: int) -> dict[str, Array]:
        return {
            "w": rng.integers(256, size=(n, blocks, BLOCK_SIZE * bits // 8), dtype=np.uint8),
            "scales": (rng.uniform(0.5, 1, (n, blocks)) / 2**bits / 16).astype(np.float16),
            "zeros": nbits.pack(rng.integers(2**bits, size=(n, blocks)), bits),
        }

    four = random(4)
    dense = (
        nbits.dequantize(
            four["w"], four["scales"], four["zeros"], None, k=k, n=n, bits=4, block_size=BLOCK_SIZE
        )
        .astype(np.float16)
        .T
    )
    for bits, rows, dtypes in (
        (4, 1, DTYPES),
        (4, 16, DTYPES),
        (8, 1, ("int8", "float16")),
        (2, 1, ("float16",)),
    ):
        packed = layer(four if bits == 4 else random(bits), bits, rows)
        models = {"uint8": packed, **{dtype: packed.apply(f"zero-point:dtype={dtype}") for dtype in dtypes}}
        if bits == 4:
            matmul = helper.make_node("MatMul", ["x", "w"], ["y"])
            models["none: dense float16 MatMul"] = as_model(matmul, {"w": dense}, rows, k, n)
        yield bits, rows, models

    default = layer({**four, "zeros": np.full_like(four["zeros"], 0x88)}, 4, 1)
    yield 4, 1, {"uint8, all 8": default, "dropped": default.apply("zero-point")}
    regrouped = layer({**four, "g_idx": rng.permutation(np.arange(k, dtype=np.int32) // BLOCK_SIZE)}, 4, 1)
    yield 4, 1, {"uint8 with g_idx": regrouped, "uint8, columns sorted": regrouped.apply("zero-point")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--provider", default="auto")
    parser.add_argument("--quick", action="store_true", help="a small layer, to try the script on a CPU")
    arguments = parser.parse_args()
    k, n = (512, 512) if arguments.quick else (4096, 14336)
    table, method = [], ""
    for bits, rows, models in groups(k, n):
        (first_label, first), *others = models.items()
        reports = list(
            compare_each(
                first,
                [model for _, model in others],
                provider=arguments.provider,
                dims=None,
                inputs=None,
                provider_options=None,
                tolerance=None,
                seconds=0.25,
                progress=wb.Progress(),
            )
        )
        timing, outputs = reports[0].latency, reports[0].accuracy.outputs
        own_error = outputs[0].before_rel_l2 if outputs else None
        lines = [
            (
                first_label,
                first,
                timing.before_ms if timing else None,
                "",
                own_error,
                timing and timing.before_cpu_nodes,
            )
        ]
        for (label, model), report in zip(others, reports, strict=True):
            timing, error = report.latency, report.accuracy.worst_rel_l2
            change = sentences.change(timing) if timing else "does not run"
            lines.append((label, model, report.latency_ms, change, error, timing and timing.after_cpu_nodes))
            method = timing.method if timing else method
        for label, model, milliseconds, change, error, cpu_nodes in lines:
            fallen = "–" if cpu_nodes is None or report.provider == "cpu" else str(cpu_nodes)
            size = sentences.size(writing.weight_bytes(model.ir))
            latency = sentences.duration(milliseconds)
            table.append([str(bits), str(rows), label, latency, change, size, sentences.error(error), fallen])
    print(Table(HEADER, table).to_markdown())
    print(f"\n{sentences.where(report)}; K {k}, N {n}, blocks of {BLOCK_SIZE}, float16; {method}.")


if __name__ == "__main__":
    main()
