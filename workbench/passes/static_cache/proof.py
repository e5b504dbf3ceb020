"""Proving that a decoder can run at the cache's full length, and finding what must change for that.

Call an axis that is as long as past plus new tokens a key axis. Every key axis is stretched to the capacity.
That is right if each operator on the way leaves the first `total` entries as they were, and if attention,
where the way ends, ignores the rest. Lengths that are computed with, as in `position + past`, stay true.
"""

from dataclasses import dataclass, field

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim, Shape, Size, product
from workbench.interface import LENGTH_AXIS, Cache
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.passes.edit import Edit
from workbench.passes.operands import constant_ints
from workbench.passes.static_cache.lengths import PAST, Lengths

Operand = tuple[ir.Node, int]

_ELEMENTWISE = {
    *("Abs", "Add", "Ceil", "Clip", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Relu", "Sign", "Sub"),
    *("Cast", "CastLike", "Cos", "Exp", "Identity", "Log", "Pow", "Reciprocal", "Sin", "Sqrt", "Sum"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "Or", "Where", "Xor"),
}
_VIEWS = ("Expand", "Squeeze", "Transpose", "Unsqueeze")
_SHAPE_OPERAND = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}


class Unproven(Exception):
    def __init__(self, node: ir.Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


@dataclass
class Changes:
    writes: list[ir.Node] = field(default_factory=list)  # each Concat(past, new)
    calls: list[ir.Node] = field(default_factory=list)  # attention over a key axis
    extents: dict[Operand, tuple[Dim, ...]] = field(default_factory=dict)  # sizes of tensors
    numbers: dict[Operand, tuple[Dim, ...]] = field(default_factory=dict)  # lengths that are computed with
    ranges: dict[ir.Node, tuple[Dim, Dim]] = field(default_factory=dict)  # start and count
    slices: dict[ir.Node, tuple[int, Dim, Dim]] = field(default_factory=dict)  # axis, start and count
    lookups: dict[ir.Node, int] = field(default_factory=dict)  # Gathers from a short table, and its rows


def prove(edit: Edit, cache: Cache, lengths: Lengths) -> Changes:
    """Raises `Unproven`, naming the first node in the way. It changes nothing."""
    return _Proof(edit, cache, lengths).run()


class _Proof:
    def __init__(self, edit: Edit, cache: Cache, lengths: Lengths) -> None:
        self.facts, self.graph, self.cache, self.lengths = edit.facts, edit.model.graph, cache, lengths
        self.total, self.changes = lengths.total, Changes()
        self.stale: set[ir.Value] = set()  # lists of sizes that were read off a tensor with a key axis
        self.keyed: set[ir.Value] = {lengths.old_mask, *cache.presents}
        self.aliases: dict[Dim, Dim] = {}  # sizes of slices, which inference only bounds

    def run(self) -> Changes:
        for node in self.graph:
            if node.outputs[0] is not self.lengths.old_mask:
                self.visit(node)
        growing = self.keyed | self.stale
        for value in self.graph.outputs:
            writer = value.producer()
            is_present = value in self.cache.presents.values()
            if writer and (writer not in self.changes.writes if is_present else value in growing):
                what = "is no Concat of its past and the new tokens" if is_present else "grows with the cache"
                raise Unproven(writer, f"The output {value.name} {what}.")
        return self.changes

    def visit(self, node: ir.Node) -> None:
        inner = (v for graph in walk.subgraphs(node) for n in walk.nodes(graph) for v in n.inputs)
        if any(value in self.keyed or value in self.stale for value in inner):
            raise Unproven(node, "Its subgraph depends on the cache's length.")
        is_keyed, is_stale = (not group.isdisjoint(node.inputs) for group in (self.keyed, self.stale))
        if walk.is_op(node, "Shape", "Size") or self.sizes(node.outputs[0]) is not None:
            if is_keyed or is_stale:
                self.stale.update(node.outputs)
            return
        handled = self.range(node) if walk.is_op(node, "Range") else self.slice(node, is_stale)
        if not handled:
            self.operands(node)
            if is_keyed:
                self.keeps_prefix(node)
        if is_keyed or is_stale:
            self.mark(node)

    def sizes(self, value: ir.Value | None) -> tuple[Dim, ...] | None:
        found = None if value is None else self.facts.elements(value)
        known = tuple(self.aliases.get(dim, dim) for dim in found or () if dim is not None)
        return known if found is not None and len(known) == len(found) else None

    def shape(self, value: ir.Value | None, node: ir.Node) -> Shape:
        if value is None or (shape := self.facts.shape(value)) is None:
            raise Unproven(node, "It depends on the cache's length, and a shape there is unknown.")
        return tuple(self.aliases.get(dim, dim) for dim in shape)

    def mark(self, node: ir.Node) -> None:
        """Note which outputs have a key axis, and refuse sizes that hide the length."""
        given = {dim for value in node.inputs if value is not None for dim in self.facts.shape(value) or ()}
        if node.op_type in _ELEMENTWISE:
            self.alias_broadcasts(node)
        for value in filter(walk.is_used, node.outputs):
            shape = self.shape(value, node)
            if any(map(_has_past, shape)):
                self.keyed.add(value)
            for dim in shape:
                plain = not _has_past(dim) and (self.lengths.can_build(dim) or dim in given)
                if not (plain or dim == self.total or self.is_flat_mask(value)):
                    raise Unproven(
                        node, "A size of its result depends on the cache's length, but is not equal to it."
                    )

    def alias_broadcasts(self, node: ir.Node) -> None:
        """Where a slice meets a key axis, inference does not know that the two are equally long."""
        shapes = [self.shape(value, node)[::-1] for value in node.inputs if value is not None]
        for axis, dim in enumerate(self.shape(node.outputs[0], node)[::-1]):
            met = {shape[axis] for shape in shapes if axis < len(shape)} - {1}
            if met == {self.total} and not self.lengths.can_build(dim):
                self.aliases[dim] = self.total

    def range(self, node: ir.Node) -> bool:
        bounds = [self.sizes(value) for value in node.inputs]
        start, end, step = (found[0] if found else None for found in bounds)
        if start is None or end is None or step != 1 or not all(map(self.lengths.can_build, (start, end))):
            return False
        count = end - start
        if isinstance(count, int) and isinstance(start, int):
            return False
        if _has_past(count) and count != self.total:
            raise Unproven(
                node, "It counts to a length that is neither the number of new tokens nor the total."
            )
        self.changes.ranges[node] = start, count
        self.aliases[self.shape(node.outputs[0], node)[0]] = count
        return True

    def slice(self, node: ir.Node, is_stale: bool) -> bool:
        """Take `table[:total]`, `table[past:total]` and `table[-total:]`, also of a key axis, as lookups."""
        data = node.inputs[0] if walk.is_op(node, "Slice") else None
        if data is None or not (is_stale or data in self.keyed):
            return False
        shape, starts, ends = self.shape(data, node), self.sizes(node.inputs[1]), self.sizes(node.inputs[2])
        axes = constant_ints(node, 3, "axes", self.facts) or range(len(starts or ()))
        moves = any(
            _has_past(dim) for dim in (*(starts or ()), *(ends or ()), *(shape[axis] for axis in axes))
        )
        if starts is not None and ends is not None and not moves:
            return False
        steps = walk.optional_input(node, 4)
        if not (starts and ends and len(starts) == 1 and (steps is None or self.sizes(steps) == (1,))):
            raise Unproven(node, "It slices by the cache's length, along several axes or in steps.")
        axis, start, end = axes[0] % len(shape), starts[0], ends[0]
        extent = shape[axis]
        if extent == self.total:
            start = self.total + start if start in (-self.lengths.new, -1) else start
            end = self.total if isinstance(end, int) and end >= self.lengths.capacity else end
        fits = extent == self.total or (isinstance(extent, int) and extent >= self.lengths.capacity)
        is_tail = isinstance(extent, int) and start in (-self.total, extent - self.total)
        if is_tail and isinstance(end, int) and self.lengths.never_negative(end - extent):
            start, end = extent - self.total, extent
        elif end != self.total or start not in (0, self.total - self.lengths.new, self.total - 1):
            fits = False
        if not fits:
            raise Unproven(node, "It takes a part that may not exist at the cache's full length.")
        self.changes.slices[node] = axis, start, end - start
        self.aliases[self.shape(node.outputs[0], node)[axis]] = end - start
        return True

    def operands(self, node: ir.Node) -> None:
        """Decide, for each list of sizes that the node reads, whether it is an extent or a number."""
        for index, value in enumerate(node.inputs):
            sizes = self.sizes(value)
            computes = node.op_type in _ELEMENTWISE or (FLASH_DECODE.is_call(node) and index >= 3)
            symbolic = sizes is not None and not all(isinstance(dim, int) for dim in sizes)
            buildable = sizes is not None and all(map(self.lengths.can_build, sizes))
            if value not in self.stale and not (computes and symbolic and buildable):
                continue
            if sizes is None or not buildable:
                raise Unproven(node, "It reads a size that is computed from the cache's in an unknown way.")
            is_extent = _SHAPE_OPERAND.get(node.op_type) == index or self.is_stride(node, sizes)
            if is_extent and all(dim == self.total or not _has_past(dim) for dim in sizes):
                self.changes.extents[node, index] = sizes
            elif computes:
                self.changes.numbers[node, index] = sizes
            elif not any(map(_has_past, sizes)):
                self.changes.extents[node, index] = sizes
            else:
                raise Unproven(node, "It takes the cache's length as an argument.")

    def keeps_prefix(self, node: ir.Node) -> None:
        data = walk.required_input(node, 0)
        if not self.cache.presents.keys().isdisjoint(node.inputs):
            self.write(node)
        elif FLASH_DECODE.is_call(node):
            if data in self.keyed or self.shape(node.inputs[1], node)[LENGTH_AXIS] != self.total:
                raise Unproven(node, "Its keys do not come from the cache.")
            self.changes.calls.append(node)
        elif node.domain or not (node.op_type in _ELEMENTWISE or self.moves_whole_axes(node, data)):
            raise Unproven(node, "It would mix the cache's unused positions into the used ones.")

    def moves_whole_axes(self, node: ir.Node, data: ir.Value) -> bool:
        shape = self.shape(data, node)
        if self.is_flat_mask(data) and shape[0] != self.total:  # one row needs no stride
            return node.op_type == "Gather" and self.is_strided_index(node.inputs[1])
        if node.op_type in ("Reshape", "Flatten"):
            same_axes = _around_keys(shape) == _around_keys(self.shape(node.outputs[0], node))
            return same_axes or self.is_flat_mask(node.outputs[0])
        if node.op_type in ("Gather", "GatherND"):
            if data not in self.keyed:  # a table, in which a stretched index could be out of range
                rows = shape[node.attributes.get_int("axis", 0)]
                if node.op_type != "Gather" or not isinstance(rows, int):
                    return False
                if rows < self.lengths.capacity:
                    self.changes.lookups[node] = rows
                return True
            return not self.facts.is_constant(walk.required_input(node, 1))  # which may count from the end
        if node.op_type == "Concat":
            return not _has_past(self.shape(node.outputs[0], node)[node.attributes.get_int("axis", 0)])
        if node.op_type == "ReduceSum":
            return self.is_mask(data)  # whose unused positions are zeros
        return node.op_type in (*_VIEWS, "Slice") or (
            node.op_type == "CumSum" and not node.attributes.get_int("reverse")
        )

    def write(self, node: ir.Node) -> None:
        past = node.inputs[0]
        is_append = walk.is_op(node, "Concat") and len(node.inputs) == 2 and node.inputs[1] not in self.keyed
        if not (is_append and past is not None and self.cache.presents.get(past) is node.outputs[0]):
            raise Unproven(node, "It reads the past, but does not just append to it.")
        if self.shape(node.outputs[0], node)[LENGTH_AXIS] != self.total:
            raise Unproven(node, "What it appends is not known to be as long as the new tokens.")
        self.changes.writes.append(node)

    def is_mask(self, value: ir.Value | None) -> bool:
        producer = value.producer() if value else None
        return (
            self.is_mask(producer.inputs[0])
            if producer and producer.op_type == "Cast"
            else value is self.lengths.old_mask
        )

    # TorchScript writes mask[b, j] as flat_mask[b * length + j]. That length is the mask's, so the capacity.

    def is_flat_mask(self, value: ir.Value | None) -> bool:
        producer = value.producer() if value else None
        if value is None or producer is None or not walk.is_op(producer, "Flatten", "Reshape"):
            return False
        whole = product(self.facts.shape(self.lengths.old_mask) or ())
        return self.is_mask(producer.inputs[0]) and (self.facts.shape(value) or (None,))[0] == whole

    def is_stride(self, node: ir.Node, sizes: tuple[Dim, ...]) -> bool:
        sums = node.outputs[0].consumers()
        lookups = [
            reader for add in sums for reader in add.outputs[0].consumers() if reader.op_type != "Shape"
        ]
        indexes = all(
            reader.op_type == "Gather" and self.is_flat_mask(reader.inputs[0]) for reader in lookups
        )
        adds = all(add.op_type == "Add" for add in sums)
        return node.op_type == "Mul" and sizes == (self.total,) and adds and bool(lookups) and indexes

    def is_strided_index(self, index: ir.Value | None) -> bool:
        add = index.producer() if index else None
        products = (value.producer() for value in add.inputs if value) if add else ()
        return any((node, side) in self.changes.extents for node in products for side in (0, 1))


def _has_past(dim: Dim) -> bool:
    return isinstance(dim, Size) and PAST in dim.symbols


def _around_keys(shape: Shape) -> list[Dim]:
    """The key axes, and the number of elements before, between and after them."""
    sizes: list[Dim] = [1]
    for dim in shape:
        sizes[-1:] = [sizes[-1], dim, 1] if _has_past(dim) else [sizes[-1] * dim]
    return sizes
