"""One node as an inference rule sees it, and the table of those rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from workbench.graph.arrays import Array
from workbench.graph.facts.scope import Scope
from workbench.graph.facts.sizes import Dim, Shape

MOST_ELEMENTS = 64
COUNTING_TYPES = frozenset({ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL})


class Known(NamedTuple):
    """What is known of one value."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    elements: Array | None = None  # of objects: a Dim each, or None. Small integer tensors have them
    fixed: bool = False  # whether it is the same in every run
    item: ir.DataType | None = None  # of a sequence or an optional: the type of the tensors in it


class Unknown(Exception):
    """A rule needs something that is not known."""


# What a rule raises where it lacks knowledge, or where the node is malformed and could never run.
NO_ANSWER = (Unknown, IndexError, KeyError, TypeError, ValueError, OverflowError, ZeroDivisionError)


@dataclass
class Site:
    node: ir.Node
    opset: int
    inputs: Sequence[Known | None]
    attributes: Mapping[str, ir.Attr]
    scope: Scope
    evaluate: Callable[[ir.Value], Array | None]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def known(self, index: int) -> Known:
        return (self.inputs[index] if index < len(self.inputs) else None) or Known()

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.attributes.get(name)
        return default if found is None else found.value

    def shape(self, index: int = 0) -> Shape:
        return needed(self.known(index).shape)

    def shapes(self) -> list[Shape]:
        return [needed(known.shape) for known in self.inputs if known is not None]

    def axis(self, default: int | None = None, rank: int | None = None) -> int:
        return range(len(self.shape()) if rank is None else rank)[int(self.attribute("axis", default))]

    def constant(self, index: int) -> Array:
        return needed(self.evaluate(needed(self.node.inputs[index])))

    def elements(self, index: int) -> Array:
        known = self.known(index)
        if known.elements is not None:
            return known.elements
        shape = numbers(self.shape(index))
        if not is_small(shape):
            raise Unknown
        return np.full(shape, None, dtype=object)

    def listed(self, index: int, attribute: str = "") -> list[Dim | None] | None:
        """A list that is an input, or an attribute in older opsets. None where it is left out."""
        if attribute in self.attributes:
            return list(self.attributes[attribute].value)
        if not self.has(index):
            return None
        known = self.known(index)
        source = self.constant(index) if known.elements is None and known.fixed else self.elements(index)
        return list(source.ravel().tolist())

    def ints(self, index: int, attribute: str = "") -> list[int] | None:
        found = self.listed(index, attribute)
        return None if found is None else list(numbers(found))


T = TypeVar("T")


def needed(thing: T | None) -> T:
    if thing is None:
        raise Unknown
    return thing


def numbers(dims: Sequence[Dim | None]) -> tuple[int, ...]:
    found = tuple(dim for dim in dims if isinstance(dim, int))
    if len(found) != len(dims):
        raise Unknown
    return found


def is_small(shape: Shape) -> bool:
    count = 1
    for dim in shape:
        if not isinstance(dim, int) or dim < 0:
            return False
        count *= dim
    return count <= MOST_ELEMENTS


ShapeRule = Callable[[Site], Shape | list[Shape | None]]  # a list has an entry for each output
TypeRule = Callable[[Site], ir.DataType | list[ir.DataType | None] | None]

RULES: dict[tuple[str, str], tuple[ShapeRule, TypeRule]] = {}


def type_of_input(index: int) -> TypeRule:
    return lambda site: site.known(index).dtype


def always(dtype: ir.DataType) -> TypeRule:
    return lambda site: dtype


def rule(op_types: str, dtype: TypeRule | None = None, domain: str = "") -> Callable[[ShapeRule], ShapeRule]:
    """Register the shape rule of some operators. By default the outputs have the first input's type."""

    def register(shape_rule: ShapeRule) -> ShapeRule:
        for op_type in op_types.split():
            RULES[domain, op_type] = shape_rule, dtype or type_of_input(0)
        return shape_rule

    return register
