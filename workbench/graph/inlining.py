"""Replacing calls of local functions by their bodies.

onnx_ir's InlinePass is quadratic in the calls, and refuses a function that was written for another opset,
as PyTorch's are.
"""

import copy
from collections.abc import Callable, Collection, Sequence

import onnx
import onnx_ir as ir

from workbench.graph import calls, walk, wiring
from workbench.graph.editing import Names, remove


def inline_holders(model: ir.Model, op_types: Collection[str]) -> list[str]:
    """Inline the functions that hold any of `op_types`, directly or through calls, and name them."""
    chosen: set[ir.OperatorIdentifier] = set()
    while more := {
        identifier
        for identifier, function in model.functions.items()
        if identifier not in chosen
        and function.domain != calls.DOMAIN
        and any(n.op_type in op_types or n.op_identifier() in chosen for n in walk.nodes(function.graph))
    }:
        chosen |= more
    return inline_calls(model, chosen)


def inline_calls(
    model: ir.Model,
    chosen: Collection[ir.OperatorIdentifier],
    but: Collection[ir.Node] = (),
    visit: Callable[[ir.Node, Sequence[ir.Node]], None] = lambda call, nodes: None,
) -> list[str]:
    """Inline the calls of these functions where that keeps their meaning, and name the functions.

    `visit` gets each call, and the nodes that took its place.
    """
    chosen = {identifier for identifier in chosen if _means_the_same_in(model, model.functions[identifier])}
    if not chosen:
        return []
    inliner, inlined = _Inliner(model), set()
    pending = list(walk.nodes(model.graph))[::-1]
    while pending:
        call = pending.pop()
        if call.op_identifier() in chosen and call not in but and not any(True for _ in walk.subgraphs(call)):
            inlined.add(call.op_type)
            visit(call, nodes := inliner.inline(call))
            pending += nodes[::-1]
    return sorted(inlined)


def _means_the_same_in(model: ir.Model, function: ir.Function) -> bool:
    """Whether each operator of the body has the same definition at the model's opset as at its own."""
    for node in walk.nodes(function.graph):
        own, theirs = (owner.opset_imports.get(node.domain) for owner in (function, model))
        if own and theirs and _defined_in(node, own) != _defined_in(node, theirs):
            return False
    return True


def _defined_in(node: ir.Node, opset: int) -> int | None:
    if not onnx.defs.has(node.op_type, opset, node.domain):
        return None
    return onnx.defs.get_schema(node.op_type, opset, node.domain).since_version


class _Inliner:
    def __init__(self, model: ir.Model) -> None:
        self._model, self._redirect = model, wiring.Redirector()
        # Skip lists in saved recipes hold these names: x, x_2, x_3.
        self._node_names = Names((node.name for node in walk.nodes(model.graph)), first=2)
        self._value_names = Names((value.name for value in walk.values(model.graph)), first=2)
        for node in walk.nodes(model.graph):
            wiring.prepare(node)

    def inline(self, call: ir.Node) -> list[ir.Node]:
        """Gives the new nodes, those in subgraphs included."""
        function = self._model.functions[call.op_identifier()]
        for domain, version in function.opset_imports.items():
            self._model.opset_imports.setdefault(domain, version)
        body = function.graph.clone()
        results = _own_results(body)
        self._adapt(body, call, function)
        for index, formal in enumerate(body.inputs):
            for reader, position in formal.uses():
                reader.replace_input_with(position, walk.optional_input(call, index))
        for old, new in zip(call.outputs, results, strict=False):
            if old.name:
                new.name, new.type, new.shape = old.name, old.type or new.type, old.shape or new.shape
                new.doc_string = old.doc_string
                new.metadata_props.update(old.metadata_props)
        nodes, everything = list(body), list(walk.nodes(body))
        body.remove(nodes)
        assert call.graph is not None
        call.graph.insert_before(call, nodes)
        for old, new in zip(call.outputs, results, strict=False):
            self._redirect(old, new)
        remove(call)
        return everything

    def _adapt(self, body: ir.Graph, call: ir.Node, function: ir.Function) -> None:
        """Give the copy names of its own, and the call's attributes."""
        given = {name: default for name, default in function.attributes.items() if default.value is not None}
        given.update(call.attributes)
        for value in list(walk.values(body))[len(body.inputs) :]:
            value.type = copy.copy(value.type)
            if value.name:  # or it is an output that is left out
                value.name = self._value_names.fresh(value.name)
        for node in walk.nodes(body):
            node.name = self._node_names.fresh(node.name or "node")
            node.metadata_props.update({**call.metadata_props, **node.metadata_props})
            for name, attribute in list(node.attributes.items()):
                if attribute.ref_attr_name in given:
                    actual = given[attribute.ref_attr_name]
                    node.attributes[name] = ir.Attr(name, actual.type, actual.value)
                elif attribute.is_ref():
                    del node.attributes[name]


def _own_results(body: ir.Graph) -> list[ir.Value]:
    """Take the outputs off the body. One that is an input, or is there twice, gets an Identity."""
    results: list[ir.Value] = []
    for value in body.outputs:
        if value.producer() is None or value in results:
            body.append(identity := ir.node("Identity", [value]))
            value = identity.outputs[0]
        results.append(value)
    body.outputs.clear()
    return results
