"""Choosing the likeliest token on an NVIDIA GPU, so that the logits never travel to the host."""

import collections
import ctypes
import functools
import math
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
import onnxruntime as ort
from cuda.bindings import driver

from workbench.kernels import toolchain
from workbench.runtime import cuda
from workbench.runtime.cuda import checked

SOURCE = Path(__file__).with_name("choose.cu")
THREADS, SCORES_PER_THREAD = 256, 8
MOST_PENDING = 2


@functools.cache
def _kernel(device: int) -> Any:
    cubin = toolchain.compile_cuda(SOURCE.read_text("utf-8"), toolchain.card_architecture(device), [])
    return checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(cubin)), b"choose"))


class Chooser:
    """Queues choices on the shared stream, and hands out their results in the same order.

    Making one raises `KernelUnavailable` where NVRTC is missing.
    """

    def __init__(self, device: int, rows: int) -> None:
        self._stream, self._rows = cuda.stream(device), rows
        self._kernel = _kernel(device)
        self._progress = ort.OrtValue.ortvalue_from_numpy(np.zeros((rows, 2), np.int64), "cuda", device)
        address = int(
            checked(driver.cuMemHostAlloc(MOST_PENDING * rows * 8, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        )
        weakref.finalize(self, driver.cuMemFreeHost, address)
        results = np.ctypeslib.as_array((ctypes.c_int64 * rows * MOST_PENDING).from_address(address))
        timeless = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._free = [(result, checked(driver.cuEventCreate(timeless))) for result in results]
        self._pending: collections.deque[tuple[npt.NDArray[np.int64], Any]] = collections.deque()
        self._inputs = [0] * 9

    def feed(self, inputs: Sequence[ort.OrtValue | None]) -> None:
        """From now on, a choice also updates these: the next step's tokens, positions and mask."""
        self._inputs = [number for value in inputs for number in _described(value)]

    def queue(self, logits: ort.OrtValue, mask_column: int = 0) -> None:
        """Choose from each row's last position, once the stream has reached this point."""
        result, event = self._free.pop()
        width, element = logits.shape()[-1], logits.element_type()
        row_bytes = logits.tensor_size_in_bytes() // self._rows
        last = logits.data_ptr() + row_bytes - width * int(ir.DataType(element).itemsize)
        places = self._progress.data_ptr(), result.ctypes.data
        arguments = np.array(
            [last, row_bytes, width, element, *places, mask_column, *self._inputs], np.uint64
        )
        pointers = np.array([arguments.ctypes.data], np.uint64)
        grid, block = (math.ceil(width / THREADS / SCORES_PER_THREAD), self._rows, 1), (THREADS, 1, 1)
        checked(driver.cuLaunchKernel(self._kernel, *grid, *block, 0, self._stream, pointers.ctypes.data, 0))
        checked(driver.cuEventRecord(event, self._stream))
        self._pending.append((result, event))

    def take(self) -> npt.NDArray[np.int64]:
        """Wait for the oldest choice that has not been taken."""
        result, event = self._pending.popleft()
        checked(driver.cuEventSynchronize(event))
        self._free.append((result, event))
        return result.copy()

    def reset(self, buffers: Sequence[ort.OrtValue]) -> None:
        """Drop the choices that nobody took, and fill these buffers with zeros."""
        while self._pending:
            self.take()
        for buffer in buffers:
            checked(driver.cuMemsetD8Async(buffer.data_ptr(), 0, buffer.tensor_size_in_bytes(), self._stream))


def _described(value: ort.OrtValue | None) -> tuple[int, int, int]:
    if value is None:
        return 0, 0, 0
    count = math.prod(value.shape())
    return value.data_ptr(), value.tensor_size_in_bytes() // count, count
