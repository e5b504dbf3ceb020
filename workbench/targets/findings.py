"""What a target has against a model."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import onnx_ir as ir

from workbench.graph.summary import type_name
from workbench.targets.inlined import Inlined

Kind = Literal["operator", "type", "opset", "attribute", "shape", "function"]
Effect = Literal["refused", "wrong result", "falls back", "warning"]


class Objection(NamedTuple):
    kind: Kind
    reason: str
    effect: Effect = "refused"
    dtype: ir.DataType | None = None  # the type at fault
    source: str | None = None


@dataclass(frozen=True)
class Finding:
    node: str | None  # None where it is about the whole model; for a node in a function, the call
    op_type: str | None
    reason: str
    kind: Kind
    mend: tuple[str, ...] = ()  # passes that were tried, and took it away
    effect: Effect = "refused"
    dtype: str | None = None  # the type at fault
    source: str | None = None  # where the vendor says so, if more is known than the table's own source
    graph: str | None = None  # its file, where that is not the main graph of a whole model


class TargetRules(Protocol):
    """One target's rules."""

    @property
    def release(self) -> str:
        """What the rules describe, such as "TensorRT 10.15"."""

    @property
    def source(self) -> str: ...

    def of_model(self, model: Inlined) -> list[Objection]: ...

    def of_node(self, node: ir.Node, model: Inlined) -> Objection | None: ...

    def of_call(self, call: ir.Node) -> Objection | None:
        """About the call of a local function itself. The nodes of its body are judged too."""


def judge_model(judge: TargetRules, model: ir.Model) -> tuple[list[Finding], list[Finding]]:
    """What the target does not take, and what it takes with a warning."""
    inlined = Inlined(model)
    found = [_finding(None, None, objection) for objection in judge.of_model(inlined)]
    for call in inlined.calls:
        if against := judge.of_call(call):
            found.append(_finding(call.name, call.op_type, against))
    for node in inlined.nodes:
        if against := judge.of_node(node, inlined):
            if outer := inlined.call_of(node):
                against = against._replace(reason=f"{against.reason} It is in the body of {outer.op_type}.")
            found.append(_finding((outer or node).name, node.op_type, against))
    once = dict.fromkeys(found)
    return [f for f in once if f.effect != "warning"], [f for f in once if f.effect == "warning"]


def _finding(node: str | None, op_type: str | None, objection: Objection) -> Finding:
    kind, reason, effect, dtype, source = objection
    return Finding(node, op_type, reason, kind, (), effect, type_name(dtype) if dtype else None, source)


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type
