"""Netron inside a widget: its code and the graphs travel over the widget's channel, with no port."""

import functools
import gzip
import json
from importlib import resources

import anywidget
import numpy as np
import onnx
import traitlets

from workbench.widgets.panel import static

MODULES = ("base", "browser", "dagre", "grapher", "onnx", "onnx-proto", "protobuf", "text", "view", "zip")


class Panes(anywidget.AnyWidget):
    """Two graphs side by side. It draws what it is given, and reports clicks as messages."""

    _esm = static("panes.js")

    bundle = traitlets.Bytes().tag(sync=True)
    before = traitlets.Bytes().tag(sync=True)  # see `packed`
    after = traitlets.Bytes().tag(sync=True)
    scene = traitlets.Dict().tag(sync=True)  # for each side: its title, its marks and the node to show

    def __init__(self) -> None:
        super().__init__(bundle=_bundle())


def packed(proto: onnx.ModelProto) -> bytes:
    _constants_to_initializers(proto.graph)
    return gzip.compress(proto.SerializeToString(), compresslevel=3, mtime=0)


def _constants_to_initializers(graph: onnx.GraphProto) -> None:
    """Netron draws those inside their readers. As nodes, shared constants trail edges across the graph."""
    computing = []
    for node in graph.node:
        is_constant = (node.domain, node.op_type) == ("", "Constant") and len(node.attribute) == 1
        value = onnx.helper.get_attribute_value(node.attribute[0]) if is_constant else None
        if is_constant and node.attribute[0].name.startswith(("value_int", "value_float")):
            floats = node.attribute[0].name.startswith("value_float")
            value = onnx.numpy_helper.from_array(np.array(value, np.float32 if floats else np.int64))
        if isinstance(value, onnx.TensorProto):
            graph.initializer.append(value)
            graph.initializer[-1].name = node.output[0]
        else:
            computing.append(node)
    del graph.node[:]
    graph.node.extend(computing)


@functools.cache
def _bundle() -> bytes:
    """The part of the installed Netron that reads and draws ONNX, and the page that hosts it."""
    names = ("index.html", "grapher.css", "onnx-metadata.json", *(f"{name}.js" for name in MODULES))
    files = {name: (resources.files("netron") / name).read_text(encoding="utf-8") for name in names}
    operators = json.loads(files["onnx-metadata.json"])
    files["onnx-metadata.json"] = json.dumps([{**operator, "examples": []} for operator in operators])
    # Netron's brackets round a shape are missing wherever no East Asian font is installed.
    files["view.js"] = files["view.js"].replace(r"\u3008", r"\u27E8").replace(r"\u3009", r"\u27E9")
    files |= {name: static(name) for name in ("frame.js", "frame.css")}
    return gzip.compress(json.dumps(files).encode(), compresslevel=4, mtime=0)
