"""Carrying out a plan: changing types, and casting where a value meets a reader that wants the other type."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from workbench import ops
from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.editing import remove_dead
from workbench.passes.edit import Edit
from workbench.passes.fp16.planning import LARGEST, MASKED, TypePlan
from workbench.passes.operands import is_stored

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16


class Retyping:
    def __init__(self, edit: Edit, plan: TypePlan) -> None:
        self._edit, self._plan = edit, plan
        self._dtypes = {value: edit.facts.dtype(value) for value in walk.values(edit.model.graph)}
        self._halves: set[ir.Value] = set()  # were float32, and are now float16
        self._twins: dict[tuple[ir.Value, float], ir.Value] = {}  # the same value in the other type
        self._visiting: dict[ir.Graph, ir.Node] = {}

    def convert(self, inputs: Collection[ir.Value], outputs: Collection[ir.Value]) -> None:
        """`inputs` and `outputs` are those of the model that become float16."""
        root = self._edit.model.graph
        for value in inputs:
            self._halve(value)
            if value.const_value is not None:
                value.const_value = _rounded(value.const_value, LARGEST)
            self._edit.record_value(value, "Input", "Is now float16")
        self._convert_nodes(root)
        for value in outputs:
            self._edit.record_value(value, "Output", "Is now float16")
        self._set_outputs(root, {index for index, value in enumerate(root.outputs) if value in outputs})
        remove_dead(root)
        for (old, _), twin in self._twins.items():
            if old.graph is None and twin not in self._dtypes and not twin.is_graph_output():
                twin.name, old.name = old.name, self._edit.names.fresh("replaced")

    def _convert_nodes(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._visiting[graph] = node
            self._convert_subgraphs(node)
            slots = self._plan.halved.get(node)
            for index, value in enumerate(node.inputs):
                if value is None or self._dtypes.get(value) != FLOAT or self._takes_either(node, index):
                    continue
                half = slots is not None and index in slots.inputs
                limit = self._plan.limits.get((node, index), LARGEST)
                node.replace_input_with(index, self._as(value, half, limit))
            for index in slots.outputs if slots else ():
                self._halve(node.outputs[index])
            if slots and node.op_type == "ConstantOfShape":
                fill = node.attributes.get_tensor("value") or ir.Tensor(np.zeros(1, np.float32))
                node.attributes["value"] = ir.AttrTensor(
                    "value", _rounded(fill, MASKED if (node, 0) in self._plan.limits else LARGEST)
                )
            elif slots and node.attributes.get_int("output_dtype") == FLOAT:
                node.attributes["output_dtype"] = ir.AttrInt64("output_dtype", HALF)

    def _takes_either(self, node: ir.Node, index: int) -> bool:
        """A fused operator adds a mask of either type to scores that are float32 anyway."""
        if ops.is_mask(node, index):
            return node in self._plan.halved
        return walk.is_op(node, "Cast", "Shape", "Size")

    def _convert_subgraphs(self, node: ir.Node) -> None:
        """Their inputs and outputs keep their types, unless both branches of an If give float16."""
        subgraphs = list(walk.subgraphs(node))
        for subgraph in subgraphs:
            self._convert_nodes(subgraph)
        halves = set()
        for index, result in enumerate(node.outputs if walk.is_op(node, "If") else ()):
            if not self._edit.skips(node) and all(g.outputs[index] in self._halves for g in subgraphs):
                halves.add(index)
                self._halve(result)
        for subgraph in subgraphs:
            self._set_outputs(subgraph, halves)

    def _set_outputs(self, graph: ir.Graph, halves: Collection[int]) -> None:
        """An output keeps its name, so the value before its Cast gives that up."""
        done: dict[ir.Value, ir.Value] = {}
        for index, old in enumerate(list(graph.outputs)):
            half = index in halves
            if self._dtypes.get(old) != FLOAT or (old in self._halves) == half:
                continue
            if old not in done:
                new = done[old] = self._builder(graph, None, old).cast(old, HALF if half else FLOAT)
                new.type, new.shape = ir.TensorType(HALF if half else FLOAT), old.shape
                if not old.is_graph_input():
                    name, old.name = old.name, self._edit.names.fresh(f"{old.name}/before_cast")
                    new.name, new.doc_string = name, old.doc_string
                    new.metadata_props.update(old.metadata_props)
            graph.outputs[index] = done[old]

    def _halve(self, value: ir.Value) -> None:
        self._halves.add(value)
        if value.type is not None:
            value.type = ir.TensorType(HALF, denotation=value.type.denotation)

    def _as(self, value: ir.Value, half: bool, limit: float) -> ir.Value:
        if (value in self._halves) == half:
            return value
        if (value, limit) not in self._twins:
            self._twins[value, limit] = self._twin(value, half, limit)
        return self._twins[value, limit]

    def _twin(self, value: ir.Value, half: bool, limit: float) -> ir.Value:
        graph, node = value.graph, value.producer()
        assert isinstance(graph, ir.Graph)
        build = self._builder(graph, self._visiting[graph], value)  # before the node that first needs it
        if is_stored(value) and (array := self._edit.facts.constant(value)) is not None:
            return build.constant(_rounded(ir.Tensor(array), limit).numpy(), label="float16")
        if node is not None and walk.is_op(node, "Cast") and not self._edit.skips(node):
            source = walk.required_input(node, 0)
            if source in self._halves or self._dtypes[source] == HALF:
                return source
            if self._dtypes[source] not in (FLOAT, ir.DataType.STRING):
                return build.cast(source, HALF)
        twin = build.cast(value, HALF if half else FLOAT)
        if half and node is None and value in self._plan.saturating and self._edit.opset >= 9:
            return _clamped_mask(value, twin, build)
        return twin

    def _builder(self, graph: ir.Graph, before: ir.Node | None, value: ir.Value) -> Builder:
        return self._edit.builder(graph, value.name or "", before)


def _rounded(tensor: ir.TensorProtocol, limit: float) -> ir.TensorProtocol:
    """In float16, with finite numbers beyond its range as ±`limit`."""
    array = tensor.numpy()
    with np.errstate(over="ignore"):
        rounded = np.array(array, np.float16)
    if (overflowed := np.isinf(rounded)).any():
        rounded = np.where(overflowed & np.isfinite(array), np.copysign(limit, array), rounded).astype(
            np.float16
        )
    return ir.Tensor(rounded)


def _clamped_mask(mask: ir.Value, rounded: ir.Value, build: Builder) -> ir.Value:
    """An input that may be an additive mask: its finite numbers stay finite, and its -inf stays -inf."""
    is_infinite = build.op("Less", mask, build.constant(np.finfo(np.float32).min, FLOAT))
    return build.op("Where", is_infinite, rounded, build.op("Max", rounded, build.constant(-MASKED, HALF)))
