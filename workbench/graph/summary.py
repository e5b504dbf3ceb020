"""A model at a glance: its inputs, outputs, operators and size."""

from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk, writing


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: list[int | str | None] | None

    @property
    def type_text(self) -> str:
        sizes = (
            "" if self.shape is None else f"[{', '.join('?' if s is None else str(s) for s in self.shape)}]"
        )
        return f"{self.dtype}{sizes}"


@dataclass(frozen=True)
class Summary:
    ir_version: int
    opsets: dict[str, int]
    inputs: list[Port]
    outputs: list[Port]
    operators: dict[str, int]  # most frequent first
    weight_bytes: int

    @property
    def nodes(self) -> int:
        return sum(self.operators.values())


def summarize(model: ir.Model) -> Summary:
    operators = Counter(
        ".".join(filter(None, (node.domain, node.op_type))) for node in walk.nodes(model.graph)
    )
    return Summary(
        ir_version=model.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in model.opset_imports.items()},
        inputs=[_port(value) for value in model.graph.inputs],
        outputs=[_port(value) for value in model.graph.outputs],
        operators=dict(operators.most_common()),
        weight_bytes=writing.weight_bytes(model),
    )


def _port(value: ir.Value) -> Port:
    dtype = value.dtype.name.lower() if value.dtype else "unknown"
    dtype = {"float": "float32", "double": "float64"}.get(dtype, dtype)
    shape = (
        None if value.shape is None else [dim if isinstance(dim, int) else dim.value for dim in value.shape]
    )
    return Port(
        value.name or "", f"sequence of {dtype}" if isinstance(value.type, ir.SequenceType) else dtype, shape
    )
