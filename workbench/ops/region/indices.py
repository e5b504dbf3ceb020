"""Index arithmetic that cancels what it can, so that a chain of layout moves costs a few instructions.

Every rule is exact for floor division. A bound may be wrong only for an element that is never used: one
beyond the end of a tensor, or in the part of a Concat that is not chosen.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, LiteralString

import numpy as np

from workbench.graph.facts import Dim, Shape, Size, exact_quotient, never_negative, product
from workbench.graph.facts.sizes import Monomial, terms_of
from workbench.ops.region.expressions import Element, Expression, Expressions, Level, Unsupported, ValueKind

Index = tuple[Dim, ...]

QUOTIENT: LiteralString = "quotient<Index>({0}, {1})"
REMAINDER: LiteralString = "modulo<Index>({0}, {1})"
FLOOR_QUOTIENT: LiteralString = "floor_quotient({0}, {1})"  # for what may be negative, or is a size
FLOOR_REMAINDER: LiteralString = "floor_modulo({0}, {1})"
NEGATIVE: LiteralString = "{0} < 0"
SAME: LiteralString = "{0}"


def content(dim: Dim) -> int:
    """The largest number that surely divides it."""
    return math.gcd(*terms_of(dim).values())


class Indices(Expressions):
    def __init__(self) -> None:
        super().__init__()
        self._highest: dict[str, Dim | None] = {}  # has the symbols that are never negative
        self._known_bounds: dict[Dim, tuple[Dim | None, Dim | None]] = {}
        self._quotients: dict[tuple[Dim, Dim], Dim] = {}

    def symbol(
        self,
        template: LiteralString,
        *operands: Element,
        highest: Dim | None = None,
        level: Level | None = None,
    ) -> Dim:
        """An integer that is never negative."""
        made = self.make(template, ValueKind.INDEX, *operands, level=level)
        self._highest[made.name] = highest
        return Size.named(made.name)

    def variable(self, count: Dim | None, level: Level) -> Dim:
        """One that counts from 0, and stays below `count`."""
        return 0 if count == 1 else self.symbol("", highest=None if count is None else count - 1, level=level)

    def divide(self, x: Dim, by: Dim) -> Dim:
        if (x, by) not in self._quotients:
            self._quotients[x, by] = self._divide(x, by)
        return self._quotients[x, by]

    def _divide(self, x: Dim, by: Dim) -> Dim:
        if by == 1 or by == 0:  # what divides by 0 belongs to an empty tensor
            return x
        whole, rest = self._split(x, by)
        if self._is_below(rest, by):
            return whole
        for factor, multiple, _ in self._factorings(rest, by):
            return whole + self.divide(multiple, _exactly(by, factor))
        inner, divisor = self._operands(rest, QUOTIENT, FLOOR_QUOTIENT)
        if divisor is not None:
            return whole + self.divide(inner, divisor * by)
        inner, divisor = self._operands(rest, REMAINDER, FLOOR_REMAINDER)
        if divisor is not None and (smaller := exact_quotient(divisor, by)) is not None:
            return whole + self.remainder(self.divide(inner, by), smaller)
        low, high = self._bounds(rest)
        if low is None or not never_negative(low):
            return whole + Size.named(self.make(FLOOR_QUOTIENT, ValueKind.INDEX, rest, by).name)
        count = None if high is None else exact_quotient(high + 1, by)
        highest = high // by if isinstance(high, int) and isinstance(by, int) else count and count - 1
        template = FLOOR_QUOTIENT if self.level(rest) is Level.SIZE else QUOTIENT
        return whole + self.symbol(template, rest, by, highest=highest)

    def remainder(self, x: Dim, by: Dim) -> Dim:
        if by == 1 or by == 0:
            return 0
        _, rest = self._split(x, by)
        if self._is_below(rest, by):
            return rest
        for factor, multiple, small in self._factorings(rest, by):
            return factor * self.remainder(multiple, _exactly(by, factor)) + small
        inner, divisor = self._operands(rest, REMAINDER, FLOOR_REMAINDER)
        if divisor is not None and exact_quotient(divisor, by) is not None:
            return self.remainder(inner, by)
        is_plain = self.is_never_negative(rest) and self.level(rest) is not Level.SIZE
        return self.symbol(REMAINDER if is_plain else FLOOR_REMAINDER, rest, by, highest=by - 1)

    def negative(self, x: Dim) -> Dim:
        """1 where `x` is below 0, and else 0."""
        high = self._bounds(x)[1]
        if self.is_never_negative(x):
            return 0
        if high is not None and never_negative(-1 - high):
            return 1
        for _, multiple, _ in self._factorings(x, 0):
            return self.negative(multiple)
        return self.symbol(NEGATIVE, x, highest=1)

    def is_inside(self, x: Dim, size: Dim) -> Dim:
        """1 where `x` is a position along an axis of this size, and else 0."""
        return self.negative(x - size) * (1 - self.negative(x))

    def within(self, x: Dim, size: Dim) -> Dim:
        """`x`, which is known to be a position along an axis of this size."""
        if self.level(x) is Level.LANE or self._is_below(x, size):  # a lane must stay in sight
            return x
        return self.symbol(SAME, x, highest=size - 1, level=max(self.level(x), Level.ROW))

    def clamp(self, size: Dim, highest: Dim | None = None) -> Dim:
        """A size, brought into the range from 0 to `highest`."""
        if not never_negative(size):
            size = 0 if never_negative(-size) else self.symbol("{0} < 0 ? 0 : {0}", size)
        if highest is None or never_negative(highest - size):
            return size
        return (
            highest if never_negative(size - highest) else self.symbol("{0} < {1} ? {0} : {1}", size, highest)
        )

    def unflatten(self, offset: Dim, shape: Shape) -> Index:
        index = []
        for size in shape[:0:-1]:
            index.append(self.remainder(offset, size))
            offset = self.divide(offset, size)
        return (*[0 if shape[0] == 1 else offset], *index[::-1]) if shape else ()

    def flatten(self, index: Sequence[Dim], shape: Shape) -> Dim:
        offset: Dim = 0
        for position, size in zip(index, shape, strict=True):
            offset = offset * size + position
        while (joined := self._joined(offset)) is not None:
            offset = joined
        return offset

    def is_never_negative(self, x: Dim) -> bool:
        low = self._bounds(x)[0]
        return low is not None and never_negative(low)

    def evaluate(self, x: Element, given: dict[Expression, Any]) -> Any:
        """For arrays of positions, where no size is open."""
        if isinstance(x, int):
            return x
        if isinstance(x, Size):
            return sum(
                c * math.prod(self.evaluate(self.named[s], given) for s in m) for m, c in x.terms.items()
            )
        if x not in given:
            if x.template not in _FUNCTIONS:
                raise Unsupported("Which columns it reads is not known before it runs.")
            given[x] = _FUNCTIONS[x.template](*(self.evaluate(operand, given) for operand in x.operands))
        return given[x]

    def _joined(self, x: Dim) -> Dim | None:
        """With one `y % m + m * (y // m)` turned back into `y`, also where `y // m` has a remainder taken."""
        groups = self._groups(x)
        alone = {Size.named(monomial[0]): factor for monomial, factor in groups.items() if len(monomial) == 1}
        remainders = {s: self._operands(s, REMAINDER, FLOOR_REMAINDER) for s in alone}
        for low, (inner, by) in remainders.items():
            if by is None:
                continue
            factor, quotient = alone[low], self.divide(inner, by)
            upper = self._groups(factor * by * quotient)
            if all(groups.get(monomial) == share for monomial, share in upper.items() if monomial):
                return x + factor * (inner - low - by * quotient)
            for high, (_, count) in remainders.items():
                if (
                    count is not None
                    and alone[high] == factor * by
                    and self.remainder(quotient, count) == high
                ):
                    joined = x + factor * (self.remainder(inner, by * count) - low - by * high)
                    if len(self._groups(joined)) < len(groups):
                        return joined
        return None

    def _operands(self, x: Dim, *templates: str) -> tuple[Dim, Dim | None]:
        """Those of a polynomial that is just one division."""
        if isinstance(x, Size) and len(x.symbols) == 1 and x == Size.named(symbol := next(iter(x.symbols))):
            found = self.named[symbol]
            if found.template in templates:
                inner, by = found.operands
                assert not isinstance(inner, Expression)
                assert not isinstance(by, Expression)
                return inner, by
        return x, None

    def _groups(self, x: Dim) -> dict[Monomial, Dim]:
        """For each product of symbols that are no sizes, the size by which it is multiplied."""
        groups: dict[Monomial, Dim] = {}
        for monomial, factor in terms_of(x).items():
            sizes = [s for s in monomial if self.named[s].level is Level.SIZE and s in self._highest]
            rest = tuple(s for s in monomial if s not in sizes)
            groups[rest] = groups.get(rest, 0) + factor * product(map(Size.named, sizes))
        return groups

    def _split(self, x: Dim, by: Dim) -> tuple[Dim, Dim]:
        """`whole` and `rest`, with x = by * whole + rest."""
        whole: Dim = 0
        for monomial, factor in self._groups(x).items():
            if (share := exact_quotient(factor, by)) is not None:
                whole += share * product(map(Size.named, monomial))
            elif not monomial and isinstance(factor, int) and isinstance(by, int):
                whole += factor // by
        return whole, x - by * whole

    def _factorings(self, x: Dim, by: Dim) -> Iterator[tuple[Dim, Dim, Dim]]:
        """Each way to write x as factor * multiple + small, with 0 <= small < factor, and factor | by."""
        found: dict[Dim, None] = {}
        for monomial, factor in sorted(self._groups(x).items(), key=lambda group: -content(group[1])):
            if (
                monomial
                and isinstance(factor, Size)
                and never_negative(factor)
                and exact_quotient(by, factor)
            ):
                found[factor] = None
            if monomial:
                found[math.gcd(content(factor), content(by))] = None
        for factor in found:
            multiple, small = self._split(x, factor)
            if factor != 1 and self._is_below(small, factor):
                yield factor, multiple, small

    def _is_below(self, x: Dim, limit: Dim) -> bool:
        high = self._bounds(x)[1]
        return high is not None and self.is_never_negative(x) and never_negative(limit - 1 - high)

    def _bounds(self, x: Dim) -> tuple[Dim | None, Dim | None]:
        if x not in self._known_bounds:
            self._known_bounds[x] = self._find_bounds(x)
        return self._known_bounds[x]

    def _find_bounds(self, x: Dim) -> tuple[Dim | None, Dim | None]:
        low: Dim | None = 0
        high: Dim | None = 0
        for monomial, factor in self._groups(x).items():
            if any(symbol not in self._highest for symbol in monomial):
                return None, None
            tops = [top for symbol in monomial if (top := self._highest[symbol]) is not None]
            reach = factor * product(tops) if len(tops) == len(monomial) else None
            rises, falls = never_negative(factor), never_negative(-factor)
            if monomial and not (rises or falls):
                return None, None
            if rises or not monomial:
                high = None if high is None or reach is None else high + reach
            if falls or not monomial:
                low = None if low is None or reach is None else low + reach
        return low, high


def _exactly(dividend: Dim, divisor: Dim) -> Dim:
    quotient = exact_quotient(dividend, divisor)
    assert quotient is not None
    return quotient


_FUNCTIONS: dict[str, Any] = {
    QUOTIENT: np.floor_divide,
    FLOOR_QUOTIENT: np.floor_divide,
    REMAINDER: np.mod,
    FLOOR_REMAINDER: np.mod,
    NEGATIVE: lambda x: (np.asarray(x) < 0).astype(np.int64),
    SAME: lambda x: x,
}
