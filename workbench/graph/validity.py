"""The few things that passes take for granted, checked once on loading.

ONNX's own checker is stricter than runtimes are, and refuses unknown operators, which can still be
inspected and rewritten around.
"""

import functools

import onnx
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import walk


def check_and_sort(model: ir.Model, label: str) -> None:
    """Put the nodes in order of execution, or raise where the graph cannot be one that runs."""
    if flaw := _flaw(model):
        raise WorkbenchError(f"{label} is not a valid ONNX model: {flaw}.")
    for root in walk.roots(model):
        if not _is_sorted(root):
            try:
                root.sort()
            except ValueError as error:
                raise WorkbenchError(f"{label} is not a valid ONNX model: its graph has a cycle.") from error


def _flaw(model: ir.Model) -> str | None:
    if not model.opset_imports:
        return "it names no opset, as happens when a file is truncated"
    defined = set(walk.values(model.graph))
    for node in walk.nodes(model.graph):
        for value in node.inputs:
            if value is not None and value not in defined:
                return f"{node.name} reads {value.name!r}, which nothing produces"
        if node.domain == "":
            needed = _required_inputs(node.op_type, model.opset_imports.get("", 1))
            if len(node.inputs) < needed or None in node.inputs[:needed]:
                return f"{node.name} lacks an input: {node.op_type} needs {needed}"
    for value in model.graph.outputs:
        if value not in defined:
            return f"nothing produces its output {value.name!r}"
    return None


@functools.cache
def _required_inputs(op_type: str, opset: int) -> int:
    try:
        inputs = onnx.defs.get_schema(op_type, opset).inputs
    except onnx.defs.SchemaError:
        return 0
    single = onnx.defs.OpSchema.FormalParameterOption.Single
    return next((index for index, formal in enumerate(inputs) if formal.option != single), len(inputs))


def _is_sorted(root: ir.Graph) -> bool:
    done: set[ir.Node | None] = {None}
    for node in walk.nodes(root):
        if any(value is not None and value.producer() not in done for value in node.inputs):
            return False
        done.add(node)
    return True
