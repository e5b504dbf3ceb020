"""Latency, file size and error of each gather pattern, before and after `gather-rewrite`.

    python -m benchmarks.gather_patterns --provider cuda

Each Gather stands between two Relus, in float16, so that neither model can hand its input straight back.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper

import workbench as wb
from workbench.graph.arrays import Array
from workbench.reports import sentences
from workbench.reports.tables import Table

HEADER = [
    "pattern",
    "input",
    "becomes",
    "before",
    "after",
    "change",
    "file before",
    "file after",
    "relative error",
]


def patterns(channels: int, side: int) -> Iterator[tuple[str, tuple[int, ...], int, list[Array]]]:
    """A name, the input's shape, the axis, and the indices of each Gather."""
    image, order = (1, channels, side, side), np.arange(channels)
    yield "identity", image, 1, [order]
    yield "every 2nd column", image, 3, [np.arange(0, side, 2)]
    yield "range of channels", image, 1, [order[channels // 4 : -channels // 4]]
    yield "channel shuffle", image, 1, [order.reshape(4, -1).T.ravel()]
    yield "roll of columns", image, 3, [np.roll(np.arange(side), 3)]
    yield "windows of 3 columns", image, 3, [np.arange(side - 2)[:, None] + np.arange(3)]
    yield "Q, K and V from one tensor", (channels * side // 4, 3, 4 * side), 1, list(np.arange(3))
    flat = np.arange(channels * side * side // 4)
    yield "flat transpose", flat.shape, 0, [flat.reshape(-1, 4 * side).T]
    yield (
        "flat upsample by 2",
        (flat.size // 4,),
        0,
        [flat[: flat.size // 4].reshape(-1, side).repeat(2, 0).repeat(2, 1)],
    )


def build(shape: tuple[int, ...], axis: int, gathers: list[Array]) -> wb.Model:
    half = onnx.TensorProto.FLOAT16
    nodes, outputs, stored = [helper.make_node("Relu", ["x"], ["data"])], [], []
    for number, indices in enumerate(gathers):
        stored.append(onnx.numpy_helper.from_array(np.asarray(indices, np.int64), f"indices{number}"))
        nodes.append(helper.make_node("Gather", ["data", f"indices{number}"], [f"picked{number}"], axis=axis))
        nodes.append(helper.make_node("Relu", [f"picked{number}"], [f"y{number}"]))
        picked = (*shape[:axis], *indices.shape, *shape[axis + 1 :])
        outputs.append(helper.make_tensor_value_info(f"y{number}", half, picked))
    graph = helper.make_graph(
        nodes, "gather", [helper.make_tensor_value_info("x", half, shape)], outputs, stored
    )
    return wb.load(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--provider", default="auto")
    parser.add_argument("--quick", action="store_true", help="small tensors, to try the script on a CPU")
    arguments = parser.parse_args()
    rows, fallbacks, method = [], 0, ""
    for name, shape, axis, gathers in patterns(*((16, 64) if arguments.quick else (128, 256))):
        before = build(shape, axis, gathers)
        after = before.apply(wb.GatherRewrite())
        report = wb.compare(before, after, provider=arguments.provider, seconds=0.3)
        if not (latency := report.latency) or len(after.steps[0].rewritten) != len(gathers):
            raise SystemExit(f"{name} was not rewritten, or did not run:\n{report}")
        operators = dict.fromkeys(node.op_type for node in after.ir.graph if node.op_type != "Relu")
        fallbacks, method = fallbacks + latency.after_cpu_nodes, latency.method
        rows.append(
            [
                name,
                " × ".join(map(str, shape)),
                ", ".join(operators) or "nothing",
                *map(sentences.duration, (latency.before_ms, latency.after_ms)),
                sentences.change(latency),
                *(sentences.size(model.to_proto().ByteSize()) for model in (before, after)),
                sentences.error(report.accuracy.worst_rel_l2),
            ]
        )
    print(Table(HEADER, rows).to_markdown())
    fallen = "" if report.provider == "cpu" else f" Nodes that fell back to the CPU: {fallbacks}."
    print(f"\n{sentences.where(report)}; float16, between two Relus; {method}.{fallen}")


if __name__ == "__main__":
    main()
