"""Attention over whole prompts and images, beside cuDNN and PyTorch's flash kernel.

    python -m benchmarks.prompt_peers

Needs an NVIDIA GPU, onnxruntime-gpu and a CUDA build of PyTorch.
"""

from collections.abc import Callable
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.attention_shapes import Shape
from benchmarks.kernel_peers import print_table
from benchmarks.kernel_timing import ELEMENTS, Timer, bound_run
from workbench import kernels
from workbench.ops.spec import Variant

LAYERS = (
    (Shape(1, 32, 8, 1024, 64), "causal"),
    (Shape(1, 32, 8, 2048, 128), "causal"),
    (Shape(1, 32, 8, 8192, 128), "causal"),
    (Shape(32, 12, 12, 512, 64), "causal"),
    (Shape(1, 8, 4, 2048, 256), "causal"),
    (Shape(32, 8, 8, 1500, 64), "none"),  # Whisper's encoder
    (Shape(1, 8, 8, 1500, 64), "none"),
    (Shape(32, 12, 12, 197, 64), "none"),  # ViT-B
    (Shape(1, 12, 12, 197, 64), "none"),
    (Shape(32, 12, 12, 128, 64), "padding"),  # BERT
    (Shape(1, 12, 12, 128, 64), "padding"),
)
HIDDEN = -65504.0
CHECKED_ROWS = 64


class Prompt:
    """Random float16 inputs on the card. The peers get no padding mask, which flash does not take."""

    def __init__(self, shape: Shape, mask: str) -> None:
        self.shape, self.causal = shape, mask == "causal"
        batch, heads, kv_heads, length, size = shape
        like = {"dtype": torch.float16, "device": "cuda"}
        self.query = torch.randn(batch, heads, length, size, **like)
        self.key, self.value = torch.randn(2, batch, kv_heads, length, size, **like)
        self.padding = torch.zeros(batch, 1, 1, length, **like)
        self.terms = {} if mask == "none" else {"padding": self.padding}
        if mask == "padding":
            self.padding[..., -9:] = HIDDEN
        if self.causal:
            ends = torch.arange(1, length + 1, dtype=torch.int32, device="cuda")
            self.terms = {"padding": self.padding == 0, "span": torch.stack([0 * ends, ends], 1)}
        self.output = torch.empty_like(self.query)

    def ours(self, library: Path) -> Callable[[], None]:
        inputs = {"query": self.query, "key": self.key, "value": self.value, **self.terms}
        attributes = {"scale": self.shape.head_size**-0.5, "fill": HIDDEN, "span": 4 * self.causal}
        call = onnx.helper.make_node("FlashDecode", inputs, ["output"], domain="workbench", **attributes)
        tensors = inputs | {"output": self.output}
        *given, output = (
            onnx.helper.make_tensor_value_info(n, ELEMENTS[x.dtype], None) for n, x in tensors.items()
        )
        opsets = [onnx.helper.make_opsetid("", 18), onnx.helper.make_opsetid("workbench", 1)]
        graph = onnx.helper.make_graph([call], "layer", given, [output])
        return bound_run(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), tensors, library)

    def pytorch(self, backend: SDPBackend) -> Callable[[], None]:
        def run() -> None:
            with sdpa_kernel(backend):
                attend = torch.nn.functional.scaled_dot_product_attention
                attend(self.query, self.key, self.value, is_causal=self.causal, enable_gqa=True)

        return run

    def error(self, run: Callable[[], None]) -> float:
        """The relative L2 error against float64, on evenly spaced rows of every head."""
        self.output.fill_(torch.nan)
        run()
        batch, heads, kv_heads, length, size = self.shape
        rows = torch.linspace(0, length - 1, CHECKED_ROWS, device="cuda").long()
        query = self.query[:, :, rows].double().reshape(batch, kv_heads, -1, size)
        scores = (query @ self.key.double().mT * size**-0.5).view(batch, heads, -1, length) + self.padding
        if self.causal:
            scores.masked_fill_(torch.arange(length, device="cuda") > rows[:, None], -torch.inf)
        weights = scores.softmax(-1).view(batch, kv_heads, -1, length)
        expected = (weights @ self.value.double()).view(batch, heads, -1, size)
        return float((self.output[:, :, rows] - expected).norm() / expected.norm())


def main() -> None:
    torch.manual_seed(0)
    versions = f"onnxruntime {onnxruntime.__version__}, PyTorch {torch.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}, cuDNN {torch.backends.cudnn.version()}. In µs.\n")
    sizes = {shape.head_size for shape, _ in LAYERS}
    library = kernels.library(variants=[Variant("FlashDecode", ir.DataType.FLOAT16, (n, n)) for n in sizes])
    timer, rows = Timer(), []
    for shape, mask in LAYERS:
        prompt = Prompt(shape, mask)
        runs = {
            "flash": prompt.pytorch(SDPBackend.FLASH_ATTENTION),
            "cuDNN": prompt.pytorch(SDPBackend.CUDNN_ATTENTION),
            "ours": prompt.ours(library),
        }
        error, times = prompt.error(runs["ours"]), timer.microseconds(runs, repeats=21)
        ratio = times["cuDNN"] / times["ours"]
        rows.append(
            [shape, mask, *(f"{time:.1f}" for time in times.values()), f"{ratio:.2f}", f"{error:.1e}"]
        )
    print_table(["shape", "mask", "PyTorch flash", "cuDNN", "ours", "cuDNN / ours", "error"], rows)


if __name__ == "__main__":
    main()
