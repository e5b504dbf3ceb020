"""The fused kernel, masked and inside ONNX Runtime, beside its peers. Its tables are in docs/benchmarks.md.

    python -m benchmarks.kernel_peers [decode] [prefill] [masks]

Needs an NVIDIA GPU, onnxruntime-gpu and a CUDA build of PyTorch.
"""

import statistics
import sys
from collections.abc import Callable, Iterable, Sequence

import onnx
import onnxruntime
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.attention_shapes import SHAPES, Shape, exported_layer
from benchmarks.kernel_timing import Timer, bound_run
from workbench import kernels

Run = Callable[[], object]

SPLIT_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 44, 64, 88, 128)
PREFILL_SHAPES = (
    Shape(1, 12, 12, 16, 32),
    Shape(1, 12, 12, 128, 64),
    Shape(32, 12, 12, 128, 64),
    Shape(1, 9, 3, 512, 64),
    Shape(1, 32, 8, 2048, 128),
    Shape(1, 8, 4, 256, 256),
    Shape(1, 8, 4, 2048, 256),
)
MASKED_SHAPE = Shape(1, 32, 8, 32768, 128)


class Layer:
    """Random inputs of one shape on the card, and each way to attend over them."""

    def __init__(self, shape: Shape, queries: int = 1, dtype: str = "float16", use_tf32: bool = True) -> None:
        self.shape, self.dtype, self.use_tf32 = shape, dtype, use_tf32
        like = {"dtype": getattr(torch, dtype), "device": "cuda"}
        self.query = torch.randn(shape.batch, shape.heads, queries, shape.head_size, **like)
        self.key, self.value = torch.randn(
            2, shape.batch, shape.kv_heads, shape.length, shape.head_size, **like
        )
        self.mask = torch.zeros(shape.batch, 1, queries, shape.length, **like)
        self.output = torch.empty_like(self.query)

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: getattr(self, name) for name in ("query", "key", "value", "mask", "output")}

    def ours(self, splits: int = 0) -> Run:
        size, tensor = self.shape.head_size, self.dtype.replace("float32", "float") + "[]"
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 18, "workbench": 1]>
            layer ({tensor} query, {tensor} key, {tensor} value, {tensor} mask) => ({tensor} output) {{
                output = workbench.FlashDecode<scale={size**-0.5}, splits={splits}>(query, key, value, mask)
            }}""")
        return bound_run(model, self.tensors(), kernels.library(), self.use_tf32)

    def exported(self) -> Run:
        return bound_run(exported_layer(self.shape, self.dtype), self.tensors(), use_tf32=self.use_tf32)

    def pytorch(self, backend: SDPBackend) -> Run:
        def run() -> None:
            with sdpa_kernel(backend):
                attend = torch.nn.functional.scaled_dot_product_attention
                self.result = attend(self.query, self.key, self.value, enable_gqa=True)

        return run

    def group_query_attention(self) -> Run:
        """With its cache in place, so that it appends the last key and copies no other."""
        batch, heads, kv_heads, length, _ = self.shape
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
            layer (float16[] query, float16[] key, float16[] value, float16[] past_key, float16[] past_value,
                   int32[] lengths, int32[] total) => (float16[] output, float16[] keys, float16[] values) {{
                output, keys, values = com.microsoft.GroupQueryAttention
                    <num_heads={heads}, kv_num_heads={kv_heads}>
                    (query, key, value, past_key, past_value, lengths, total)
            }}""")
        tensors = {
            "query": self.query.view(batch, 1, -1),
            "key": self.key[:, :, -1].reshape(batch, 1, -1).contiguous(),
            "value": self.value[:, :, -1].reshape(batch, 1, -1).contiguous(),
            "lengths": torch.full([batch], length - 1, dtype=torch.int32, device="cuda"),
            "total": torch.tensor([length], dtype=torch.int32),
            "output": self.output.view(batch, 1, -1),
        }
        caches = {"past_key": self.key, "keys": self.key, "past_value": self.value, "values": self.value}
        return bound_run(model, tensors | caches)

    def error(self, run: Run) -> float:
        """The relative L2 error against float64. A run that computes something else ends the benchmark."""
        self.result = self.output.fill_(torch.nan)
        run()
        batch, heads, kv_heads, length, size = self.shape
        scores = self.query.double().view(batch, kv_heads, -1, size) @ self.key.double().mT * size**-0.5
        weights = (scores.view(batch, heads, -1, length) + self.mask).softmax(-1)
        expected = (weights.view(scores.shape) @ self.value.double()).view(self.query.shape)
        error = float((self.result - expected).norm() / expected.norm())
        if not error < 5e-3:
            raise SystemExit(f"A run on {self.shape} is wrong by {error}.")
        return error


