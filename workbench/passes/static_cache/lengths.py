"""The lengths of a step: as symbols while the graph is analysed, and as tensors once it is rewritten."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from workbench.graph.editing import remove_dead
from workbench.graph.facts import Dim, Facts, Size
from workbench.graph.facts.sizes import terms_of
from workbench.interface import LENGTH_AXIS, Cache, ModelInterface, Role
from workbench.passes.edit import Edit

INT64, FLOAT = ir.DataType.INT64, ir.DataType.FLOAT
BATCH, NEW, PAST = "cache_batch", "cache_new", "cache_past"


class Lengths:
    """Builds, at the head of the graph, what stands in for the old lengths.

    A length that sizes a tensor becomes the capacity, on the host. One that is computed with comes from the
    mask and stays on the device, so that a captured CUDA graph serves every length.
    """

    def __init__(self, edit: Edit, mask: ir.Value, tokens: ir.Value, capacity: int) -> None:
        self.mask, self.capacity, self._tokens = mask, capacity, tokens
        self.build = edit.before(edit.model.graph[0], stem="static_cache")
        self.total: Dim = 0  # past plus new, as a symbol
        self.old_mask = mask  # what the graph's nodes read meanwhile: a mask that is provably `total` long
        self._made: dict[object, ir.Value] = {}

    def can_build(self, dim: Dim | None) -> bool:
        return isinstance(dim, int) or (dim is not None and dim.symbols <= {BATCH, NEW, PAST})

    def never_negative(self, dim: Dim) -> bool:
        """In any step: it has a new token, and fits the cache. A linear size is least at a corner."""
        if isinstance(dim, int):
            return dim >= 0
        corners = ((0, 1), (0, self.capacity), (self.capacity - 1, 1))
        found = (dim.substituted({PAST: past, NEW: new}) for past, new in corners)
        return all(len(term) < 2 for term in dim.terms) and all(isinstance(n, int) and n >= 0 for n in found)

    def on_host(self, dims: Sequence[Dim]) -> ir.Value:
        """A list of sizes, in which the total stands for the capacity."""
        key = "host", tuple(dims)
        if key not in self._made:
            sizes = {BATCH: self._size(0), NEW: self._size(1)}
            parts = (self.capacity if dim == self.total else dim for dim in dims)
            self._made[key] = self.build.concat([self._polynomial(part, sizes) for part in parts])
        return self._made[key]

    def on_device(self, dims: Sequence[Dim]) -> ir.Value:
        """A list of the true lengths."""
        key = "device", tuple(dims)
        if key not in self._made:
            self._made[key] = self.build.concat([self._polynomial(dim, self._device_sizes) for dim in dims])
        return self._made[key]

    def count_from(self, start: Dim, count: Dim) -> ir.Value:
        """start, start + 1, ... on the device. ONNX Runtime would run a Range of sizes on the host."""
        key = "count", start, count
        if key not in self._made:
            if start == 0:
                axis = self.build.constant(0, INT64)
                self._made[key] = self.build.op("CumSum", self._ones(count), axis, exclusive=1)
            else:
                self._made[key] = self.build.op("Add", self.count_from(0, count), self.on_device([start]))
        return self._made[key]

    @functools.cached_property
    def every_position(self) -> ir.Value:
        return self.build.op("Range", *(self.build.constant(n, INT64) for n in (0, self.capacity, 1)))

    @functools.cached_property
    def valid(self) -> ir.Value:
        """[1]: one past the last column of the mask that holds a one in any row."""
        b = self.build
        ends = b.op("Add", b.cast(self.every_position, FLOAT), b.constant(1, FLOAT))
        kept = b.op("Mul", b.cast(self.mask, FLOAT), ends)
        return b.cast(b.reduce("ReduceMax", b.reshape(kept, [-1]), [0]), INT64)

    @functools.cached_property
    def new(self) -> Dim:
        size = list(self._tokens.shape or ())[1]
        return size if isinstance(size, int) else Size.named(NEW)

    @functools.cached_property
    def _device_sizes(self) -> dict[str, ir.Value]:
        batch, new = (
            self.build.reduce("ReduceSum", self._ones(dim), [0]) for dim in (Size.named(BATCH), self.new)
        )
        return {BATCH: batch, NEW: new, PAST: self.build.op("Sub", self.valid, new)}

    def _ones(self, count: Dim) -> ir.Value:
        if "one" not in self._made:  # made from a device tensor, so that what follows stays there
            step = self.build.op("Add", self.valid, self.build.ints([1]))
            self._made["one"] = self.build.op("Sub", step, self.valid)
        if ("ones", count) not in self._made:
            self._made["ones", count] = self.build.expand(self._made["one"], self.on_host([count]))
        return self._made["ones", count]

    def _size(self, axis: int) -> ir.Value:
        if axis not in self._made:
            self._made[axis] = self.build.op(
                "Gather", self.build.op("Shape", self._tokens), self.build.ints([axis])
            )
        return self._made[axis]

    def _polynomial(self, dim: Dim, sizes: dict[str, ir.Value]) -> ir.Value:
        b, terms = self.build, []
        for symbols, factor in terms_of(dim).items():
            factors = [sizes[symbol] for symbol in symbols] + [b.ints([factor])] * (
                factor != 1 or not symbols
            )
            terms.append(functools.reduce(functools.partial(b.op, "Mul"), factors))
        return functools.reduce(functools.partial(b.op, "Add"), terms)


@contextlib.contextmanager
def assuming_contract(edit: Edit, cache: Cache, capacity: int) -> Iterator[Lengths]:
    """Tell the facts what a file does not: all pasts are of one length, and the mask covers past and new."""
    inputs = [item for item in ModelInterface(edit.model).inputs if not item.is_encoder_side]
    tokens = next(item.value for item in inputs if item.role in (Role.TOKENS, Role.EMBEDDINGS))
    declared, mask = {value: value.shape for value in edit.model.graph.inputs}, cache.mask
    assert mask is not None
    batch_label = next(iter(tokens.shape or ()), None)
    for item in ModelInterface(edit.model).inputs:
        if item.is_encoder_side and item.value.shape and item.value.shape[0] == batch_label:
            _relabel(item.value, {0: BATCH})
    for item in inputs:
        if item.value in cache.presents:
            _relabel(item.value, {0: BATCH, LENGTH_AXIS: PAST})
        elif item.value is tokens or (
            item.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS) and len(item.axes or ()) == 2
        ):
            _relabel(item.value, {0: BATCH, 1: NEW})
    _relabel(mask, {0: BATCH, 1: "cache_mask"})

    lengths, readers = Lengths(edit, mask, tokens, capacity), list(mask.uses())
    b, lengths.total = lengths.build, Size.named(PAST) + lengths.new
    past = b.op("Gather", b.op("Shape", next(iter(cache.presents))), b.ints([LENGTH_AXIS]))
    total = b.op("Add", past, lengths.on_host([lengths.new]))
    batch = b.op("Gather", b.op("Shape", mask), b.ints([0]))
    lengths.old_mask = b.expand(b.constant(np.ones((), bool), mask.dtype), b.concat([batch, total]))
    for node, index in readers:
        node.replace_input_with(index, lengths.old_mask)
    edit.facts = Facts(edit.model)
    edit.facts.survey()
    yield lengths
    for value, shape in declared.items():
        value.shape = shape
    remove_dead(edit.model.graph)
    edit.model.graph.sort()


def _relabel(value: ir.Value, labels: dict[int, str]) -> None:
    dims = enumerate(value.shape or ())
    value.shape = ir.Shape(
        [dim if isinstance(dim, int) and dim >= 0 else labels.get(axis, dim) for axis, dim in dims]
    )
