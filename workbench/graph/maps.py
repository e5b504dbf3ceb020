"""onnx_ir has no type for a map, such as ZipMap gives. In memory it is an opaque type that spells the map."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir
from google.protobuf import text_format

_DOMAIN = "workbench.map"


def to_opaque(proto: onnx.ModelProto) -> None:
    for declared in _types(proto):
        if declared.HasField("map_type"):
            spelt = text_format.MessageToString(declared.map_type, as_one_line=True)
            declared.opaque_type.domain, declared.opaque_type.name = _DOMAIN, spelt


def serialize(model: ir.Model) -> onnx.ModelProto:
    """The model as a message, in which its maps are maps again."""
    proto = ir.serde.serialize_model(model)
    for declared in _types(proto):
        if declared.opaque_type.domain == _DOMAIN:
            text_format.Parse(declared.opaque_type.name, declared.map_type)
    return proto


def _types(proto: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    """The declared type of each value, or of its elements if it is a sequence or an optional."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    while pending:
        graph = pending.pop()
        pending += (item.g for node in graph.node for item in node.attribute if item.type == item.GRAPH)
        ends = (*graph.input, *graph.output) if isinstance(graph, onnx.GraphProto) else ()
        for value in (*ends, *graph.value_info):
            declared = value.type
            while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
                declared = getattr(declared, kind).elem_type
            yield declared
