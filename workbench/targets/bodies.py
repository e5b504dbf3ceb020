"""The operators that the standard defines by a function of others, which a runtime can write out."""

from typing import Any

import onnx
import onnx_ir as ir

from workbench.targets.inlined import Inlined

_DOMAIN = "standard"


def is_function(node: ir.Node, opset: int) -> bool:
    return any(_versions(node, opset))


def written_out(node: ir.Node, model: Inlined, opset: int) -> ir.Model | None:
    """A model of this node alone, with its body as a local function. None where too little is known."""
    dtypes = [model.dtype(value) for value in node.inputs]
    if any(value is not None and dtype is None for value, dtype in zip(node.inputs, dtypes, strict=True)):
        return None
    inputs = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
    outputs = ["" if value.name == "" else f"y{index}" for index, value in enumerate(node.outputs)]
    call = onnx.helper.make_node(node.op_type, inputs, outputs, "call", domain=node.domain)
    call.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    types = [_type_proto(value, model) for value in node.inputs]
    schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
    by_context, plain = _versions(node, opset)
    try:
        function = onnx.FunctionProto.FromString(
            schema.get_context_dependent_function_with_opset_version(
                by_context, call.SerializeToString(), [one.SerializeToString() for one in types]
            )
            if by_context
            else schema.get_function_with_opset_version(plain)
        )
    except (ValueError, RuntimeError):  # the builder does not like the node
        return None
    function.name, function.domain, call.domain = node.op_type, _DOMAIN, _DOMAIN
    # A body leaves out the outputs that the node does not ask for, and only its nodes matter here.
    del function.output[:], call.output[:], function.attribute[:]
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    declared = [onnx.helper.make_value_info(*typed) for typed in zip(inputs, types, strict=True) if typed[0]]
    imports = [onnx.helper.make_opsetid(*item) for item in model.model.opset_imports.items()]
    graph = onnx.helper.make_graph([call], "alone", declared, [])
    alone = onnx.helper.make_model(graph, functions=[function], opset_imports=imports)
    return ir.serde.deserialize_model(alone) if function.node else None


def _versions(node: ir.Node, opset: int) -> tuple[int, int]:
    """The opsets of its newest body that depends on the node, and of its newest fixed one; or 0."""
    try:
        schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
    except onnx.defs.SchemaError:
        return 0, 0
    by_context, plain = (
        max((version for version in versions if version <= opset), default=0)
        for versions in (schema.context_dependent_function_opset_versions, schema.function_opset_versions)
    )
    if plain and not by_context:  # ONNX Runtime drops a fixed body once one of its operators has changed
        body = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(plain))
        if any(onnx.defs.get_schema(part.op_type, opset).since_version > plain for part in body.node):
            return 0, 0
    return by_context, plain


def _type_proto(value: ir.Value | None, model: Inlined) -> onnx.TypeProto:
    if value is None or (dtype := model.dtype(value)) is None:
        return onnx.TypeProto()
    shape = model.facts.shape(value)
    sizes = None if shape is None else [size if isinstance(size, int) else None for size in shape]
    return onnx.helper.make_tensor_type_proto(dtype, sizes)
