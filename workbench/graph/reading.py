"""Reading a model file, or saying in one sentence why it is none."""

import mmap
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from workbench.errors import WorkbenchError
from workbench.graph import walk
from workbench.graph.editing import name_nodes
from workbench.graph.mapping import LFS_POINTER, MappedFile, map_external_data
from workbench.graph.validity import check_and_sort

PROTOBUF_LIMIT = 2**31 - 1


def read_file(path: Path) -> tuple[ir.Model, list[MappedFile]]:
    """The model, and the external data files that its weights are mapped from."""
    try:
        model = _checked(_parse(path), str(path))
        return model, map_external_data(model, path)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def read_proto(proto: onnx.ModelProto) -> ir.Model:
    own = onnx.ModelProto()
    own.CopyFrom(proto)  # tensors are views of the message, and its owner may go on to edit it
    model = _checked(own, "The ModelProto")
    if any(isinstance(tensor, ir.ExternalTensor) for tensor in walk.tensors(model)):
        raise WorkbenchError(
            "The ModelProto refers to external data that is not loaded. Pass its path instead."
        )
    return model


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    model = ir.serde.deserialize_model(proto)
    for tensor in walk.tensors(model):
        if isinstance(tensor, ir.serde.TensorProtoTensor):
            tensor.raw.ClearField("metadata_props")  # onnx_ir has them too, and would write both
    return model


def _parse(path: Path) -> onnx.ModelProto:
    if path.is_dir():
        inside = sorted(path.glob("*.onnx"))
        raise WorkbenchError(
            f"{path} is a folder. Name a model file{f', such as {inside[0]}' if inside else ''}."
        )
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise WorkbenchError(f"{path} is empty (0 bytes).")
    if kind := _other_format(head):
        raise WorkbenchError(f"{path} is not an ONNX model: it is {kind}.")
    if path.stat().st_size > PROTOBUF_LIMIT:
        raise WorkbenchError(
            f"{path} is not an ONNX model: those hold at most 2 GB, the rest as external data."
        )
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return onnx.ModelProto.FromString(memoryview(content))  # type: ignore[arg-type]
    except DecodeError as error:
        raise WorkbenchError(f"{path} is not an ONNX model, or is truncated or corrupt.") from error


def _other_format(head: bytes) -> str | None:
    if head.startswith(LFS_POINTER):
        return "a Git LFS pointer. Fetch the real file with `git lfs pull`"
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x04")):
        return "a zip archive or a pickle, such as a PyTorch checkpoint. Export it to ONNX first"
    if head[5:10] == b'\0\0\0{"':
        return "a safetensors file, which holds weights but no graph. Export the model to ONNX first"
    if head[4:8] == b"ORTM":
        return "in ONNX Runtime's own .ort format. Use the .onnx file that it was made from"
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "a web page. Download the file itself"
    return None


def _checked(proto: onnx.ModelProto, label: str) -> ir.Model:
    if not proto.graph.output:
        raise WorkbenchError(f"{label} is not an ONNX model, or is truncated: it has no graph with outputs.")
    if proto.graph.sparse_initializer:
        raise WorkbenchError(f"{label} has sparse initializers, which cannot be read. Store them dense.")
    try:
        model = deserialize(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, NotImplementedError):
            raise WorkbenchError(
                f"{label} has a map or an opaque value, which cannot be read. "
                "For a classifier, convert it without ZipMap."
            ) from error
        raise WorkbenchError(f"{label} is not a valid ONNX model: {str(cause).splitlines()[0]}") from error
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    if model.ir_version < 4:
        # These versions must list initializers as inputs, yet they are constants. Writing lists them again.
        model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    name_nodes(model.graph)
    check_and_sort(model, label)
    return model
