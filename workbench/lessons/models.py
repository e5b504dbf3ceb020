"""Small models, written, listed and run in a line each."""

import numpy as np
import numpy.typing as npt
from IPython.display import HTML

from workbench.graph.arrays import Array
from workbench.graph.builder import END
from workbench.graph.facts import Facts
from workbench.lessons.page import table
from workbench.model import Model, load
from workbench.runtime.sessions import session
from workbench.sample_models.text import assemble

_SLICE_OPERANDS = ("from", "to", "on axes", "in steps of")


def build(graph: str, **constants: npt.ArrayLike) -> Model:
    """A model from a graph in ONNX's text form. Each node is named after its result."""
    return load(assemble(graph, {name: np.asarray(value) for name, value in constants.items()}))


def operators(model: Model) -> HTML:
    """A row for each node of the main graph, with its constant operands and the shape that it gives."""
    facts, rows = Facts(model.ir), []
    for node in model.ir.graph:
        constants = (facts.constant(value) for value in node.inputs if value is not None)
        given = [str(array.tolist()).replace(str(END), "end") for array in constants if array is not None]
        if node.op_type == "Slice":
            given = [f"{role} {text}" for role, text in zip(_SLICE_OPERANDS, given, strict=False)]
        given += [f"{name} {attribute.value}" for name, attribute in node.attributes.items()]
        shape = facts.shape(node.outputs[0])
        gives = "?" if shape is None else " × ".join(map(str, shape)) or "a scalar"
        rows.append([node.op_type, ", ".join(given), gives])
    return table(["operator", "with", "gives"], rows)


def run(model: Model, **inputs: Array) -> Array:
    """The first output, from ONNX Runtime on the CPU."""
    return np.asarray(session(model, "cpu").run(None, inputs)[0])
