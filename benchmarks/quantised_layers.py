"""One 4-bit layer after `compile`, beside MatMulNBits, PyTorch's 4-bit kernel and dense float16. Needs a GPU.

python -m benchmarks.quantised_layers
"""

import statistics
from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime
import torch

import workbench as wb
from benchmarks.kernel_timing import Timer, bound_run
from workbench import kernels
from workbench.graph import nbits
from workbench.kernels.images import kernel_variants

SHAPES = [(4096, 14336), (2048, 16384), (8192, 2048)]  # K and N
ROWS = (1, 4, 16, 64, 128, 192, 256, 384, 512, 1024, 2048)
BLOCK_SIZE = 32
PEERS = ("MatMulNBits", "PyTorch", "dense")


def layer(k: int, n: int, zero_points: str) -> wb.Model:
    random, blocks = np.random.default_rng(0), k // BLOCK_SIZE
    points = random.integers(0, 16, (n, blocks), np.uint8)
    arrays = {
        "w": random.integers(0, 256, (n, blocks, BLOCK_SIZE // 2), np.uint8),
        "scales": ((1 + random.random(n * blocks)) / 400).astype(np.float16),
        "points": nbits.pack(points, 4).ravel() if zero_points == "uint8" else points.astype(zero_points),
    }
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
        layer (float16[rows, {k}] x) => (float16[rows, {n}] y) {{
            y = com.microsoft.MatMulNBits<K={k}, N={n}, bits=4, block_size={BLOCK_SIZE}>(x, w, scales, points)
        }}""")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in arrays.items())
    return wb.load(proto)


def torch_runs(x: torch.Tensor, n: int) -> dict[str, Callable[[], object]]:
    """PyTorch's 4-bit kernel takes bfloat16 only."""
    k, brain = x.shape[1], x.bfloat16()
    dense = torch.randn(n, k, dtype=torch.float16, device="cuda")
    packed = torch._convert_weight_to_int4pack(
        torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda"), 8
    )
    scales = torch.rand(k // BLOCK_SIZE, n, 2, dtype=torch.bfloat16, device="cuda")
    return {
        "PyTorch": lambda: torch._weight_int4pack_mm(brain, packed, BLOCK_SIZE, scales),
        "dense": lambda: torch.nn.functional.linear(x, dense),
    }


def main() -> None:
    onnxruntime.preload_dlls()
    timer, gains, costs = Timer(), [], []
    print(f"{torch.cuda.get_device_name()}, ONNX Runtime {onnxruntime.__version__}, µs\n")
    header = ["K × N", "rows", "ours", "ours, float16 zero points", *PEERS, "difference"]
    print(f"| {' | '.join(header)} |\n{'| --- ' * len(header)}|")
    for k, n in SHAPES:
        stock = layer(k, n, "uint8")
        ours = {"ours": stock.apply("compile"), "float": layer(k, n, "float16").apply("compile")}
        library = kernels.library(variants=[v for model in ours.values() for v in kernel_variants(model.ir)])
        for rows in ROWS:
            x = torch.randn(rows, k, dtype=torch.float16, device="cuda")
            models = ours | {"MatMulNBits": stock}
            y = {name: x.new_empty(rows, n) for name in models}
            runs = {
                name: bound_run(m.to_proto(), {"x": x, "y": y[name]}, library) for name, m in models.items()
            }
            times = timer.microseconds(runs | torch_runs(x, n))
            wanted = y["MatMulNBits"].float()
            difference = max((y[name] - wanted).norm() / wanted.norm() for name in ours)
            cells = [
                f"{k} × {n}",
                str(rows),
                *(f"{time:.1f}" for time in times.values()),
                f"{difference:.0e}",
            ]
            print(f"| {' | '.join(cells)} |")
            gains += [min(times[peer] for peer in PEERS) / times["ours"]] * (rows <= 16)
            costs += [times["ours"] / times["dense"]] * (rows > 16)
    mean = statistics.geometric_mean(gains)
    print(f"\nUp to 16 rows, against the best peer: {mean:.2f}, and at least {min(gains):.2f}.")
    mean = statistics.geometric_mean(costs)
    print(f"With more rows, as a multiple of the dense time: {mean:.2f}, and at most {max(costs):.2f}.")


if __name__ == "__main__":
    main()
