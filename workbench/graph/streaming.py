"""Writing a model as one file without first joining its weights in memory.

Protobuf would copy them three times over. Here it serialises all but the large initializers' bytes, and those
go straight from where they are to the file. The result is the file that protobuf would have written.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from workbench.graph import maps

LARGE_BYTES = 2**16
COPIED_BYTES = 2**19

_Piece = bytes | ir.TensorProtocol


def write_model(model: ir.Model, file: BinaryIO) -> None:
    """`model` must be a private copy: it loses its large initializers' contents."""
    large = {}
    for name, value in model.graph.initializers.items():
        tensor = value.const_value
        if tensor is not None and tensor.dtype != ir.DataType.STRING and tensor.nbytes >= LARGE_BYTES:
            large[name], value.const_value = tensor, hollow(tensor)
    proto = maps.serialize(model)
    stored = [_tensor(header, large.get(header.name)) for header in proto.graph.initializer]
    for piece in _with_field(proto, "graph", [_with_field(proto.graph, "initializer", stored)]):
        file.writelines([piece] if isinstance(piece, bytes) else contents(piece))


def contents(tensor: ir.TensorProtocol) -> Iterator[bytes | memoryview]:
    """The bytes that a file holds, in pieces. Those of a mapped tensor are not copied."""
    if isinstance(tensor, ir.PackedTensor):
        yield tensor.numpy_packed().data
    elif isinstance(tensor, ir.Tensor) and tensor.dtype.bitwidth >= 8 and sys.byteorder == "little":
        yield from _in_order(tensor.numpy())
    else:
        yield tensor.tobytes()


def _in_order(array: npt.NDArray[Any]) -> Iterator[memoryview]:
    """A folded Transpose is a view of the mapped weight, which is copied a little at a time."""
    if array.flags.c_contiguous or array.nbytes <= COPIED_BYTES:
        yield np.ravel(array).view(np.uint8).data
    else:
        for part in [array[0]] if len(array) == 1 else np.array_split(array, 2):
            yield from _in_order(part)


def hollow(tensor: ir.TensorProtocol, location: str = "weights", offset: int = 0) -> ir.ExternalTensor:
    """All of the tensor but its contents, for which it points at a file, by default one that is not there."""
    return ir.ExternalTensor(
        location,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )


def _tensor(header: onnx.TensorProto, data: ir.TensorProtocol | None) -> list[_Piece]:
    if data is None:
        return [header.SerializeToString()]
    header.ClearField("external_data")
    header.ClearField("data_location")
    return _with_field(header, "raw_data", [[data]])


def _with_field(message: Message, name: str, entries: Sequence[list[_Piece]]) -> list[_Piece]:
    """The message on the wire, with `entries` as the contents of that field."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    message.ClearField(name)
    rest = message.SerializeToString()
    for field, _ in message.ListFields():
        if field.number > number:
            message.ClearField(field.name)
    pieces: list[_Piece] = [rest[: message.ByteSize()]]  # fields are written in the order of their numbers
    for entry in entries:
        size = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in entry)
        pieces += [_varint(number << 3 | 2) + _varint(size), *entry]
    return [*pieces, rest[message.ByteSize() :]]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
