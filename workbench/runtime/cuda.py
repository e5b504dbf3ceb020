"""Timing on an NVIDIA GPU with events, for layers so short that the host's clock would hide them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from cuda.bindings import driver

from workbench.errors import RunError
from workbench.runtime.providers import chain

EVICTION_BYTES = 1 << 28  # several times any card's L2 cache


def _checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RunError(f"CUDA reports {status.name}.")
    return values[0] if values else None


@functools.cache
def stream(device: int) -> int:
    """The one stream that this process's sessions and timer share on a device."""
    _checked(driver.cuInit(0))
    context = _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(device))))
    _checked(driver.cuCtxSetCurrent(context))
    return int(_checked(driver.cuStreamCreate(0)))


class EventTimer:
    """Times the GPU's own work, from a cold L2 cache.

    The cache is evicted by reading a large buffer; writing one would leave dirty lines for the timed run
    to write back. That also keeps the stream busy while the host queues the run, so no launch waits for it.
    """

    def __init__(self, device: int) -> None:
        self._stream = stream(device)
        self._start, self._end = (_checked(driver.cuEventCreate(0)) for _ in range(2))
        self.run_options = ort.RunOptions()
        self.run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        reader = onnx.parser.parse_model(
            '<ir_version: 8, opset_import: ["": 17]> evict (float[n] x) => (float[1] y) { y = ReduceSum(x) }'
        )
        options = [{"device_id": str(device), "user_compute_stream": str(self._stream)}, {}]
        self._evictor = ort.InferenceSession(reader.SerializeToString(), None, chain("cuda"), options)
        self._buffer = self._evictor.io_binding()
        self._buffer.bind_cpu_input("x", np.ones(EVICTION_BYTES // 4, np.float32))
        self._buffer.bind_output("y", "cuda", device)
        self._evictions = 2

    def milliseconds(self, enqueue: Callable[[], None]) -> float:
        while True:
            for _ in range(self._evictions):
                self._evictor.run_with_iobinding(self._buffer, self.run_options)
            _checked(driver.cuEventRecord(self._start, self._stream))
            enqueue()
            _checked(driver.cuEventRecord(self._end, self._stream))
            host_was_ahead = driver.cuEventQuery(self._start)[0] == driver.CUresult.CUDA_ERROR_NOT_READY
            _checked(driver.cuEventSynchronize(self._end))
            # A run that waits for the device, to copy a size back for instance, can never be queued ahead.
            if host_was_ahead or self._evictions >= 16:
                return float(_checked(driver.cuEventElapsedTime(self._start, self._end)))
            self._evictions *= 2
