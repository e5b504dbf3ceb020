"""Reading a model file, or saying in one sentence why it is none."""

import mmap
import os
import re
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from workbench.errors import WorkbenchError
from workbench.graph import maps, walk
from workbench.graph.editing import name_nodes
from workbench.graph.mapping import LFS_POINTER, MappedFile, map_external_data
from workbench.graph.validity import check_and_sort

PROTOBUF_LIMIT = 2**31 - 1
_TENSOR_TEXT = [
    onnx.TensorProto.DESCRIPTOR.fields_by_name[name]
    for name in ("name", "doc_string", "external_data", "metadata_props")
]
_EXPORT = "Export the model to ONNX first"
_OTHER_FORMATS = (  # how each starts
    (LFS_POINTER, "a Git LFS pointer. Fetch the real file with `git lfs pull`"),
    (rb"PK\x03\x04|\x80[\x02-\x05]", f"a zip archive or a pickle, such as a PyTorch checkpoint. {_EXPORT}"),
    (rb'.{4}\0{4}\{"', f"a safetensors file, which holds weights but no graph. {_EXPORT}"),
    (rb"GGUF", f"a GGUF file. {_EXPORT}"),
    (rb"\x89HDF", f"an HDF5 file, such as a Keras model. {_EXPORT}"),
    (rb".{4}TFL3", f"a TensorFlow Lite model. {_EXPORT}"),
    (rb".{4}ORTM", "in ONNX Runtime's own .ort format. Use the .onnx file that it was made from"),
    (rb"\x1f\x8b", "compressed with gzip. Unpack it first"),
    (rb"(?i)\s*<(!doctype|html)", "a web page. Download the file itself"),
    (rb'\s*\{\s*"', "JSON, such as a model's configuration. Name the .onnx file"),
)


def read_file(path: Path) -> tuple[ir.Model, list[MappedFile]]:
    """The model, and the external data files that its weights are mapped from."""
    try:
        opened = path.stat()
        model = _checked(_parse(path), str(path))
        mapped = map_external_data(model, path)
        if mapped and not os.path.samestat(opened, path.stat()):  # the weights may be its successor's
            raise WorkbenchError(f"{path} was replaced while it was being read. Load it again.")
        return model, mapped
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


def read_unchecked(path: Path) -> ir.Model:
    """A file that we or ONNX Runtime wrote, just as it is."""
    model = deserialize(onnx.load(path, format="protobuf", load_external_data=False))
    ir.external_data.set_base_dir(model.graph, path.parent)
    return model


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    maps.to_opaque(proto)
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
    if path.exists() and not path.is_file():
        raise WorkbenchError(f"{path} is a pipe or a device. Name a model file.")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise WorkbenchError(f"{path} is empty (0 bytes).")
    if kind := _other_format(head):
        raise WorkbenchError(f"{path} is not an ONNX model: it is {kind}.")
    if path.stat().st_size > PROTOBUF_LIMIT:
        raise WorkbenchError(
            f"{path} is not an ONNX model: an ONNX file holds at most 2 GB, and keeps larger weights as "
            "external data."
        )
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return onnx.ModelProto.FromString(memoryview(content))  # type: ignore[arg-type]
    except DecodeError as error:
        raise WorkbenchError(f"{path} is not an ONNX model, or is truncated or corrupt.") from error


def _other_format(head: bytes) -> str | None:
    return next((kind for start, kind in _OTHER_FORMATS if re.match(start, head, re.DOTALL)), None)


def _checked(proto: onnx.ModelProto, label: str) -> ir.Model:
    if not proto.graph.output:
        raise WorkbenchError(f"{label} is not an ONNX model, or is truncated: it has no graph with outputs.")
    if proto.graph.sparse_initializer:
        raise WorkbenchError(
            f"{label} has sparse initializers, which cannot be read. Store them as dense tensors."
        )
    _escape_stray_bytes(proto)
    try:
        model = deserialize(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        raise WorkbenchError(f"{label} is not a valid ONNX model: {str(cause).splitlines()[0]}") from error
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    if model.ir_version < 4:
        # These versions must list initializers as inputs, yet they are constants. Writing lists them again.
        model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    name_nodes(model.graph)
    check_and_sort(model, label)
    return model


def _escape_stray_bytes(message: Message) -> None:
    """Protobuf gives text that is not UTF-8 as bytes, and refuses to write it again."""
    is_tensor = isinstance(message, onnx.TensorProto)  # whose contents ListFields would copy
    for field in _TENSOR_TEXT if is_tensor else (field for field, _ in message.ListFields()):
        value = getattr(message, field.name)
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                _escape_stray_bytes(part)
        elif field.type == field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="backslashreplace"))
        elif field.type == field.TYPE_STRING and not isinstance(value, str):
            for index, text in enumerate(value):
                if isinstance(text, bytes):
                    value[index] = text.decode(errors="backslashreplace")
