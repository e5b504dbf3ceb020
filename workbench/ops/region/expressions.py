"""ValueKind expressions, of which a region's kernel is made.

An expression is one of our own templates of C, applied to other expressions and to integers. Nothing else can
be put into one, so no text of a model reaches the generated source.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import LiteralString, TypeAlias

from workbench.graph.facts import Dim, Size

MOST_EXPRESSIONS = 6000


class Unsupported(Exception):
    """Why no kernel is generated for something, as a sentence."""


class ValueKind(Enum):
    """The C type in which a value is computed."""

    INDEX = "Index"
    FLOAT = "float"
    INTEGER = "long long"
    BOOL = "bool"
    VECTOR = "auto"


class Level(IntEnum):
    """How often a value changes. A thread takes some chunks of one row, and a chunk has several lanes."""

    SIZE = 0  # it follows from the shapes, so the host knows it too
    ROW = 1
    CHUNK = 2
    LANE = 3


@dataclass(frozen=True, eq=False)
class Expression:
    number: int  # operands have lower ones
    template: str  # empty for a variable, which the skeleton defines
    kind: ValueKind
    operands: tuple["Element", ...]
    level: Level

    @property
    def name(self) -> str:
        return f"{'i' if self.kind is ValueKind.INDEX else 'v'}{self.number}"


Element: TypeAlias = Expression | Dim
"""An integer that follows from sizes and positions stays a polynomial, whose symbols name expressions."""


class Expressions:
    """The expressions of one region. Equal ones are one object."""

    def __init__(self) -> None:
        self.named: dict[str, Expression] = {}
        self._made: dict[object, Expression] = {}

    def make(
        self, template: LiteralString, kind: ValueKind, *operands: Element, level: Level | None = None
    ) -> Expression:
        key = template, kind, operands
        if not template or key not in self._made:
            if len(self.named) == MOST_EXPRESSIONS:
                raise Unsupported("Its kernel would be too long.")
            if level is None:
                level = max(map(self.level, operands), default=Level.SIZE)
            made = self._made[key] = Expression(len(self.named), template, kind, operands, level)
            self.named[made.name] = made
        return self._made[key]

    def level(self, element: Element) -> Level:
        return max((part.level for part in self.parts(element)), default=Level.SIZE)

    def parts(self, element: Element) -> Iterator[Expression]:
        """The expression itself, or those that a polynomial names."""
        if isinstance(element, Expression):
            yield element
        elif isinstance(element, Size):
            yield from (self.named[symbol] for symbol in element.symbols)

    def number(self, value: float) -> Expression:
        """A float32 constant."""
        (bits,) = struct.unpack("I", struct.pack("f", value))
        return self.make(FLOAT_BITS, ValueKind.FLOAT, bits)

    def as_kind(self, element: Element, kind: ValueKind) -> Expression:
        if not isinstance(element, Expression):
            if isinstance(element, int) and kind is ValueKind.FLOAT:
                return self.number(element)
            element = self.make(WIDE_POLYNOMIAL, ValueKind.INTEGER, element)
        return element if element.kind is kind else self.make("{0}", kind, element)

    def spell(self, expression: Expression, spelled: dict[Expression, str]) -> str:
        """Its C, where the operands go by their names, or else by what `spelled` has for them."""
        first = expression.operands[0] if expression.operands else None
        if expression.template == FLOAT_BITS and isinstance(first, int):
            (value,) = struct.unpack("f", struct.pack("I", first))
            return f"{value:.8e}f" if math.isfinite(value) else f"__uint_as_float({first:#x})"
        cast = "(long long)" if expression.template == WIDE_POLYNOMIAL else ""
        return expression.template.format(*(self.text(x, spelled, cast) for x in expression.operands))

    def text(self, element: Element, spelled: dict[Expression, str], cast: str = "") -> str:
        if isinstance(element, Expression):
            return spelled.get(element, element.name)
        if isinstance(element, int):
            return str(element) if element > -(2**63) else f"({element + 1} - 1)"
        terms = []
        for monomial, factor in sorted(element.terms.items(), key=lambda term: (-abs(term[1]), term[0])):
            factors = [cast + self.text(self.named[symbol], spelled) for symbol in monomial]
            shown = factors if abs(factor) == 1 and factors else [str(abs(factor)), *factors]
            terms.append(f"{'-' if factor < 0 else '+'} {' * '.join(shown)}")
        whole = " ".join(terms).removeprefix("+ ")
        return f"({whole})" if " " in whole else whole


FLOAT_BITS: LiteralString = "float with the bits {0}"
WIDE_POLYNOMIAL: LiteralString = "(long long){0}"
