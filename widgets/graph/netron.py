"""Netron inside a widget: its code and the graphs travel over the widget's channel, with no port."""

import functools
import gzip
import json
from importlib import resources

import ipywidgets
import numpy as np
import onnx
import traitlets

from workbench.ops.region import REGION
from workbench.widgets.toolkit.panel import Script, static

MODULES = ("base", "browser", "dagre", "grapher", "onnx", "onnx-proto", "protobuf", "text", "view", "zip")
DIGEST_SHOWN = 8  # hex digits, which are enough to tell the regions of one model apart
WORDING = {
    r"\u3008": r"\u27E8",  # these brackets are missing wherever no East Asian font is installed
    r"\u3009": r"\u27E9",
    "Tensor data is empty.": "Weights are not sent to the browser.",
}


class PanesScript(Script):
    _esm = static("panes.js")


class Panes(ipywidgets.Widget):
    """What the two panes draw. They report clicks as messages."""

    bundle = traitlets.Bytes().tag(sync=True)
    before = traitlets.Bytes().tag(sync=True)  # see `packed`
    after = traitlets.Bytes().tag(sync=True)
    scene = traitlets.Dict().tag(sync=True)  # for each side: its title, its marks and the node to show

    def __init__(self) -> None:
        super().__init__(bundle=_bundle())


def packed(proto: onnx.ModelProto) -> bytes:
    """Constants become what Netron draws inside their readers. As nodes, they trail edges across a graph."""
    for name, tensor in _take_constants(proto.graph).items():
        proto.graph.initializer.append(tensor)
        proto.graph.initializer[-1].name = name
    for function in proto.functions:  # these have no initializers, but a constant with one reader will do
        constants = _take_constants(function)
        for number, node in enumerate(list(function.node)):
            for index, name in enumerate(node.input):
                if name in constants:
                    node.input[index] = own = f"{name}/{number}.{index}"
                    function.node.append(onnx.helper.make_node("Constant", [], [own], value=constants[name]))
    _shorten_region_names(proto)
    return gzip.compress(proto.SerializeToString(), compresslevel=3, mtime=0)


def _shorten_region_names(proto: onnx.ModelProto) -> None:
    """With its whole digest, a region's box is as wide as the pane."""
    kept = len(REGION.name) + 1 + DIGEST_SHOWN
    for function in proto.functions:
        if REGION.answers_to(function.name):
            function.name = function.name[:kept]
    graphs = [proto.graph]
    for graph in graphs:
        for node in graph.node:
            node.op_type = node.op_type[:kept] if REGION.answers_to(node.op_type) else node.op_type
            graphs += (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _take_constants(graph: onnx.GraphProto | onnx.FunctionProto) -> dict[str, onnx.TensorProto]:
    found = {node.output[0]: tensor for node in graph.node if (tensor := _constant(node)) is not None}
    others = [node for node in graph.node if found.keys().isdisjoint(node.output)]
    del graph.node[:]
    graph.node.extend(others)
    return found


def _constant(node: onnx.NodeProto) -> onnx.TensorProto | None:
    if (node.domain, node.op_type, len(node.attribute)) != ("", "Constant", 1) or node.attribute[
        0
    ].ref_attr_name:
        return None
    name, value = node.attribute[0].name, onnx.helper.get_attribute_value(node.attribute[0])
    if name.startswith(("value_int", "value_float")):
        return onnx.numpy_helper.from_array(np.array(value, np.float32 if "float" in name else np.int64))
    return value if isinstance(value, onnx.TensorProto) else None


@functools.cache
def _bundle() -> bytes:
    """The part of the installed Netron that reads and draws ONNX, and the page that hosts it."""
    names = ("index.html", "grapher.css", "onnx-metadata.json", *(f"{name}.js" for name in MODULES))
    files = {name: (resources.files("netron") / name).read_text(encoding="utf-8") for name in names}
    operators = json.loads(files["onnx-metadata.json"])
    files["onnx-metadata.json"] = json.dumps([{**operator, "examples": []} for operator in operators])
    for stock, ours in WORDING.items():
        files["view.js"] = files["view.js"].replace(stock, ours)
    files |= {name: static(name) for name in ("frame.js", "frame.css")}
    return gzip.compress(json.dumps(files).encode(), compresslevel=4, mtime=0)
