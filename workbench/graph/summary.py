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


def interface_changes(before: ir.Model, after: ir.Model) -> list[str]:
    """What a caller of the first model would trip over in the second, though the values agree."""
    changes = []
    sides = {
        "inputs": (before.graph.inputs, after.graph.inputs),
        "outputs": (before.graph.outputs, after.graph.outputs),
    }
    for side, pair in sides.items():
        old, new = ({port.name: port.dtype for port in map(_port, values)} for values in pair)
        shared = [name for name in old if name in new]
        found = {
            f"lacks {side}": [name for name in old if name not in new],
            f"has more {side}": [name for name in new if name not in old],
            f"has {side} of another type": [name for name in shared if old[name] != new[name]],
        }
        for what, names in found.items():
            if names:
                changes.append(
                    f"The second model {what}: {', '.join(names[:3])}{', ...' if names[3:] else '.'}"
                )
        if side == "outputs" and shared != list(new)[: len(shared)]:
            changes.append("The second model has its outputs in another order.")
    return changes


def type_name(dtype: ir.DataType) -> str:
    """As NumPy has it."""
    return {"float": "float32", "double": "float64"}.get(dtype.name.lower(), dtype.name.lower())


def _port(value: ir.Value) -> Port:
    dtype = type_name(value.dtype) if value.dtype else "unknown"
    shape = (
        None if value.shape is None else [dim if isinstance(dim, int) else dim.value for dim in value.shape]
    )
    return Port(
        value.name or "", f"sequence of {dtype}" if isinstance(value.type, ir.SequenceType) else dtype, shape
    )
