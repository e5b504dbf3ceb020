"""Symbols, and what is known of them within one graph."""

import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from workbench.graph.facts.sizes import Dim, Shape, Size, exact_quotient, never_negative, never_one

MOST_TERMS = 32  # a longer polynomial proves nothing that a symbol of its own would not


@dataclass
class Symbols:
    """The symbols that inference has made up. Each stands for the same number in every graph."""

    ages: dict[str, int] = field(default_factory=dict)
    derived: dict[Hashable, Size] = field(default_factory=dict)
    broadcasts: dict[Dim, frozenset[Dim]] = field(default_factory=dict)
    watchers: dict[str, dict[Dim, None]] = field(default_factory=dict)  # the broadcasts that a symbol is in
    capped: dict[Dim, Dim] = field(default_factory=dict)  # min(size, a positive number) to that size
    namesakes: dict[str, Dim] = field(default_factory=dict)  # an input's axis, to the first one of its name
    relied_on: set[str] = field(default_factory=set)  # the names whose axes were taken to be equal


class Scope:
    """Arithmetic on sizes. An equality learnt in a branch holds there alone, as the branch may never run."""

    def __init__(self, parent: "Scope | None" = None, symbols: Symbols | None = None) -> None:
        self._symbols: Symbols = parent._symbols if parent else symbols or Symbols()
        self._chain: tuple[Scope, ...] = (*parent._chain, self) if parent else (self,)
        self._solved: dict[str, Dim] = {}
        self._resolved: dict[Size, Dim] = {}
        self._mentions: dict[str, list[str]] = {}  # the symbols whose solutions hold a symbol
        self._real_sizes: set[Dim] = set()

    def fresh(self) -> Size:
        name = f"?{len(self._symbols.ages) + 1}"
        self._symbols.ages[name] = len(self._symbols.ages) + 1
        return Size.named(name)

    def namesake(self, name: str) -> Size:
        """The size of a further axis of this name. A runtime does not check that it equals the first."""
        size = self.fresh()
        self._symbols.namesakes[min(size.symbols)] = Size.named(name)
        return size

    def equate_by_name(self, a: Dim, b: Dim) -> bool:
        """Take the two to be equal if the names of the inputs' axes say so, and remember that."""
        gap, namesakes = self.resolve(a) - self.resolve(b), self._symbols.namesakes
        if isinstance(gap, int):
            return gap == 0
        if not (named := gap.symbols & namesakes.keys()) or self.resolve(gap.substituted(namesakes)) != 0:
            return False
        self._symbols.relied_on.update(str(namesakes[symbol]) for symbol in named)
        self.equate(a, b)
        return True

    def fresh_shape(self, rank: int) -> Shape:
        return tuple(self.fresh() for _ in range(rank))

    def derived(self, *recipe: Hashable) -> Dim:
        """A size that cannot be written as a polynomial. The same recipe gives the same symbol."""
        if recipe not in self._symbols.derived:
            self._symbols.derived[recipe] = self.fresh()
        return self.resolve(self._symbols.derived[recipe])

    def bounded(self, dim: Dim) -> Dim:
        """The size of an axis, as a symbol of its own if its polynomial has grown unwieldy."""
        if isinstance(dim, Size) and (len(dim.terms) > MOST_TERMS or max(map(len, dim.terms)) > MOST_TERMS):
            return self.derived("long", dim)
        return dim

    def resolve(self, dim: Dim) -> Dim:
        """`dim` in the light of all that has been learnt."""
        for scope in self._chain:
            if scope._solved and isinstance(dim, Size):
                if dim not in scope._resolved:
                    scope._resolved[dim] = dim.substituted(scope._solved)
                dim = scope._resolved[dim]
        return dim

    @property
    def has_learnt(self) -> bool:
        return any(scope._solved for scope in self._chain)

    def equate(self, first: Dim, second: Dim) -> Dim:
        """Learn that the two are equal, or the graph could not run. Gives the simpler one."""
        if first == second:
            return first
        for one, other in (
            (first, second),
            (second, first),
        ):  # `other` meets all that `one` is a broadcast of
            for member in sorted(self._symbols.broadcasts.get(one, ()), key=str):
                self.equate_by_name(member, other)
        pending = deque(self._solve(self.resolve(first) - self.resolve(second)))
        while pending:
            symbol = pending.popleft()
            if len(alike := set(map(self.resolve, self._symbols.broadcasts[symbol]))) == 1:
                pending += self._solve(self.resolve(symbol) - alike.pop())
        return self.resolve(second if isinstance(second, int) else first)

    def _solve(self, zero: Dim) -> Iterable[Dim]:
        """Gives the broadcasts whose members may now be equal."""
        if isinstance(zero, int):
            return ()
        solutions = []
        for symbol in zero.symbols:
            factor = zero.terms.get((symbol,), 0)
            solution = exact_quotient(factor * Size.named(symbol) - zero, factor)
            if solution is not None and (isinstance(solution, int) or symbol not in solution.symbols):
                solutions.append(
                    (never_negative(solution), self._symbols.ages.get(symbol, 0), symbol, solution)
                )
        if not solutions:
            return ()
        *_, symbol, solution = max(solutions, key=lambda found: found[:3])
        changed = self._mentions.pop(symbol, [])
        for other in changed:
            if isinstance(old := self._solved[other], Size):
                self._solved[other] = old.substituted({symbol: solution})
        self._solved[symbol] = solution
        self._resolved.clear()
        affected = list(self._symbols.watchers.get(symbol, ()))
        for heir in solution.symbols if isinstance(solution, Size) else ():
            self._mentions.setdefault(heir, []).extend({*changed, symbol})
        self._watch([solution], affected)
        return affected

    def _watch(self, members: Iterable[Dim], broadcasts: Sequence[Dim]) -> None:
        for member in members:
            for symbol in member.symbols if isinstance(member, Size) else ():
                self._symbols.watchers.setdefault(symbol, {}).update(dict.fromkeys(broadcasts))

    def note_real_size(self, dim: Dim) -> None:
        """`dim` is the size of an axis, so it is not negative even if it reads `width - 2`."""
        if not never_negative(dim):
            self._real_sizes.add(dim)

    def never_negative(self, dim: Dim) -> bool:
        return never_negative(dim) or any(dim in scope._real_sizes for scope in self._chain)

    def minimum(self, a: Dim, b: Dim) -> Dim | None:
        if self.never_negative(b - a):
            return a
        if self.never_negative(a - b):
            return b
        if not (self.never_negative(a) and self.never_negative(b)):
            return None
        least = self.derived("min", frozenset((a, b)))
        for size, cap in ((a, b), (b, a)):
            if isinstance(cap, int) and isinstance(least, Size):
                self._symbols.capped[self._symbols.derived["min", frozenset((a, b))]] = size
        return least

    def maximum(self, a: Dim, b: Dim) -> Dim | None:
        if self.never_negative(a - b):
            return a
        if self.never_negative(b - a):
            return b
        if self.never_negative(a) or self.never_negative(b):
            return self.derived("max", frozenset((a, b)))
        return None

    def steps(self, span: Dim, step: int) -> Dim:
        """How many steps of a positive length start within `span`, which may be negative."""
        if isinstance(span, int):
            return max(0, -(-span // step))
        exact = exact_quotient(span, step) if self.never_negative(span) else None
        return self.derived("steps", span, step) if exact is None else exact

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        result: Shape = ()
        for shape in shapes:
            if shape != result:
                long, short = (shape, result) if len(shape) > len(result) else (result, shape)
                extra = len(long) - len(short)
                result = (*long[:extra], *map(self._broadcast_sizes, long[extra:], short))
        return result

    def _broadcast_sizes(self, a: Dim, b: Dim) -> Dim:
        """Either may be 1 at run time, so symbols that meet here are equal only if they share a name."""
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if never_one(a) or never_one(b):
            return self.equate(a, b) if never_one(a) and never_one(b) else a if never_one(a) else b
        known, capped = self._symbols.broadcasts, self._symbols.capped
        members = {self.resolve(member) for dim in (a, b) for member in known.get(dim, (dim,))}
        for pair in itertools.combinations(sorted(members, key=str), 2) if self._symbols.namesakes else ():
            self.equate_by_name(*pair)
        members = set(map(self.resolve, members))
        # A table cut to `size` rows meets `size`: either it was long enough, or it has one row.
        members -= {m for m in members if m in capped and self.resolve(capped[m]) in members - {m}}
        if len(members) == 1:
            return members.pop()
        if len(members) > MOST_TERMS:
            members = {a, b}
        recipe = ("broadcast", frozenset(members))
        result = self.derived(*recipe)
        known[self._symbols.derived[recipe]] = recipe[1]
        self._watch(members, [self._symbols.derived[recipe]])
        return result
