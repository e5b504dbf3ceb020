"""A tensor as "the element at this index", and the state that lowering a region builds up."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import LiteralString, NamedTuple

import onnx_ir as ir

from workbench.graph.facts import Dim, Shape, product
from workbench.graph.facts.sizes import never_one
from workbench.ops.region.expressions import Element, Expression, Level, Unsupported, ValueKind
from workbench.ops.region.indices import Index, Indices, content

T = ir.DataType
MAX_RANK = 8
STORAGE = {  # the C type of a stored element
    T.FLOAT: "float",
    T.FLOAT16: "Half",
    T.BFLOAT16: "Brain",
    T.BOOL: "bool",
    T.INT8: "signed char",
    T.UINT8: "unsigned char",
    T.INT16: "short",
    T.INT32: "int",
    T.INT64: "long long",
}
_ROUNDINGS: dict[T, LiteralString] = {
    T.FLOAT16: "rounded<Half>({0})",
    T.BFLOAT16: "rounded<Brain>({0})",
    T.INT8: "(signed char){0}",
    T.UINT8: "(unsigned char){0}",
    T.INT16: "(short){0}",
    T.INT32: "(int){0}",
}
LOAD: LiteralString = "t{0}.load({1}, {2})"
LOAD_VECTOR: LiteralString = "t{0}.template load<LANES>({1}, {2})"
REDUCTIONS: dict[str, LiteralString] = {"sum": "Sum", "max": "Largest", "min": "Smallest"}


def kind_of(dtype: T) -> ValueKind:
    return (
        ValueKind.BOOL
        if dtype == T.BOOL
        else ValueKind.FLOAT
        if dtype.is_floating_point()
        else ValueKind.INTEGER
    )


@dataclass(frozen=True)
class Rows:
    count: Dim
    width: Dim


class Write(NamedTuple):
    """What a scatter puts into a copy of `target`, or into `target` itself where the two are one buffer."""

    target: "Tensor"
    place: Callable[[Index], tuple[Index, Dim]]  # where an update goes, and 1 if that is inside the target


@dataclass(eq=False)
class Tensor:
    """It lies in a `slot` of the kernel, or is a view of a `base`, or else has a way to `compute` it."""

    dtype: T
    shape: Shape
    slot: int | None = None
    base: "Tensor | None" = None
    locate: Callable[[Index], Index] = tuple
    in_order_if_one: frozenset[Dim] | None = frozenset()
    """The sizes that must be 1 for a view to hold its base's elements in order. None where none will do."""
    compute: Callable[[Index], Element] | None = None
    reductions: frozenset[Rows] = frozenset()  # those that it depends on
    follows_product: bool = False
    write: Write | None = None  # then the tensor holds the updates, and only the store sees the whole

    @property
    def source(self) -> "Tensor":
        return self.base or self

    @property
    def keeps_order(self) -> bool:
        return self.in_order_if_one == frozenset()

    @property
    def count(self) -> Dim:
        return product(self.shape)

    @property
    def stored_shape(self) -> Shape:
        return self.write.target.shape if self.write else self.shape


class Quantisation(NamedTuple):
    bits: int
    block_size: int
    scales: Tensor
    zero_points: Tensor | None


class Product(NamedTuple):
    """left [rows, depth] times the transpose of weights [columns, depth]."""

    left: Tensor
    result: Tensor
    weights: Tensor
    rows: Dim
    columns: int
    depth: int
    quantisation: Quantisation | None

    @property
    def zero_point_bytes(self) -> int:
        """Of one column."""
        if not (self.quantisation and (points := self.quantisation.zero_points)):
            return 0
        assert isinstance(points.count, int)
        return points.count // self.columns * int(points.dtype.itemsize)


@dataclass
class Traversal:
    """How the threads go over one part of the outputs."""

    width: Dim = 1
    column: Dim = 0
    lanes: int = 1
    lane: Dim = 0
    read_product: Callable[[Dim, Dim], Element] | None = None
    elements: dict[tuple[Tensor, Index, Dim], Element] = field(default_factory=dict)


