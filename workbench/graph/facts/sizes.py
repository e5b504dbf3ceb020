"""Sizes as polynomials with integer coefficients, over symbols that are never negative."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

Monomial = tuple[str, ...]  # sorted, with a symbol repeated for its power; empty for the constant term


class Size:
    """A size that is no plain number. Arithmetic gives an int wherever the symbols cancel."""

    __slots__ = ("_hash", "symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self.symbols = frozenset(symbol for monomial in terms for symbol in monomial)
        self._hash = hash(frozenset(terms.items()))

    @classmethod
    def named(cls, symbol: str) -> "Size":
        return cls({(symbol,): 1})

    def substituted(self, known: Mapping[str, "Dim"]) -> "Dim":
        if not any(symbol in known for symbol in self.symbols):
            return self
        total: Dim = 0
        for monomial, coefficient in self.terms.items():
            total += coefficient * product(known.get(s, Size.named(s)) for s in monomial)
        return total

    def __add__(self, other: "Dim") -> "Dim":
        total = dict(self.terms)
        for monomial, coefficient in terms_of(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return _from_terms(total)

    def __mul__(self, other: "Dim") -> "Dim":
        if other == 1:
            return self
        total: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in terms_of(other).items():
                monomial = tuple(sorted(left + right))
                total[monomial] = total.get(monomial, 0) + a * b
        return _from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Size) and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        parts = []
        for monomial, factor in sorted(self.terms.items(), key=lambda term: (not term[0], term[0])):
            factors = monomial if abs(factor) == 1 and monomial else (str(abs(factor)), *monomial)
            parts.append(f"{'-' if factor < 0 else '+'} {'*'.join(factors)}")
        return " ".join(parts).removeprefix("+ ")


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Size) else {(): dim}


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def never_negative(dim: Dim) -> bool:
    """True only where that is certain."""
    return all(c >= 0 for c in dim.terms.values()) if isinstance(dim, Size) else dim >= 0


def never_one(dim: Dim) -> bool:
    """True only where that is certain, as for `4 * batch` or `length + 2`."""
    return math.gcd(*terms_of(dim).values()) != 1 or never_negative(dim - 2)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend / divisor`, where that leaves no remainder whatever the symbols stand for."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    lead, lead_factor = _leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        monomial, factor = _leading(dividend)
        rest = list(monomial)
        for symbol in lead:
            if symbol not in rest:
                return None
            rest.remove(symbol)
        if factor % lead_factor:
            return None
        term = _from_terms({tuple(rest): factor // lead_factor})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def _leading(dim: Dim) -> tuple[Monomial, int]:
    return max(terms_of(dim).items(), key=lambda term: (len(term[0]), term[0]))


def _from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Size(kept) if any(kept) else kept.get((), 0)
