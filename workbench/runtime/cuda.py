"""Timing on an NVIDIA GPU with events, for layers so short that the host's share would hide them."""

import functools
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from cuda.bindings import driver

from workbench.errors import RunError
from workbench.runtime.providers import chain

EVICTION_BYTES = 1 << 29  # several times any card's L2 cache
MOST_EVICTIONS = 16


def checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RunError(f"CUDA reports {status.name}.")
    return values[0] if values else None


@functools.cache
def stream(device: int) -> int:
    """The one stream that this process's sessions and timer share on a device."""
    checked(driver.cuInit(0))
    context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(device))))
    checked(driver.cuCtxSetCurrent(context))
    return int(checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))


def multiprocessors(device: int) -> int:
    checked(driver.cuInit(0))
    count = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    return int(checked(driver.cuDeviceGetAttribute(count, checked(driver.cuDeviceGet(device)))))


class CudaGraph:
    """One run of a session on the shared stream, captured so that it can be replayed without the host.

    A run that waits for the device, as a node on the CPU makes it do, cannot be captured.
    """

    def __init__(self, session: ort.InferenceSession, binding: ort.IOBinding, device: int) -> None:
        self._stream, self._alive = stream(device), (session, binding)
        for _ in range(2):  # the second run settles the memory plan
            session.run_with_iobinding(binding)
        queued = ort.RunOptions()
        queued.add_run_config_entry("disable_synchronize_execution_providers", "1")
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuStreamBeginCapture(self._stream, mode))
        try:
            session.run_with_iobinding(binding, queued)
        finally:
            captured = driver.cuStreamEndCapture(self._stream)
        self._executable = checked(driver.cuGraphInstantiate(checked(captured), 0))

    def launch(self) -> None:
        checked(driver.cuGraphLaunch(self._executable, self._stream))


class EventTimer:
    """Times a graph from a cold L2 cache.

    The cache is evicted by reading a large buffer; writing one would leave dirty lines for the timed run
    to write back. That also keeps the stream busy while the host queues the rest.
    """

    def __init__(self, device: int) -> None:
        self._stream = stream(device)
        self._start, self._end = (checked(driver.cuEventCreate(0)) for _ in range(2))
        reader = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]> evict (float[n] x) => (float[1] y) { y = ReduceSum(x) }'
        )
        options = [{"device_id": str(device), "user_compute_stream": str(self._stream)}, {}]
        session = ort.InferenceSession(reader.SerializeToString(), None, chain("cuda"), options)
        binding = session.io_binding()
        binding.bind_cpu_input("x", np.ones(EVICTION_BYTES // 4, np.float32))
        binding.bind_output("y", "cuda", device)
        self._eviction, self._evictions = CudaGraph(session, binding, device), 1

    def milliseconds(self, graph: CudaGraph) -> float:
        while True:
            for _ in range(self._evictions):
                self._eviction.launch()
            checked(driver.cuEventRecord(self._start, self._stream))
            graph.launch()
            checked(driver.cuEventRecord(self._end, self._stream))
            host_was_ahead = driver.cuEventQuery(self._start)[0] == driver.CUresult.CUDA_ERROR_NOT_READY
            checked(driver.cuEventSynchronize(self._end))
            if host_was_ahead or self._evictions == MOST_EVICTIONS:
                return float(checked(driver.cuEventElapsedTime(self._start, self._end)))
            self._evictions *= 2


@functools.cache
def timer(device: int) -> EventTimer:
    return EventTimer(device)
