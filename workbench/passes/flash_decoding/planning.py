"""Sorting an attention's indices into the call's batch, heads and rows, at the least cost in views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import onnx_ir as ir

from workbench.graph.facts import Facts
from workbench.passes.flash_decoding.layouts import Axis, Layout, finest, flat, meaning
from workbench.passes.flash_decoding.matching import Attention
from workbench.passes.flash_decoding.moving import Move, Ruler, plan_moves
from workbench.passes.flash_decoding.operators import Declined
from workbench.passes.flash_decoding.sources import Source, trace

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
class Plan:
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
    routes = []
    for depth, source in enumerate(sources):
        ruler = Ruler([*(earlier.value for earlier in sources[depth:]), *at_hand], facts)
        # Only a term may leave out leading axes, and only a term may broadcast along the last.
        implied = [()] * (len(target) - len(source.layout)) if all(may_broadcast) else []
        if implied and plan_moves((*implied, *source.layout), target, may_broadcast, ruler) == []:
            moves: list[Move] | None = []
        else:
            moves = plan_moves(source.layout, target, may_broadcast, ruler)
        if moves is not None:
            routes.append(Route(source, moves, [later.value for later in sources[:depth]]))
    return min(routes, key=lambda route: route.cost, default=None)


def plan(attention: Attention, facts: Facts) -> Plan:
    key = trace(*attention.key, facts, through_scales=True)
    value = trace(*attention.value, facts)
    terms = [trace(term.value, term.layout, facts) for term in attention.scores.terms]
    query = trace(*attention.query, facts, through_scales=True)
    at_hand = [sources[-1].value for sources in (query, key, value, *terms)]
    keys, key_features, value_features = map(
        finest, (attention.keys, attention.key_features, attention.value_features)
    )
    varying = set(meaning(flat((*key[-1].layout, *value[-1].layout))))
    plans = []
    for batch, kv_heads, group, rows in _divisions(finest(attention.rows), varying):
        heads = (*kv_heads, *group)
        found = [
            cheapest_route(query, (batch, heads, rows, key_features), EXACT, facts, at_hand),
            cheapest_route(key, (batch, kv_heads, keys, key_features), ANY_BATCH, facts, at_hand),
            cheapest_route(value, (batch, kv_heads, keys, value_features), ANY_BATCH, facts, at_hand),
            *(cheapest_route(term, (batch, heads, rows, keys), ANY_AXIS, facts, at_hand) for term in terms),
        ]
        routes = [route for route in found if route is not None]
        if len(routes) < len(found):
            continue
        ruler = Ruler([*(route.source.value for route in routes), *at_hand], facts)
        outputs = [
            (value_features, attention.output[1]),
            *(((), layout) for _, layout in attention.log_sum_exps),
        ]
        moves = [plan_moves((batch, heads, rows, last), to, [False] * len(to), ruler) for last, to in outputs]
        results = [found for found in moves if found is not None]
        if len(results) == len(moves):
            cost = sum(route.cost for route in routes) + sum(move.cost for found in results for move in found)
            plans.append(Plan(attention, routes[0], routes[1], routes[2], routes[3:], results, cost))
    if not plans:
        raise Declined(
            "Its axes cannot be sorted into batch, heads and rows. fix-dims may settle their sizes."
        )
    return min(plans, key=lambda found: found.cost)


def _divisions(rows: Axis, varying: set[object]) -> Iterator[tuple[Axis, Axis, Axis, Axis]]:
    """Batch, KV heads, the query heads of one KV head, and rows. K and V vary along the first two alone."""
    for order in dict.fromkeys((rows, tuple(sorted(rows, key=lambda index: index not in varying)))):
        needed = max((position + 1 for position, index in enumerate(order) if index in varying), default=0)
        cuts = [cut for cut in combinations_with_replacement(range(len(order) + 1), 3) if cut[1] >= needed]
        # Among equals: the last index as the rows, the largest group, and a batch rather than heads.
        for a, b, c in sorted(cuts, key=lambda cut: (abs(len(order) - 1 - cut[2]), cut[1], -cut[0])):
            yield order[:a], order[a:b], order[b:c], order[c:]
