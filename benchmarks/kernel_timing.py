"""Times one layer on the GPU: CUDA events around a CUDA graph, with the L2 cache evicted before each run."""

import statistics
from collections.abc import Callable, Mapping
from pathlib import Path

import onnx
import onnxruntime
import torch

ELEMENTS = {
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.BFLOAT16,
    torch.float32: onnx.TensorProto.FLOAT,
    torch.int8: onnx.TensorProto.INT8,
    torch.int32: onnx.TensorProto.INT32,
    torch.bool: onnx.TensorProto.BOOL,
}


class Timer:
    """Makes a stream of its own PyTorch's current one. Everything that is timed runs on it."""

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        torch.cuda.set_stream(self.stream)
        # Reading evicts without leaving dirty lines, whose write-back the timed run would pay for.
        self.ballast = torch.ones(6 * torch.cuda.get_device_properties().L2_cache_size // 4, device="cuda")

    def capture(self, run: Callable[[], object]) -> torch.cuda.CUDAGraph:
        for _ in range(2):
            run()
        self.stream.synchronize()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            run()
        finally:
            graph.capture_end()
        return graph

    def microseconds(self, runs: Mapping[str, Callable[[], object]], repeats: int = 51) -> dict[str, float]:
        """The median time of each run. They take turns, so that drift falls on all alike."""
        graphs = {name: self.capture(run) for name, run in runs.items()}
        events: dict[str, list[tuple[torch.cuda.Event, ...]]] = {name: [] for name in runs}
        for _ in range(repeats):
            for name, graph in graphs.items():
                start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                self.ballast.sum()  # also keeps the card busy while the host queues the rest
                start.record()
                graph.replay()
                stop.record()
                events[name].append((start, stop))
        self.stream.synchronize()
        return {
            name: 1000 * statistics.median(a.elapsed_time(b) for a, b in pairs)
            for name, pairs in events.items()
        }


def bound_run(
    model: onnx.ModelProto,
    tensors: Mapping[str, torch.Tensor],
    library: Path | None = None,
    use_tf32: bool = True,
) -> Callable[[], None]:
    """Queues the model in ONNX Runtime on the current stream, with all its tensors bound."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    if library:
        options.register_custom_ops_library(str(library))
    cuda = {"user_compute_stream": str(torch.cuda.current_stream().cuda_stream), "use_tf32": int(use_tf32)}
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, [("CUDAExecutionProvider", cuda)]
    )
    if session.get_providers()[0] != "CUDAExecutionProvider":
        raise SystemExit("ONNX Runtime's CUDA provider did not start.")
    binding = session.io_binding()
    for values, bind in (
        (session.get_inputs(), binding.bind_input),
        (session.get_outputs(), binding.bind_output),
    ):
        for value in values:
            tensor = tensors[value.name]
            bind(
                value.name,
                tensor.device.type,
                0,
                ELEMENTS[tensor.dtype],
                list(tensor.shape),
                tensor.data_ptr(),
            )
    queued = onnxruntime.RunOptions()
    queued.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def run(alive: object = tensors) -> None:
        session.run_with_iobinding(binding, queued)

    return run
