"""Samples are written in ONNX's text form, which reads like the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

Tensors = dict[str, npt.NDArray[Any]]


def ints(*numbers: int) -> npt.NDArray[np.int64]:
    return np.array(numbers, np.int64)


def assemble(text: str, tensors: Mapping[str, npt.NDArray[Any]]) -> onnx.ModelProto:
    """Parse a graph, add its initializers, and name each node after its result."""
    contrib = ', "com.microsoft": 1' if "com.microsoft" in text else ""
    header = f'<ir_version: 8, opset_import: ["": 17{contrib}], producer_name: "onnx-workbench">'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in tensors.items()
    )
    for node in model.graph.node:
        node.name = node.output[0]
    return model
