"""Turning a model into a file or a message."""

from pathlib import Path

import onnx
import onnx_ir as ir

from workbench.files import staged
from workbench.graph import streaming, walk
from workbench.graph.editing import clone, replace_tensors

SINGLE_FILE_LIMIT = 2_000_000_000  # protobuf stops at 2 GiB, and the graph needs room too
SMALL_TENSOR_BYTES = 1024  # shape inference reads such tensors, and cannot once they are external


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in walk.tensors(model))


def fits_one_file(model: ir.Model) -> bool:
    return weight_bytes(model) <= SINGLE_FILE_LIMIT


def write_file(model: ir.Model, path: Path, external_data: bool) -> None:
    """Save to `path`, with the weights in `path.data` if asked or if one file cannot hold them."""
    with staged(path) as draft:
        if external_data or not fits_one_file(model):
            ir.save(
                _listing_initializers(clone(model)),
                draft,
                format="protobuf",
                external_data=f"{path.name}.data",
                size_threshold_bytes=SMALL_TENSOR_BYTES,
                convert_attributes=True,
                alignment=65536,
            )
        else:
            with draft.open("wb") as file:
                streaming.write_model(_listing_initializers(clone(model)), file)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    return ir.serde.serialize_model(_listing_initializers(clone(model)) if model.ir_version < 4 else model)


def without_weights(model: ir.Model) -> onnx.ModelProto:
    """The graph alone: each large tensor keeps its type and shape, and points at a file that is not there."""

    def hollow(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return tensor if tensor.nbytes < SMALL_TENSOR_BYTES else streaming.hollow(tensor)

    twin = clone(model)
    replace_tensors(twin, hollow)
    return ir.serde.serialize_model(twin)


def _listing_initializers(model: ir.Model) -> ir.Model:
    if model.ir_version < 4:
        model.graph.inputs.extend(v for v in model.graph.initializers.values() if not v.is_graph_input())
    return model
