"""Attention on an 8-bit cache, beside cuDNN and our own kernel in float16.

    python -m benchmarks.quantized_cache

Needs an NVIDIA GPU, onnxruntime-gpu and a CUDA build of PyTorch.
"""

import statistics

import onnx
import onnx_ir as ir
import torch
from torch.nn.attention import SDPBackend

from benchmarks.attention_shapes import SHAPES, Shape
from benchmarks.kernel_peers import Layer, Run, print_table
from benchmarks.kernel_timing import Timer, bound_run
from workbench import kernels
from workbench.ops.flash_decode.quantized import dequantize, quantize
from workbench.ops.spec import Variant

PROMPTS = (Shape(1, 9, 3, 512, 64), Shape(1, 32, 8, 2048, 128))
LARGE = 60e6  # bytes of a float16 cache
VARIANTS = [
    Variant("FlashDecode", ir.DataType.FLOAT16, (size, size, *bits))
    for size in (64, 128)
    for bits in ((), (ir.DataType.INT8,))
]


class QuantizedLayer(Layer):
    """Its float16 keys and values are what the 8-bit ones stand for, so every run has the same answer."""

    def __init__(self, shape: Shape, queries: int = 1) -> None:
        super().__init__(shape, queries)
        self.rows = {}
        for name in ("key", "value"):
            rows = quantize(getattr(self, name)[:, :, :4096].cpu().numpy())
            order = torch.arange(shape.length, device="cuda") % rows.shape[2]
            self.rows[name] = torch.from_numpy(rows).cuda()[:, :, order].contiguous()
            getattr(self, name).copy_(torch.from_numpy(dequantize(rows)).cuda()[:, :, order])

    def fused(self, cache: str, splits: int = 0) -> Run:
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 18, "workbench": 1]>
            layer (float16[] query, {cache}[] key, {cache}[] value, float16[] mask) => (float16[] output) {{
                output = workbench.FlashDecode<scale={self.shape.head_size**-0.5}, splits={splits}>
                    (query, key, value, mask)
            }}""")
        tensors = self.tensors() | (self.rows if cache == "int8" else {})
        return bound_run(model, tensors, kernels.library(variants=VARIANTS))


def decode(timer: Timer) -> None:
    rows, ratios = [], []
    for shape in SHAPES:
        layer = QuantizedLayer(shape)
        runs = {"cuDNN": layer.pytorch(SDPBackend.CUDNN_ATTENTION)}
        runs |= {cache: layer.fused(cache) for cache in ("float16", "int8")}
        error = layer.error(runs["int8"])
        times = timer.microseconds(runs)
        ratio, memory = times["cuDNN"] / times["int8"], layer.rows["key"].nbytes / layer.key.nbytes
        ratios += [ratio] * (2 * layer.key.nbytes > LARGE)
        figures = f"{ratio:.2f}", f"{memory:.3f}", f"{error:.1e}"
        rows.append([shape, *(f"{time:.2f}" for time in times.values()), *figures])
    print_table(
        ["shape", "cuDNN", "ours, float16", "ours, 8 bits", "cuDNN / 8 bits", "memory", "error"], rows
    )
    print(f"Geometric mean of the {len(ratios)} large shapes: {statistics.geometric_mean(ratios):.3f}.\n")


def prompts(timer: Timer) -> None:
    rows = []
    for shape in PROMPTS:
        layer = QuantizedLayer(shape, shape.length)
        layer.mask.fill_(torch.finfo(torch.float16).min).triu_(1)
        runs = {"exported": layer.exported(), **{cache: layer.fused(cache) for cache in ("float16", "int8")}}
        layer.error(runs["int8"])
        rows.append([shape, *(f"{time:.1f}" for time in timer.microseconds(runs, repeats=15).values())])
    print_table(["causal prompt", "as exported", "ours, float16", "ours, 8 bits"], rows)


def main() -> None:
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}. In µs.\n")
    timer = Timer()
    decode(timer)
    prompts(timer)


if __name__ == "__main__":
    main()
