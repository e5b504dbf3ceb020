"""Working out what is known of a value from what is known of the values that it is computed from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import calls, walk
from workbench.graph.arrays import Array
from workbench.graph.facts import compute_rules, containers, contrib_rules, layout_rules, sources  # noqa: F401
from workbench.graph.facts.elements import elements_of, from_flat
from workbench.graph.facts.evaluation import MOST_COMPUTED, RANDOM, evaluate
from workbench.graph.facts.onnx_rules import infer_with_onnx
from workbench.graph.facts.scope import Scope
from workbench.graph.facts.site import COUNTING_TYPES, NO_ANSWER, RULES, Known, Site, is_small, numbers
from workbench.graph.facts.sizes import Size

MOST_KEPT = 2**16  # elements; a larger step on the way to a constant is not remembered
DEEPEST_CALL = 32


class Inference:
    """The facts of the main graph, or of one call of a local function, with their subgraphs."""

    def __init__(
        self,
        model: ir.Model,
        root: ir.Graph,
        scope: Scope,
        call_attributes: Mapping[str, ir.Attr] | None = None,
        depth: int = 0,
    ) -> None:
        self._model, self._root, self._call_attributes, self._depth = (
            model,
            root,
            call_attributes or {},
            depth,
        )
        self._scopes: dict[ir.Graph | None, Scope] = {root: scope}
        self._known: dict[ir.Value, Known | None] = {}  # None for an input that a call leaves out
        self._tensors: dict[ir.Value, ir.TensorProtocol] = {}
        self._arrays: dict[ir.Value, Array | None] = {}

    def start_from(self, inputs: Mapping[ir.Value, Known]) -> None:
        self._known.update({value: _with_declared_types(known, value) for value, known in inputs.items()})

    def known(self, value: ir.Value) -> Known:
        if value not in self._known:
            self._work_out(value)
        return _resolved(self._known[value] or Known(), self._scope(value.graph))

    def constant(self, wanted: ir.Value) -> Array | None:
        arrays, pending = dict[ir.Value, Array | None](), [wanted]
        while pending:
            value = pending[-1]
            if value in arrays:
                pending.pop()
            elif (node := self._left_to_compute(value)) is None:
                arrays[value] = self._arrays[value]
            elif missing := [v for v in node.inputs if v is not None and v not in arrays]:
                pending += missing
            else:
                given = [None if v is None else arrays[v] for v in node.inputs]
                found: Sequence[Array | None] = [None] * len(node.outputs)
                if all(v is None or arrays[v] is not None for v in node.inputs):
                    found = evaluate(self._site(node), given, [self.known(v) for v in node.outputs])
                for output, array in zip(node.outputs, found, strict=True):
                    arrays[output] = array
                    if array is None or array.size <= MOST_KEPT or output is wanted:
                        self._arrays[output] = array
        return arrays[wanted]

    def _left_to_compute(self, value: ir.Value) -> ir.Node | None:
        """The node to evaluate, or None once the answer is in `_arrays`."""
        if self._arrays.get(value) is not None:
            return None
        known, array = self.known(value), None
        if value in self._tensors:
            array = self._tensors[value].numpy()
        elif known.dtype is not None and known.elements is not None and _all_numbers(known.elements):
            array = known.elements.astype(known.dtype.numpy())
        elif known.fixed and value not in self._arrays and value.producer() is not None:
            count = math.prod(dim for dim in known.shape or () if isinstance(dim, int))
            if count <= MOST_COMPUTED:
                return value.producer()
        self._arrays[value] = array
        return None

    def _work_out(self, wanted: ir.Value) -> None:
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in self._known:
                pending.pop()
            elif (node := value.producer()) is None:
                self._known[value] = _with_declared_types(self._of_source(value), value)
            elif missing := [v for v in _needs(node) if v is not None and v not in self._known]:
                pending += reversed(missing)
            else:
                results = chain(self._of_node(node), repeat(Known()))
                for output, known in zip(node.outputs, results, strict=False):
                    self._known[output] = _with_declared_types(known, output)

    def _of_source(self, value: ir.Value) -> Known:
        if not value.is_graph_input() and value.const_value is not None:
            self._tensors[value] = value.const_value
            return sources.of_tensor(value.const_value)
        # What a loop carries may grow from turn to turn, whatever sizes its body declares.
        shape = None if value.shape is None else self._scope(value.graph).fresh_shape(len(value.shape))
        return Known(dtype := sources.declared_type(value), shape if dtype else None)

    def _of_node(self, node: ir.Node) -> Sequence[Known]:
        site = self._site(node)
        op_type = calls.operator_name(node) or node.op_type
        if walk.is_op(node, *containers.OP_TYPES) or (walk.is_op(node, "Identity") and site.known(0).item):
            return [containers.result(site)]
        if (node.domain, op_type) in RULES:
            results = _by_rule(site, op_type)
        elif walk.is_op(node, "Constant"):
            tensor = next((sources.constant_tensor(*item) for item in site.attributes.items()), None)
            if tensor is not None:
                self._tensors[node.outputs[0]] = tensor
            return [] if tensor is None else [sources.of_tensor(tensor)]
        elif walk.is_op(node, "If"):
            return self._of_branches(site)
        elif node.op_identifier() in self._model.functions:
            return self._of_call(site, self._model.functions[node.op_identifier()])
        elif walk.is_op(node, "Loop", "Scan", "SequenceMap") and (body := site.attribute("body")) is not None:
            found = [self.known(value) for value in body.outputs[node.op_type == "Loop" :]]
            if node.op_type == "SequenceMap":
                return [Known(item=known.dtype) for known in found]
            return [Known(known.dtype, item=known.item) for known in found]
        elif any(True for _ in walk.subgraphs(node)):
            return []
        else:
            results = infer_with_onnx(site, self._model.opset_imports.get(node.domain, site.opset))
        if node.domain or op_type in RANDOM or not results:
            return results
        if all(known is None or known.fixed for known in site.inputs):
            results = [known._replace(fixed=True) for known in results]
        return [self._with_elements(site, known, index) for index, known in enumerate(results)]

    def _with_elements(self, site: Site, known: Known, index: int) -> Known:
        if known.dtype not in COUNTING_TYPES or known.shape is None or not is_small(known.shape):
            return known
        assert known.dtype is not None
        try:
            elements = elements_of(site, index, known.dtype, numbers(known.shape))
            if _all_numbers(elements) or not known.fixed:
                return known._replace(elements=elements, fixed=_all_numbers(elements))
        except NO_ANSWER:
            pass
        if known.fixed and all(k is None or (k.shape is not None and is_small(k.shape)) for k in site.inputs):
            arrays = [None if value is None else self.constant(value) for value in site.node.inputs]
            if all((a is None) == (v is None) for a, v in zip(arrays, site.node.inputs, strict=True)):
                array = evaluate(site, arrays, [known] * len(site.node.outputs))[index]
                if array is not None:
                    return known._replace(elements=array.astype(np.int64).astype(object))
        return known

    def _of_branches(self, site: Site) -> list[Known]:
        branches = [site.attribute(name) for name in ("else_branch", "then_branch")]
        if None in branches:
            return []
        condition = site.known(0).elements
        if condition is not None and condition.size == 1 and condition.item() is not None:
            branches = [branches[condition.item()]] * 2
        merged = []
        for pair in zip(*(branch.outputs for branch in branches), strict=False):
            a, b = map(self.known, pair)
            shape = None
            if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
                shape = tuple(
                    x if x == y else site.scope.fresh() for x, y in zip(a.shape, b.shape, strict=True)
                )
            elements = a.elements if pair[0] is pair[1] else None
            merged.append(Known(a.dtype or b.dtype, shape, elements, item=a.item or b.item))
        return merged

    def _of_call(self, site: Site, function: ir.Function) -> list[Known]:
        if self._depth == DEEPEST_CALL:
            return []
        defaults = {name: given for name, given in function.attributes.items() if given.value is not None}
        body = Inference(
            self._model, function.graph, site.scope, {**defaults, **site.attributes}, self._depth + 1
        )
        body._known.update(zip(function.inputs, chain(site.inputs, repeat(None)), strict=False))
        for formal, actual, known in zip(function.inputs, site.node.inputs, site.inputs, strict=False):
            if (
                actual is not None
                and known
                and known.fixed
                and known.shape is not None
                and is_small(known.shape)
            ):
                body._arrays[formal] = self.constant(actual)
        return [body.known(output)._replace(fixed=False) for output in function.outputs]

    def _site(self, node: ir.Node) -> Site:
        scope, attributes = self._scope(node.graph), dict(node.attributes)
        for name, attribute in node.attributes.items():
            if attribute.ref_attr_name is not None:
                del attributes[name]
                if attribute.ref_attr_name in self._call_attributes:
                    attributes[name] = self._call_attributes[attribute.ref_attr_name]
        inputs = [None if value is None else self._known.get(value) for value in node.inputs]
        if scope.has_learnt:
            inputs = [known and _resolved(known, scope) for known in inputs]
        return Site(node, self._model.opset_imports.get("", 1), inputs, attributes, scope, self.constant)

    def _scope(self, graph: ir.Graph | None) -> Scope:
        if graph not in self._scopes:
            for node in walk.nodes(self._root):
                for subgraph in walk.subgraphs(node):
                    if subgraph not in self._scopes:
                        self._scopes[subgraph] = Scope(self._scopes[node.graph])
            self._scopes.setdefault(graph, Scope(self._scopes[self._root]))  # one that is not attached yet
        return self._scopes[graph]


def _needs(node: ir.Node) -> Iterator[ir.Value | None]:
    yield from node.inputs
    if node.op_type in ("If", "Loop", "Scan", "SequenceMap"):
        for branch in walk.subgraphs(node):
            yield from branch.outputs


def _by_rule(site: Site, op_type: str) -> list[Known]:
    found: list[list[Any]] = []
    for one_rule in RULES[site.node.domain, op_type]:
        try:
            answer = one_rule(site)
        except NO_ANSWER:
            answer = None
        found.append(
            [*answer, *[None] * len(site.node.outputs)]
            if isinstance(answer, list)
            else [answer] * len(site.node.outputs)
        )
    shapes, dtypes = found
    return [
        Known(dtype, shape and tuple(map(site.scope.bounded, shape)))
        for _, shape, dtype in zip(site.node.outputs, shapes, dtypes, strict=False)
    ]


def _with_declared_types(known: Known, value: ir.Value) -> Known:
    if known.dtype or known.item:
        return known
    return known._replace(dtype=sources.declared_type(value), item=containers.declared_item(value))


def _all_numbers(elements: Array) -> bool:
    return all(isinstance(element, int) for element in elements.flat)


def _resolved(known: Known, scope: Scope) -> Known:
    if known.fixed or known.shape is None or not scope.has_learnt:
        return known
    if known.elements is None:
        return Known(known.dtype, tuple([d if isinstance(d, int) else scope.resolve(d) for d in known.shape]))
    flat = [scope.resolve(x) if isinstance(x, Size) else x for x in known.elements.flat]
    return known._replace(elements=from_flat(flat, known.elements.shape))
