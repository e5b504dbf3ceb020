"""What the fused operators have in common: heads, caches and positions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim, Facts, Shape, exact_quotient
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding.operators import FLOATS, shape_of
from workbench.passes.flash_decoding.sharing import Built, SharingBuilder
from workbench.passes.record import Declined

INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64


class FusedAttention(ABC):
    """Making one checks the node and may decline. `rewrite` cannot."""

    INPUTS: ClassVar[tuple[str, ...]]  # those that are understood, in order
    OUTPUTS: ClassVar[int]  # how many are
    ATTRIBUTES: ClassVar[frozenset[str]]

    def __init__(self, node: ir.Node, facts: Facts, opset: int) -> None:
        self.node, self.facts, self.opset = node, facts, opset
        self.given = {
            name: value for name, value in zip(self.INPUTS, node.inputs, strict=False) if value is not None
        }
        for value in filter(None, node.inputs[len(self.INPUTS) :]):
            raise Declined(f"A FlashDecode call does not support its input {value.name}.")
        for value in filter(walk.is_used, node.outputs[self.OUTPUTS :]):
            raise Declined(f"Its scores are read ({value.name}), and a fused attention never stores them.")
        for name, attribute in node.attributes.items():
            if name not in self.ATTRIBUTES and attribute.value not in (0, "NONE"):
                raise Declined(f"A FlashDecode call does not support its {name}={attribute.value}.")
        dtype = facts.dtype(self.input(self.INPUTS[0]))
        if dtype is None or dtype not in FLOATS:
            raise Declined("The type of its query is unknown, or not floating-point.")
        self.dtype: ir.DataType = dtype
        self.check()

    @abstractmethod
    def check(self) -> None: ...

    @abstractmethod
    def write(self, b: SharingBuilder, edit: Edit) -> tuple[ir.Node, Sequence[ir.Value]]:
        """The call, and the values that stand for the node's outputs."""

    def rewrite(self, edit: Edit, built: Built) -> ir.Node:
        call, results = self.write(SharingBuilder(edit, built, self.node, self.node), edit)
        for old, new in zip(self.node.outputs, results, strict=False):
            if walk.is_used(old):
                edit.replace(old, new)
        return call

    def input(self, name: str) -> ir.Value:
        if name not in self.given:
            raise Declined(f"It has no {name}.")
        return self.given[name]

    def shape(self, name: str, *ranks: int) -> Shape:
        shape = shape_of(self.input(name), self.facts)
        if len(shape) not in ranks:
            raise Declined(f"Its {name} has rank {len(shape)}, a layout that is not understood.")
        return shape

    def count(self, attribute: str) -> int:
        if (number := self.node.attributes.get_int(attribute, 0)) < 1:
            raise Declined(f"It has no {attribute}.")
        return number

    def fixed(self, width: Dim, heads: int = 1) -> int:
        """The size of one head."""
        size = exact_quotient(width, heads)
        if not isinstance(size, int) or size < 1:
            raise Declined("Its head size is not fixed. Set it with fix-dims.")
        return size

    def has_past(self) -> bool:
        if ("past_key" in self.given) != ("past_value" in self.given):
            raise Declined("It has a cache for only one of keys and values.")
        return "past_key" in self.given

    def needs_opset(self, oldest: int) -> None:
        if self.opset < oldest:
            raise Declined(f"The model has opset {self.opset}. Convert it to {oldest} or later first.")


def split_heads(b: SharingBuilder, x: ir.Value, heads: int, size: int) -> ir.Value:
    """[B, S, heads * size] to [B, heads, S, size]."""
    return b.transpose(b.reshape(x, [0, 0, heads, size]), [0, 2, 1, 3])


def merge_heads(b: SharingBuilder, x: ir.Value, width: int) -> ir.Value:
    return b.reshape(b.transpose(x, [0, 2, 1, 3]), [0, 0, width])


def counting(b: SharingBuilder, start: int | ir.Value, count: ir.Value) -> ir.Value:
    """`count` int32 numbers from `start` on.

    On a GPU, sizes live on the host. Range takes them there and writes to the device, with no copy between.
    """
    first = b.constant(start, INT64) if isinstance(start, int) else start
    end = count if isinstance(start, int) and start == 0 else b.op("Add", first, count)
    return b.op("Range", b.cast(first, INT32), b.cast(end, INT32), b.constant(1, INT32))


def causal_limits(b: SharingBuilder, query: ir.Value, past: ir.Value | None) -> ir.Value:
    """[M, 1]: row i sees the past and i + 1 new keys."""
    first = 1 if past is None else b.op("Add", b.size(past, 2), b.constant(1, INT64))
    return b.unsqueeze(counting(b, first, b.size(query, 2)), [1])


def limits_ending_at(b: SharingBuilder, query: ir.Value, lengths: ir.Value) -> ir.Value:
    """[B, 1, M, 1]: the last row sees `lengths` keys, and each row before it one fewer."""
    rows = b.size(query, 2)
    back = counting(b, b.op("Sub", b.constant(1, INT64), rows), rows)
    return b.op("Add", lengths, b.unsqueeze(back, [1]))


def per_batch(b: SharingBuilder, numbers: ir.Value) -> ir.Value:
    return b.reshape(b.as_type(numbers, INT32), [-1, 1, 1, 1])


def within_window(b: SharingBuilder, key: ir.Value, limits: ir.Value, width: int) -> ir.Value:
    """True from `width` keys before each row's limit on."""
    before = b.op("Sub", limits, b.constant(min(width + 1, 2**30), INT32))
    return b.op("Greater", counting(b, 0, b.size(key, 2)), before)
