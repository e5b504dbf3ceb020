"""Turning a model into a file or a message."""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import onnx
import onnx_ir as ir

from workbench.files import staged
from workbench.graph import maps, streaming, walk
from workbench.graph.editing import clone, replace_tensors
from workbench.graph.swapping import data_file, swap_in

SINGLE_FILE_LIMIT = 2_000_000_000  # protobuf stops at 2 GiB, and the graph needs room too
SMALL_TENSOR_BYTES = 1024  # shape inference reads such tensors, and cannot once they are external


class WrittenTensor(NamedTuple):
    tensor: ir.TensorProtocol  # held, so that no other gets its `id`
    file: Path
    offset: int


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in walk.tensors(model))


def fits_one_file(model: ir.Model) -> bool:
    return weight_bytes(model) <= SINGLE_FILE_LIMIT


def write_file(model: ir.Model, path: Path, external_data: bool) -> None:
    """Save to `path`, with the weights in `path.data` if asked or if one file cannot hold them.

    The data file of a model that this replaces is removed, unless another model reads it.
    """
    with staged(path) as draft:
        if external_data or not fits_one_file(model):
            write_pair(model, draft, {})
        else:
            with draft.open("wb") as file:
                streaming.write_model(_listing_initializers(clone(model)), file)
        swap_in(draft, path)


def write_pair(model: ir.Model, path: Path, written: Mapping[int, WrittenTensor]) -> dict[int, WrittenTensor]:
    """Write `path`, and to `path.data` the large tensors that are not `written` beside it already.

    Gives the place of each large tensor. Both mappings are by the tensor's `id`.
    """
    data, places = data_file(path), dict[int, WrittenTensor]()
    with data.open("wb") as file:

        def stored(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            if tensor.dtype == ir.DataType.STRING or tensor.nbytes < SMALL_TENSOR_BYTES:
                return tensor
            if id(tensor) not in places:
                places[id(tensor)] = written.get(id(tensor)) or WrittenTensor(
                    tensor, data, _append(tensor, file)
                )
            return streaming.hollow(tensor, places[id(tensor)].file.name, places[id(tensor)].offset)

        twin = _listing_initializers(clone(model))
        replace_tensors(twin, stored)
    if not data.stat().st_size:
        data.unlink()
    path.write_bytes(maps.serialize(twin).SerializeToString())
    return places


def _append(tensor: ir.TensorProtocol, file: BinaryIO) -> int:
    """Gives the offset. A runtime maps large tensors, which Windows does at multiples of 64 KiB."""
    file.write(bytes(-file.tell() % (2**16 if tensor.nbytes > 2**20 else 64)))
    offset = file.tell()
    file.writelines(streaming.contents(tensor))
    return offset


def to_proto(model: ir.Model) -> onnx.ModelProto:
    return maps.serialize(_listing_initializers(clone(model)) if model.ir_version < 4 else model)


def without_weights(model: ir.Model) -> onnx.ModelProto:
    """The graph alone: each large tensor keeps its type and shape, and points at a file that is not there."""

    def hollow(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return tensor if tensor.nbytes < SMALL_TENSOR_BYTES else streaming.hollow(tensor)

    twin = clone(model)
    replace_tensors(twin, hollow)
    return maps.serialize(twin)


def _listing_initializers(model: ir.Model) -> ir.Model:
    if model.ir_version < 4:
        model.graph.inputs.extend(v for v in model.graph.initializers.values() if not v.is_graph_input())
    return model
