"""The few things that passes take for granted, checked once on loading.

ONNX's own checker is stricter than runtimes are, and refuses unknown operators, which can still be
inspected and rewritten around.
"""

import functools
import graphlib
import itertools
from typing import Any

import onnx
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import walk

DEEPEST_CALLS = 100
MOST_INLINED_NODES = 100_000  # or 200 for each node that the file holds, if that is more


def check_and_sort(model: ir.Model, label: str) -> None:
    """Put the nodes in order of execution, or raise where the graph cannot be one that runs."""
    if flaw := _flaw(model):
        raise WorkbenchError(f"{label} is not a valid ONNX model: {flaw}.")
    for root in walk.roots(model):
        if not _is_sorted(root, {None}):
            try:
                root.sort()
            except ValueError as error:
                raise WorkbenchError(f"{label} is not a valid ONNX model: its graph has a cycle.") from error


def _flaw(model: ir.Model) -> str | None:
    if not model.opset_imports:
        return "it names no opset, as happens when a file is truncated"
    if not all(0 <= version < 2**31 for version in model.opset_imports.values()):
        return "an opset's number is out of range"
    flaws = (_flaw_in(root, model) for root in walk.roots(model))
    return next(filter(None, flaws), None) or _flaw_in_calls(model) or _damaged_tensor(model)


def _flaw_in(root: ir.Graph, model: ir.Model) -> str | None:
    defined = set(walk.values(root))
    for node in walk.nodes(root):
        name = node.name or node.op_type
        for value in node.inputs:
            if value is not None and value not in defined:
                return f"{name} reads {value.name!r}, which nothing produces"
        if node.domain == "" and (misuse := _misuse(node, model.opset_imports.get("", 1))):
            return f"{name} {misuse}"
        function = model.functions.get(node.op_identifier())
        if function and (
            len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs)
        ):
            return f"{name} has more inputs or outputs than the function {function.name}"
    for graph in walk.graphs(root):
        for value in graph.outputs:
            if value not in defined:
                return f"nothing produces its output {value.name!r}"
    return None


def _flaw_in_calls(model: ir.Model) -> str | None:
    """A runtime inlines every call, so a few kilobytes of nested functions can make millions of nodes."""
    calls = {
        identifier: [node.op_identifier() for node in walk.nodes(function.graph)]
        for identifier, function in model.functions.items()
    }
    sizes: dict[ir.OperatorIdentifier, int] = {}
    depths: dict[ir.OperatorIdentifier, int] = {}
    try:
        for identifier in filter(calls.__contains__, graphlib.TopologicalSorter(calls).static_order()):
            sizes[identifier] = sum(sizes.get(callee, 1) for callee in calls[identifier])
            depths[identifier] = 1 + max((depths.get(callee, 0) for callee in calls[identifier]), default=0)
    except graphlib.CycleError as error:
        return f"its function {error.args[1][0][1]} calls itself, which is a cycle"
    if (depth := max(depths.values(), default=0)) > DEEPEST_CALLS:
        return f"its functions call each other {depth:,} deep, and the limit is {DEEPEST_CALLS}"
    counts = [sizes.get(node.op_identifier(), 1) for node in walk.nodes(model.graph)] if calls else []
    written = len(counts) + sum(map(len, calls.values()))
    if (inlined := sum(counts)) > (limit := max(MOST_INLINED_NODES, 200 * written)):
        return f"its nested functions stand for {inlined:,} nodes, and the limit is {limit:,}"
    return None


def _damaged_tensor(model: ir.Model) -> str | None:
    for tensor in walk.tensors(model):
        if isinstance(tensor, ir.serde.TensorProtoTensor | ir.ExternalTensor):
            try:
                sizes = [tensor.nbytes, *tensor.shape.numpy()]
                if isinstance(tensor, ir.serde.TensorProtoTensor) and min(sizes) >= 0:
                    tensor.numpy()
            except (ValueError, TypeError, AssertionError):
                sizes = [-1]
            if min(sizes) < 0:
                return f"the contents of the tensor {tensor.name!r} do not fit its type and shape"
    return None


def _misuse(node: ir.Node, opset: int) -> str | None:
    needed, attributes = _definition(node.op_type, opset)
    if len(node.inputs) < needed or None in node.inputs[:needed]:
        return f"lacks an input: {node.op_type} needs {needed}"
    for name, attribute in node.attributes.items():
        if name in attributes and not attribute.is_ref() and attribute.type != attributes[name]:
            return (
                f"has its {name} as {attribute.type.name}, where {node.op_type} takes {attributes[name].name}"
            )
    return None


@functools.cache
def _definition(op_type: str, opset: int) -> tuple[int, dict[str, ir.AttributeType]]:
    """The count of inputs that it needs, and the types of its attributes."""
    if not onnx.defs.has(op_type, opset):
        return 0, {}
    schema, single = onnx.defs.get_schema(op_type, opset), onnx.defs.OpSchema.FormalParameterOption.Single
    needed = len(list(itertools.takewhile(lambda formal: formal.option == single, schema.inputs)))
    attributes: dict[str, Any] = schema.attributes  # its stubs do not say that a type is a number
    return needed, {name: ir.AttributeType(one.type) for name, one in attributes.items()}


def _is_sorted(graph: ir.Graph, done: set[ir.Node | None]) -> bool:
    for node in graph:
        if any(value is not None and value.producer() not in done for value in node.inputs):
            return False
        if not all(_is_sorted(subgraph, done) for subgraph in walk.subgraphs(node)):
            return False
        done.add(node)
    return True
