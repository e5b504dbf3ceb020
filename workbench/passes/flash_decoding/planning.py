"""Sorting an attention's indices into the call's batch, heads and rows, at the least cost in views."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import onnx_ir as ir

from workbench.graph.facts import Facts
from workbench.passes.flash_decoding.layouts import (
    Axis,
    Index,
    Layout,
    finest,
    flat,
    meaning,
    new_axis,
    size_of,
)
from workbench.passes.flash_decoding.matching import Attention
from workbench.passes.flash_decoding.moving import Move, SizeFinder, plan_moves
from workbench.passes.flash_decoding.sources import Source, trace
from workbench.passes.record import Declined

EXACT = (False,) * 4
ANY_BATCH = (True, False, False, False)
ANY_AXIS = (True,) * 4


@dataclass(frozen=True)
class Route:
    """How an operand reaches the call."""

    source: Source
    moves: list[Move]
    bypassed: list[ir.Value]  # the later forms of it, which the call does not need

    @property
    def cost(self) -> int:
        return sum(move.cost for move in self.moves) - self.source.saves


@dataclass(frozen=True)
class CallPlan:
    attention: Attention
    query: Route
    key: Route
    value: Route
    terms: list[Route]
    results: list[list[Move]]  # for the output, and then each log-sum-exp
    cost: int


def cheapest_route(
    sources: Sequence[Source],
    target: Layout,
    may_broadcast: Sequence[bool],
    facts: Facts,
    at_hand: Sequence[ir.Value] = (),
) -> Route | None:
    best = None
    for depth, source in reversed(list(enumerate(sources))):
        if best is not None and -source.saves > best.cost:
            break  # a later form saves less than this even with no move at all
        finder = SizeFinder([*(earlier.value for earlier in sources[depth:]), *at_hand], facts)
        layout = (*[()] * (len(target) - len(source.layout)), *source.layout)
        # A term may leave out leading axes.
        if (
            all(may_broadcast)
            and layout != source.layout
            and plan_moves(layout, target, ANY_AXIS, finder) == []
        ):
            moves: list[Move] | None = []
        else:
            moves = plan_moves(source.layout, target, may_broadcast, finder)
        if moves is not None:
            route = Route(source, moves, [later.value for later in sources[:depth]])
            best = route if best is None or route.cost <= best.cost else best
    return best


def without_repeated_heads(key: ir.Value, value: ir.Value, facts: Facts) -> list[Route] | None:
    """K and V, each [B, heads, N, size], from before their heads were repeated."""
    shapes = [facts.shape(x) or () for x in (key, value)]
    if [len(shape) for shape in shapes] != [4, 4] or shapes[0][1] != shapes[1][1]:
        return None
    heads = new_axis(shapes[0][1])
    layouts = [(new_axis(shape[0]), heads, *map(new_axis, shape[2:])) for shape in shapes]
    traces = [trace(x, layout, facts) for x, layout in zip((key, value), layouts, strict=True)]
    for kept in (finest(heads)[:count] for count in range(len(finest(heads)))):
        found = [
            cheapest_route(sources, (layout[0], kept, *layout[2:]), EXACT, facts)
            for sources, layout in zip(traces, layouts, strict=True)
        ]
        if found[0] and found[1]:
            return [found[0], found[1]]
    return None


def plan(attention: Attention, facts: Facts) -> CallPlan:
    if 0 in map(size_of, (attention.rows, attention.keys, attention.key_features, attention.value_features)):
        raise Declined("It is always empty, so there is nothing to gain.")
    # K and V come first, so that it is their repeats that cut the heads into groups.
    key, value = trace(*attention.key, facts, through_scales=True), trace(*attention.value, facts)
    terms = [trace(term.value, term.layout, facts) for term in attention.scores.terms]
    traces = [trace(*attention.query, facts, through_scales=True), key, value, *terms]
    varying = set(meaning(flat((*key[-1].layout, *value[-1].layout))))
    best: CallPlan | None = None
    for division in _divisions(finest(attention.rows), varying):
        best = _cheaper_plan(attention, traces, division, math.inf if best is None else best.cost) or best
        if best and not any(route.moves for route in (best.query, best.key, best.value, *best.terms)):
            break
    if best is None:
        raise Declined(
            "Its axes cannot be sorted into batch, heads and rows. fix-dims may settle their sizes."
        )
    return best


def _cheaper_plan(
    attention: Attention, traces: list[list[Source]], division: Layout, than: float
) -> CallPlan | None:
    facts, at_hand = attention.scores.facts, [sources[-1].value for sources in traces]
    batch, kv_heads, group, rows = division
    heads = (*kv_heads, *group)
    targets = [
        ((batch, heads, rows, attention.key_features), EXACT),
        ((batch, kv_heads, attention.keys, attention.key_features), ANY_BATCH),
        ((batch, kv_heads, attention.keys, attention.value_features), ANY_BATCH),
        *[((batch, heads, rows, attention.keys), ANY_AXIS)] * (len(traces) - 3),
    ]
    cost, routes, results = -sum(sources[-1].saves for sources in traces), [], []  # at the very least
    for sources, (target, may_broadcast) in zip(traces, targets, strict=True):
        route = cheapest_route(sources, target, may_broadcast, facts, at_hand)
        if route is None or (cost := cost + sources[-1].saves + route.cost) >= than:
            return None
        routes.append(route)
    finder = SizeFinder([*(route.source.value for route in routes), *at_hand], facts)
    for result in (attention.output, *attention.log_sum_exps):
        last = attention.value_features if result is attention.output else ()
        moves = plan_moves((batch, heads, rows, last), result[1], [False] * len(result[1]), finder)
        if moves is None or (cost := cost + sum(move.cost for move in moves)) >= than:
            return None
        results.append(moves)
    return CallPlan(attention, routes[0], routes[1], routes[2], routes[3:], results, cost)


def _divisions(rows: Axis, varying: set[Index]) -> Iterator[tuple[Axis, Axis, Axis, Axis]]:
    """Batch, KV heads, the query heads of one KV head, and rows. K and V vary along the first two alone."""
    for order in dict.fromkeys((rows, tuple(sorted(rows, key=lambda index: index not in varying)))):
        needed = max((position + 1 for position, index in enumerate(order) if index in varying), default=0)
        cuts = [cut for cut in combinations_with_replacement(range(len(order) + 1), 3) if cut[1] >= needed]
        # Among equals: the last index as the rows, the largest group, and a batch rather than heads.
        for a, b, c in sorted(cuts, key=lambda cut: (abs(len(order) - 1 - cut[2]), cut[1], -cut[0])):
            yield order[:a], order[a:b], order[b:c], order[c:]
