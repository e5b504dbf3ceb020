"""A vendor's compiler, judged by a table of what its ONNX parser reads."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.summary import type_name
from workbench.targets import limits
from workbench.targets.findings import Objection, operator_name
from workbench.targets.inlined import Inlined


@dataclass(frozen=True)
class Compiler:
    name: str
    release: str
    source: str
    operators: Collection[str]  # outside ai.onnx, with their domain
    types: Collection[ir.DataType]
    limits: limits.Limits
    opsets: range
    opsets_are_strict: bool
    dynamic_shapes: str  # what open dimensions mean to it
    reads_functions: bool = False
    own_operator: Callable[[ir.Node], bool] = lambda node: False  # its extensions, whatever their domain
    remarks: Callable[[Inlined], list[Objection]] = lambda model: []
    hint: str = ""  # for a custom operator

    def of_model(self, model: Inlined) -> list[Objection]:
        found = []
        if "" in model.original.opset_imports and model.opset not in self.opsets:
            span = f"{self.opsets[0]} to {self.opsets[-1]}"
            advice = (
                "Export it again in that range." if self.opsets_are_strict else "Its parser will still try."
            )
            reason = f"The model has opset {model.opset}, and {self.name} supports opsets {span}. {advice}"
            found.append(Objection("opset", reason, "refused" if self.opsets_are_strict else "warning"))
        inputs = [value for value in model.model.graph.inputs if not value.is_initializer()]
        for value in inputs:
            if not isinstance(value.type, ir.TensorType):
                found.append(
                    Objection("type", f"{self.name} takes only tensors, and {value.name} is not a tensor.")
                )
            elif value.shape is None:
                reason = f"The input {value.name} declares no rank, so {self.name} must be told its shape."
                found.append(Objection("shape", reason, "warning"))
        if dynamic := [value.name or "" for value in inputs if _is_dynamic(value)]:
            names = ", ".join(dynamic[:3]) + (f" and {len(dynamic) - 3} more" if dynamic[3:] else "")
            reason = f"The shape of {names} is dynamic. {self.dynamic_shapes}"
            found.append(Objection("shape", reason, "warning"))
        return [*found, *self.remarks(model)]

    def of_call(self, call: ir.Node) -> Objection | None:
        reason = (
            f"{self.name} does not read local functions, such as {call.op_type}. "
            "It gets their bodies only when it runs as a provider of ONNX Runtime."
        )
        return None if self.reads_functions else Objection("function", reason)

    def of_node(self, node: ir.Node, model: Inlined) -> Objection | None:
        operator = operator_name(node)
        if self.own_operator(node):
            return None
        if operator not in self.operators:
            hint = self.hint if node.domain else ""
            return Objection("operator", f"{self.name} does not support {operator}. {hint}".strip())
        for dtype in map(model.dtype, (*node.inputs, *filter(walk.is_used, node.outputs))):
            if dtype and dtype not in self.types:
                return Objection("type", f"{self.name} has no {type_name(dtype)} tensors.", dtype=dtype)
        return limits.first_broken(self.limits.get(operator, ()), node, model, self.name)


def _is_dynamic(value: ir.Value) -> bool:
    return any(not isinstance(size, int) or size < 0 for size in value.shape or ())


def types_named(names: str) -> frozenset[ir.DataType]:
    return frozenset(ir.DataType[name.upper()] for name in names.split())


def names(text: str, domain: str = "") -> frozenset[str]:
    return frozenset(f"{domain}.{name}" if domain else name for name in text.split())
