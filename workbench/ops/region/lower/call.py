"""One node as a rule sees it, and the table of rules."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from workbench.graph.facts import Dim
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.tensors import Lowering, Tensor

CONTRIB = "com.microsoft"


class Call:
    def __init__(self, low: Lowering, node: ir.Node, inputs: Sequence[Tensor | None], opset: int) -> None:
        self.low, self.node, self.inputs, self.opset = low, node, inputs, opset
        self.unread = set(node.attributes)  # a rule that overlooks an attribute would compute something else

    def __getitem__(self, index: int) -> Tensor:
        if (found := self.inputs[index]) is None:
            raise IndexError(index)
        return found

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def given(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor]

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.node.attributes.get(name)
        if found is None or found.is_ref():
            return default
        self.unread.discard(name)
        return found.value

    def only(self, name: str, *allowed: Any) -> Any:
        """An attribute that must have one of these values. The first is its default."""
        if (value := self.attribute(name, allowed[0])) not in allowed:
            raise Unsupported(f"Generated kernels do not take {name}={value}.")
        return value

    def axis(self, default: int | None = None, rank: int | None = None) -> int:
        return range(len(self[0].shape) if rank is None else rank)[int(self.attribute("axis", default))]

    def sizes(self, index: int, attribute: str = "") -> list[Dim] | None:
        """A list that is an input, or an attribute in older opsets. None where it is left out."""
        if (listed := self.attribute(attribute)) is not None:
            return list(map(int, listed))
        given = self.optional(index)
        return self.low.sizes_in(given) if given else None

    def numbers(self, index: int, attribute: str = "") -> list[int] | None:
        if (sizes := self.sizes(index, attribute)) is None:
            return None
        if len(fixed := [size for size in sizes if isinstance(size, int)]) < len(sizes):
            raise Unsupported("Its axes or steps change from run to run.")
        return fixed


Rule = Callable[[Call], Tensor | list[Tensor | None]]
RULES: dict[tuple[str, str], Rule] = {}


def rule(op_types: str, domain: str = "") -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({(domain, op_type): function for op_type in op_types.split()})
        return function

    return register


def replaced(items: Sequence[Dim], axis: int, *new: Dim) -> tuple[Dim, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])