class Lowering(Indices):
    def __init__(self) -> None:
        super().__init__()
        self.zeros: dict[Dim, None] = {}  # what must be 0, or the operators could not run
        self.counts: dict[Dim, None] = {}  # the elements of each tensor, which decide the index type
        self.product: Product | None = None
        self.traversal = Traversal()

    def require_equal(self, first: Dim, second: Dim) -> None:
        if isinstance(first - second, int) and first != second:
            raise Unsupported("Its shapes do not fit each other.")
        if first != second:
            self.zeros[first - second] = None

    def tensor(self, dtype: T, shape: Sequence[Dim], operands: Iterable[Tensor] = ()) -> Tensor:
        if dtype not in STORAGE:
            raise Unsupported(f"Generated kernels do not take {dtype.name.lower()}.")
        if len(shape) > MAX_RANK:
            raise Unsupported(f"Generated kernels take at most {MAX_RANK} axes.")
        made = Tensor(dtype, tuple(shape))
        self.counts[made.count] = None
        for operand in operands:
            if operand.write:
                raise Unsupported("It reads the result of a scatter, which must be finished first.")
            made.reductions |= operand.reductions
            made.follows_product |= operand.follows_product
        return made

    def stored(self, slot: int, dtype: T, shape: Sequence[Dim]) -> Tensor:
        made = self.tensor(dtype, shape)
        made.slot = slot
        return made

    def computed(
        self, dtype: T, shape: Sequence[Dim], operands: Iterable[Tensor], compute: Callable[[Index], Element]
    ) -> Tensor:
        made = self.tensor(dtype, shape, operands)
        made.compute = compute
        return made

    def view(
        self,
        x: Tensor,
        shape: Sequence[Dim],
        locate: Callable[[Index], Index],
        in_order_if_one: frozenset[Dim] | None = None,
    ) -> Tensor:
        made = self.tensor(x.dtype, shape, [x])
        made.base, made.in_order_if_one = x.source, None
        if in_order_if_one is not None and x.in_order_if_one is not None:
            made.in_order_if_one = in_order_if_one | x.in_order_if_one
        made.locate = lambda index: x.locate(locate(index))
        return made

    def reshaped(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        old, new = x.shape, tuple(shape)
        self.require_equal(product(new), x.count)
        shortest = min(len(old), len(new))
        head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
        tail = next((n for n in range(shortest - head) if old[-1 - n] != new[-1 - n]), shortest - head)
        inner_old, inner_new = slice(head, len(old) - tail), slice(head, len(new) - tail)

        def locate(index: Index) -> Index:
            inner = self.unflatten(self.flatten(index[inner_new], new[inner_new]), old[inner_old])
            return (*index[:head], *inner, *index[len(new) - tail :])

        return self.view(x, new, locate, frozenset())

    def common_shape(self, shapes: Iterable[Shape]) -> Shape:
        result: Shape = ()
        for shape in shapes:
            rank = max(len(shape), len(result))
            padded = ((*[1] * (rank - len(each)), *each) for each in (result, shape))
            result = tuple(map(self._common_size, *padded))
        return result

    def _common_size(self, a: Dim, b: Dim) -> Dim:
        if a == b or 1 in (a, b):
            return b if a == 1 else a
        if never_one(b) and not isinstance(a, int):
            a, b = b, a
        return a if never_one(a) else self.symbol("{0} == 1 ? {1} : {0}", a, b)

    def expanded(self, x: Tensor, shape: Shape) -> Tensor:
        if x.shape == shape:
            return x
        if len(x.shape) > len(shape):
            raise Unsupported("Its shapes do not fit each other.")
        steps: list[Dim] = []
        for own, wanted in zip(x.shape, shape[len(shape) - len(x.shape) :], strict=True):
            if own == 1:
                steps.append(0)
            elif own == wanted or never_one(own):
                self.require_equal(own, wanted)
                steps.append(1)
            else:
                self.require_equal((own - 1) * (own - wanted), 0)
                steps.append(self.symbol("{0} != 1", own))
        first = len(shape) - len(steps)
        return self.view(
            x, shape, lambda index: tuple(s * i for s, i in zip(steps, index[first:], strict=True))
        )

    def read(self, x: Tensor, index: Index, wanted: Dim = 1) -> Element:
        """Where `wanted` is 0, the result may be anything. That saves loads."""
        source, index = x.source, x.locate(index)
        key = source, index, 1 if source.compute else wanted
        if key not in self.traversal.elements:
            found = source.compute(index) if source.compute else self._load(source, index, wanted)
            self.traversal.elements[key] = found
        return self.traversal.elements[key]

    def value(self, x: Tensor, index: Index, wanted: Dim = 1) -> Expression:
        return self.as_kind(self.read(x, index, wanted), kind_of(x.dtype))

    def _load(self, x: Tensor, index: Index, wanted: Dim) -> Expression:
        assert x.slot is not None
        offset = self.flatten(index, x.shape)
        start = self.vector_start(offset, x.count, wanted)
        level = max(Level.ROW, self.level(offset if start is None else start), self.level(wanted))
        if start is None:
            return self.make(LOAD, kind_of(x.dtype), x.slot, offset, wanted, level=level)
        vector = self.make(
            LOAD_VECTOR, ValueKind.VECTOR, x.slot, start, wanted, self.traversal.lane, level=level
        )
        return self.make("{0}[{1}]", kind_of(x.dtype), vector, self.traversal.lane)

    def vector_start(self, offset: Dim, count: Dim, wanted: Dim) -> Dim | None:
        """The first lane's offset, where a chunk is one aligned piece of a tensor of `count` elements."""
        start, lanes = offset - self.traversal.lane, self.traversal.lanes
        is_whole = lanes > 1 and Level.LANE not in (self.level(start), self.level(wanted))
        return start if is_whole and content(start) % lanes == 0 and content(count) % lanes == 0 else None

    def rounded(self, x: Expression, dtype: T) -> Expression:
        """As a tensor of this type would hold it."""
        return self.make(_ROUNDINGS[dtype], x.kind, x) if dtype in _ROUNDINGS else x

    def select(self, condition: Dim, chosen: Expression, otherwise: Expression) -> Expression:
        if isinstance(condition, int):
            return chosen if condition else otherwise
        return self.make("{0} ? {1} : {2}", chosen.kind, condition, chosen, otherwise)

    def position(self, element: Element, size: Dim) -> tuple[Dim, Dim]:
        """An index from a tensor, which may count from the end, and 1 if it is inside the axis."""
        if not isinstance(element, Expression):
            place = element + size * self.negative(element)
            return place, self.is_inside(place, size)
        level = max(element.level, Level.ROW)
        inside = self.symbol("{0} >= -{1} && {0} < {1}", element, size, highest=1, level=level)
        return self.symbol(
            "!{2} ? 0 : {0} < 0 ? {0} + {1} : {0}", element, size, inside, highest=size - 1
        ), inside

    def reduced(self, x: Tensor, first_axis: int, how: str) -> Tensor:
        """Along all axes from `first_axis` on, which become axes of size 1."""
        outer, inner = x.shape[:first_axis], x.shape[first_axis:]
        rows = Rows(product(outer), product(inner))
        if rows.width == 1:
            return x

        def compute(index: Index) -> Element:
            if self.traversal.width != rows.width or any(
                self.level(i) > Level.ROW for i in index[:first_axis]
            ):
                raise Unsupported("One kernel reduces rows of one width, and keeps each row together.")
            term = self.value(x, (*index[:first_axis], *self.unflatten(self.traversal.column, inner)))
            return self.make(REDUCTIONS[how], term.kind, term, self.traversal.column, level=Level.ROW)

        made = self.computed(x.dtype, (*outer, *[1] * len(inner)), [x], compute)
        made.reductions |= {rows}
        return made

    def sizes_in(self, x: Tensor) -> list[Dim]:
        """The elements of a small tensor that says how large something is."""
        if x.source.compute and isinstance(x.count, int) and x.count <= 2 * MAX_RANK and not x.reductions:
            found = [
                self.read(x, self.unflatten(n, x.shape)) for n in range(x.count) if not x.follows_product
            ]
            sizes = [e for e in found if not isinstance(e, Expression) and self.level(e) is Level.SIZE]
            if len(sizes) == x.count:
                return sizes
        raise Unsupported("One of its sizes depends on data, or cannot be worked out from the shapes.")
