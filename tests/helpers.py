"""What tests share: models from ONNX text, and runs in stock ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort

import workbench as wb


def parse(text, *, opset=18, ir_version=10, **initializers):
    """A Model from a graph in ONNX text, such as `g (float[2] x) => (float[2] y) { y = Relu(x) }`."""
    domains = ', "com.microsoft": 1' if "com.microsoft" in text else ""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]>'
    proto = onnx.parser.parse_model(text if text.lstrip().startswith("<") else f"{header} {text}")
    for name, array in initializers.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return wb.load(proto)


def run(model, **feed):
    """The outputs, as a list, on the CPU with graph optimisations off."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    content = model.to_proto().SerializeToString()
    return ort.InferenceSession(content, options, providers=["CPUExecutionProvider"]).run(None, feed)


def op_types(model):
    """The main graph's operators, in order."""
    return [node.op_type for node in model.ir.graph]


def outline(model):
    """The main graph's nodes as text that ignores the names of inner values, to compare whole graphs."""
    graph = model.to_proto().graph
    labels = {"": "", **{value.name: value.name for value in (*graph.input, *graph.output)}}
    for tensor in graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        labels.setdefault(
            tensor.name, str(array.tolist()) if array.size <= 8 else f"{array.dtype}{list(array.shape)}"
        )
    lines = []
    for node in graph.node:
        for name in node.output:
            labels.setdefault(
                name, f"t{len(lines)}" + (f".{list(node.output).index(name)}" if node.output[1:] else "")
            )
        attributes = ", ".join(
            f"{a.name}={onnx.helper.get_attribute_value(a)}"
            for a in sorted(node.attribute, key=lambda a: a.name)
        )
        inputs, outputs = (", ".join(labels[name] for name in names) for names in (node.input, node.output))
        lines.append(f"{outputs} = {node.op_type}{f'<{attributes}>' if attributes else ''}({inputs})")
    return lines