def decode(timer: Timer) -> None:
    source, target = torch.randn(2, 1 << 28, device="cuda")
    # A kernel, since a graph hands a plain copy to the slower copy engines.
    copy_time = timer.microseconds({"copy": lambda: torch.neg(source, out=target)})["copy"]
    copy_rate = 2 * source.nbytes / copy_time / 1e6
    rows, ratios = [], []
    for shape in SHAPES:
        layer = Layer(shape)
        peers = {
            "cuDNN": layer.pytorch(SDPBackend.CUDNN_ATTENTION),
            "flash": layer.pytorch(SDPBackend.FLASH_ATTENTION),
            "GQA": layer.group_query_attention(),
        }
        runs = {"exported": layer.exported(), **peers, "ours": layer.ours()}
        errors = {name: layer.error(run) for name, run in runs.items()}
        times = timer.microseconds(runs)
        # Apart from the peers: a kernel that follows itself finds its code in the cache.
        counts = timer.microseconds({str(count): layer.ours(count) for count in (*SPLIT_COUNTS, 0)})
        ratios.append(min(times[name] for name in peers) / times["ours"])
        rate = 2 * layer.key.nbytes / times["ours"] / 1e6
        figures = [
            f"{ratios[-1]:.2f}",
            f"{counts['0'] / min(counts.values()):.2f}",
            f"{rate / copy_rate:.0%}",
            f"{errors['ours']:.1e}",
        ]
        rows.append([shape, *(f"{times[name]:.1f}" for name in runs), *figures])
    peer_names = ["as exported", "cuDNN", "PyTorch flash", "GroupQueryAttention"]
    print_table(
        ["shape", *peer_names, "ours", "best peer / ours", "auto / best count", "of copy rate", "error"], rows
    )
    print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}. Copy rate {copy_rate:.2f} TB/s.\n")


def prefill(timer: Timer) -> None:
    rows = []
    for shape in PREFILL_SHAPES:
        for causal in (False, True):
            row: list[object] = [shape, "causal" if causal else "open"]
            for dtype, use_tf32 in (("float16", True), ("float32", True), ("float32", False)):
                layer = Layer(shape, shape.length, dtype, use_tf32)
                if causal:
                    layer.mask.fill_(torch.finfo(layer.mask.dtype).min).triu_(1)
                runs = {"exported": layer.exported(), "ours": layer.ours()}
                layer.error(runs["ours"])
                row.append("{exported:.1f} / {ours:.1f}".format(**timer.microseconds(runs, repeats=15)))
            rows.append(row)
    print_table(["shape", "mask", "fp16: as exported / ours", "fp32 with TF32", "fp32"], rows)


def masks(timer: Timer) -> None:
    rows = []
    for share in (1, 2, 8):
        row = [f"1/{share}"]
        for hidden in (-torch.inf, -65504):
            layer = Layer(MASKED_SHAPE)
            layer.mask[..., MASKED_SHAPE.length // share :] = hidden
            layer.error(run := layer.ours())
            row.append(f"{timer.microseconds({'ours': run})['ours']:.1f}")
        rows.append(row)
    print_table(["visible keys", "mask of -inf", "mask of -65504"], rows)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def main() -> None:
    tables = {"decode": decode, "prefill": prefill, "masks": masks}
    torch.manual_seed(0)
    versions = f"onnxruntime {onnxruntime.__version__}, PyTorch {torch.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}, cuDNN {torch.backends.cudnn.version()}. In µs.\n")
    timer = Timer()
    for name in sys.argv[1:] or tables:
        tables[name](timer)


if __name__ == "__main__":
    main()
