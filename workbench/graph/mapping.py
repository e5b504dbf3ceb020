"""External data, mapped into memory once on loading and shared by all snapshots."""

import ctypes
import mmap
import os
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph.editing import replace_tensors

LFS_POINTER = b"version https://git-lfs"

_Bytes = npt.NDArray[np.uint8]


@dataclass(frozen=True)
class MappedFile:
    path: Path
    status: os.stat_result  # as it was mapped

    def check_unchanged(self) -> None:
        """A mapping outlives a rename. But a write changes it, and reading past a new end is fatal."""
        try:
            now = self.path.stat()
        except OSError:
            return
        then = self.status
        if os.path.samestat(now, then) and (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise WorkbenchError(
                f"{self.path} has been written to since it was loaded. Load the model again."
            )


def map_external_data(model: ir.Model, path: Path) -> list[MappedFile]:
    """Map each data file once, now: later the name may belong to another file, such as a saved result."""
    files: dict[Path, tuple[_Bytes, MappedFile]] = {}
    homes = (path.parent.resolve(), path.resolve().parent, *_hub_stores(path))

    def mapped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        data_path = path.parent / tensor.location
        if data_path not in files:
            if "\0" in str(data_path) or not any(
                map(Path(os.path.realpath(data_path)).is_relative_to, homes)
            ):
                raise WorkbenchError(f"{path} takes weights from {data_path}, which is outside its folder.")
            files[data_path] = _open(data_path, path)
        return _view(tensor, files[data_path][0], data_path)

    replace_tensors(model, mapped)
    return [file for _, file in files.values()]


def _hub_stores(model: Path) -> list[Path]:
    """In the Hugging Face cache, each file links into its repository's `blobs`, or into the cache's."""
    for folder in model.parent.resolve().parents:
        if folder.name == "snapshots" and "--" in folder.parent.name:
            return [(owner / "blobs").resolve() for owner in folder.parents[:2]]
    return []


def _open(data_path: Path, model_path: Path) -> tuple[_Bytes, MappedFile]:
    if not data_path.is_file():
        raise WorkbenchError(f"{model_path} keeps its weights in {data_path}, which is missing.")
    with data_path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise WorkbenchError(
                f"{model_path} keeps its weights in {data_path}, which is a Git LFS pointer. "
                "Fetch the real file with `git lfs pull`."
            )
        status = os.fstat(file.fileno())
        data = np.frombuffer(_map(file, status.st_size) if status.st_size else b"", np.uint8)
    data.flags.writeable = False
    return data, MappedFile(data_path.absolute(), status)


if sys.platform == "win32":

    def _map(file: BinaryIO, size: int) -> memoryview:
        return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ))

else:
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    _libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)

    def _map(file: BinaryIO, size: int) -> memoryview:
        """Before Python 3.13, `mmap.mmap` holds a descriptor, and a model may have a file for each tensor."""
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(code := ctypes.get_errno(), os.strerror(code), file.name)
        region = (ctypes.c_uint8 * size).from_address(address)
        weakref.finalize(region, _libc.munmap, address, size).atexit = False  # threads may still read it
        return memoryview(region).toreadonly()


def _view(tensor: ir.ExternalTensor, data: _Bytes, data_path: Path) -> ir.TensorProtocol:
    start = tensor.offset or 0
    if tensor.length is not None and tensor.length < tensor.nbytes:
        raise WorkbenchError(
            f"{data_path} holds {tensor.length:,} bytes of {tensor.name}, which needs {tensor.nbytes:,}."
        )
    if start + tensor.nbytes > len(data):
        raise WorkbenchError(
            f"{data_path} is truncated: it has {len(data):,} bytes, "
            f"but {tensor.name} ends at byte {start + tensor.nbytes:,}."
        )
    raw = data[start : start + tensor.nbytes]
    view: ir.TensorProtocol
    if tensor.dtype.bitwidth < 8:
        view = ir.PackedTensor(raw, tensor.dtype, shape=tensor.shape, name=tensor.name)
    else:
        view = ir.Tensor(raw.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy()), name=tensor.name)
    view.doc_string = tensor.doc_string
    view.metadata_props.update(tensor.metadata_props)
    return view
