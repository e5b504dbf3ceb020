"""For operators with no rule of ours: ONNX's inference, one node at a time."""

import onnx
import onnx_ir as ir

from workbench.graph.facts.site import Known, Site, is_small
from workbench.graph.facts.sizes import Dim


def as_proto(site: Site) -> onnx.NodeProto:
    """The node on its own, with inputs `x0`, `x1`... and outputs `y0`, `y1`..."""
    node = site.node
    inputs = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
    outputs = ["" if value.name == "" else f"y{index}" for index, value in enumerate(node.outputs)]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    for name, attribute in site.attributes.items():
        proto.attribute.append(ir.serde.serialize_attribute(attribute))
        proto.attribute[-1].name = name
    return proto


def infer_with_onnx(site: Site, version: int) -> list[Known]:
    types, data, symbols = {}, {}, dict[str, Dim]()
    for index, (value, known) in enumerate(zip(site.node.inputs, site.inputs, strict=True)):
        if value is None or known is None:
            continue
        if known.dtype is None:
            return []
        shape = None if known.shape is None else [d if isinstance(d, int) else repr(d) for d in known.shape]
        symbols |= {repr(dim): dim for dim in known.shape or ()}
        types[f"x{index}"] = onnx.helper.make_tensor_type_proto(known.dtype, shape)
        small = known.fixed and known.shape is not None and is_small(known.shape)
        if small and (array := site.evaluate(value)) is not None:
            data[f"x{index}"] = onnx.numpy_helper.from_array(array)
    try:
        schema = onnx.defs.get_schema(site.node.op_type, version, site.node.domain)
        found = onnx.shape_inference.infer_node_outputs(schema, as_proto(site), types, data)
    except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return []

    def size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return symbols[dim.dim_param] if dim.dim_param in symbols else site.scope.fresh()

    outputs = []
    for index in range(len(site.node.outputs)):
        tensor = found.get(f"y{index}", onnx.TypeProto()).tensor_type
        dtype = ir.DataType(tensor.elem_type) if tensor.elem_type else None
        outputs.append(Known(dtype, tuple(map(size, tensor.shape.dim)) if tensor.HasField("shape") else None))
    return outputs
