"""The time of each kernel on an NVIDIA GPU, from CUPTI's activity records.

ONNX Runtime's wheels are built without CUPTI, so their profiles hold only the host's time to launch.
"""

import contextlib
import ctypes
import functools
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from sys import path as import_path

LIBRARY = "libcupti.so.13"
BUFFER_BYTES = 8 << 20
_COPY, _FILL, _DRIVER_CALL, _RUNTIME_CALL, _KERNEL = _KINDS = 1, 2, 4, 5, 10
# The fields that are read, at the places which they have in every version of these records.
_CALL_RECORD = struct.Struct("<8xQ16xI")  # start, correlation
_MEMORY_RECORD = struct.Struct("<16xQQ12xI")  # start, end, correlation
_KERNEL_RECORD = struct.Struct("<16xQQ60xI8xQ")  # start, end, correlation, name
_COPY_NAMES = {1: "copy to the device", 2: "copy to the host"}
_FORCED = 1

_pointer = ctypes.c_void_p
_size = ctypes.c_size_t
_Request = ctypes.CFUNCTYPE(None, ctypes.POINTER(_pointer), ctypes.POINTER(_size), ctypes.POINTER(_size))
_Complete = ctypes.CFUNCTYPE(None, _pointer, ctypes.c_uint32, _pointer, _size, _size)


@dataclass(frozen=True)
class Work:
    """A kernel, a copy or a fill. Times are nanoseconds of `time.time_ns`."""

    name: str
    launched: int  # when the host asked for it
    start: int
    end: int


class CuptiUnavailable(Exception):
    """Why kernels cannot be timed here."""


@contextlib.contextmanager
def recording() -> Iterator[list[Work]]:
    """The list is filled at the end. The device must have finished by then."""
    recorder, found = _recorder(), list[Work]()
    for kind in _KINDS:
        recorder.call("cuptiActivityEnable", kind)
    now = ctypes.c_uint64()
    earlier = time.time_ns()
    recorder.library.cuptiGetTimestamp(ctypes.byref(now))
    later = time.time_ns()
    shift = 0 if earlier <= now.value <= later else (earlier + later) // 2 - now.value  # as under WSL
    try:
        yield found
    finally:
        recorder.call("cuptiActivityFlushAll", _FORCED)
        for kind in _KINDS:
            recorder.call("cuptiActivityDisable", kind)
        found += recorder.take(shift)


class _Recorder:
    def __init__(self) -> None:
        wheels = (Path(folder, "nvidia", "cu13", "lib", LIBRARY) for folder in import_path)
        try:
            self.library = ctypes.CDLL(next((str(file) for file in wheels if file.exists()), LIBRARY))
        except OSError as error:
            raise CuptiUnavailable(
                "CUPTI 13 is missing; with driver 580 or later, `workbench doctor --fix` installs it"
            ) from error
        self._buffers: dict[int, ctypes.Array[ctypes.c_uint64]] = {}
        self._calls: dict[int, int] = {}
        self._work: list[tuple[str, int, int, int]] = []
        self._callbacks = _Request(self._lend), _Complete(self._read)
        self.call("cuptiActivityRegisterCallbacks", *self._callbacks)

    def call(self, function: str, *arguments: object) -> None:
        if status := getattr(self.library, function)(*arguments):
            name = ctypes.c_char_p()
            self.library.cuptiGetResultString(status, ctypes.byref(name))
            raise CuptiUnavailable(f"CUPTI reports {(name.value or b'an error').decode()}")

    def take(self, shift: int) -> list[Work]:
        calls, work, self._calls, self._work = self._calls, self._work, {}, []
        return [
            Work(name, calls[correlation] + shift, start + shift, end + shift)
            for name, start, end, correlation in work
            if correlation in calls and start
        ]

    def _lend(
        self, address: ctypes.Array[_pointer], size: ctypes.Array[_size], most: ctypes.Array[_size]
    ) -> None:
        buffer = (ctypes.c_uint64 * (BUFFER_BYTES // 8))()
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most[0] = ctypes.addressof(buffer), BUFFER_BYTES, 0

    def _read(self, context: int, stream: int, address: int, size: int, filled: int) -> None:
        content, record = memoryview(self._buffers.pop(address)).cast("B"), _pointer()
        while not self.library.cuptiActivityGetNextRecord(
            _pointer(address), _size(filled), ctypes.byref(record)
        ):
            offset = (record.value or address) - address
            kind = int.from_bytes(content[offset : offset + 4], "little")
            if kind == _KERNEL:
                start, end, correlation, name = _KERNEL_RECORD.unpack_from(content, offset)
                self._work.append(
                    (ctypes.string_at(name).decode() if name else "kernel", start, end, correlation)
                )
            elif kind in (_COPY, _FILL):
                name = _COPY_NAMES.get(content[offset + 4], "copy") if kind == _COPY else "fill"
                start, end, correlation = _MEMORY_RECORD.unpack_from(content, offset)
                self._work.append((name, start, end, correlation))
            elif kind in (_DRIVER_CALL, _RUNTIME_CALL):
                start, correlation = _CALL_RECORD.unpack_from(content, offset)
                self._calls[correlation] = max(start, self._calls.get(correlation, 0))


@functools.cache
def _recorder() -> _Recorder:
    return _Recorder()
