"""What a target has against a model."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import onnx_ir as ir

from workbench.targets.inlined import Inlined

Kind = Literal["operator", "type", "opset", "attribute", "shape"]


class Objection(NamedTuple):
    kind: Kind
    reason: str
    refused: bool = True  # else the target takes it, but not as one would hope


@dataclass(frozen=True)
class Finding:
    node: str | None  # None where it is about the whole model; for a node in a function, the call
    op_type: str | None
    reason: str
    kind: Kind
    mend: tuple[str, ...] = ()  # passes that were tried, and took it away


class Judge(Protocol):
    """One target's rules."""

    @property
    def release(self) -> str:
        """What the rules describe, such as "TensorRT 10.15"."""

    @property
    def source(self) -> str: ...

    def of_model(self, model: Inlined) -> list[Objection]: ...

    def of_node(self, node: ir.Node, model: Inlined) -> Objection | None: ...


def judge_model(judge: Judge, model: ir.Model) -> tuple[list[Finding], list[Finding]]:
    """What the target refuses, and what it takes with a catch."""
    inlined = Inlined(model)
    found: dict[Finding, bool] = {}
    for objection in judge.of_model(inlined):
        found[Finding(None, None, objection.reason, objection.kind)] = objection.refused
    for node in inlined.nodes:
        if against := judge.of_node(node, inlined):
            call = inlined.call_of(node)
            reason = f"{against.reason} It is in the body of {call.op_type}." if call else against.reason
            found[Finding((call or node).name, node.op_type, reason, against.kind)] = against.refused
    return [f for f, refused in found.items() if refused], [f for f, refused in found.items() if not refused]


def operator_name(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type
