"""Putting a call in the place of an attention that was spelled out in operators."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim, Facts
from workbench.ops.flash_decode.body import HALVES, where_type
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding import masks, operators
from workbench.passes.flash_decoding.calls import CallOptions, write_call
from workbench.passes.flash_decoding.layouts import size_of
from workbench.passes.flash_decoding.matching import find_attentions
from workbench.passes.flash_decoding.moving import SizeFinder, SizeNotFound, write_moves, write_sizes
from workbench.passes.flash_decoding.narrowing import narrowed
from workbench.passes.flash_decoding.planning import CallPlan, Route, plan
from workbench.passes.flash_decoding.scores import Term
from workbench.passes.flash_decoding.sharing import Built, SharingBuilder
from workbench.passes.flash_decoding.softmaxes import Softmax
from workbench.passes.record import Declined

BOOL, FLOAT, DOUBLE = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.DOUBLE


def best_plan(softmax: Softmax, facts: Facts) -> CallPlan:
    found = min(
        (plan(attention, facts) for attention in find_attentions(softmax, facts)), key=lambda p: p.cost
    )
    fills = _finite_fills(found.attention.scores.terms)
    if not all(map(math.isfinite, fills)):
        raise Declined("A mask puts +inf or NaN in the place of scores, so the softmax is not defined.")
    if len(fills) > 1:
        raise Declined(
            "Its masks put different finite numbers in the place of scores, and a call supports only "
            "one such number."
        )
    return found


def _finite_fills(terms: Iterable[Term]) -> set[float]:
    return {t.number for t in terms if t.kind in ("keep", "hide", "floor") and t.number != -math.inf}


def rewrite(found: CallPlan, edit: Edit, built: Built) -> ir.Node:
    attention, facts, scores = found.attention, edit.facts, found.attention.scores
    last = attention.output[0].producer()
    assert last is not None
    b = SharingBuilder(edit, built, attention.softmax.node, last)
    operands = (found.query, found.key, found.value)
    types = {facts.dtype(route.source.value) or FLOAT for route in operands}
    types |= {facts.dtype(term.value) or FLOAT for term in scores.terms} & {DOUBLE}
    dtype = min(types) if len(types) == 1 else DOUBLE if DOUBLE in types else FLOAT
    query, key, value = (b.as_type(write_moves(b, r.source.value, r.moves), dtype) for r in operands)
    scale = scores.scale * found.query.source.scale * found.key.source.scale
    if dtype == DOUBLE and float(np.float32(scale)) != scale:  # an attribute has 32 bits
        query, scale = b.op("Mul", query, b.constant(scale, DOUBLE)), 1.0

    fill, terms = min(_finite_fills(scores.terms), default=-math.inf), []
    for term, route in zip(scores.terms, found.terms, strict=True):
        tensor = (
            write_moves(b, route.source.value, route.moves)
            if route.moves
            else narrowed(b, route.source.value)
        )
        if term.kind in ("times", "over"):
            query = b.op("Mul" if term.kind == "times" else "Div", query, b.as_type(tensor, dtype))
        else:
            terms.append(_as_input(b, term, tensor, dtype, fill))
    settings = CallOptions(
        scale,
        scores.softcap,
        fill,
        scores.zero_masked_rows,
        upcast_scores=dtype in HALVES and facts.dtype(attention.query[0]) != dtype,
        log_sum_exp=bool(attention.log_sum_exps),
    )
    terms = [term for term in terms if not masks.changes_nothing(term, facts)]
    call = write_call(b, [query, key, value, *terms], settings)
    results = (attention.output, *attention.log_sum_exps)
    for position, ((old, _), moves) in enumerate(zip(results, found.results, strict=True)):
        new = write_moves(b, call.outputs[min(position, 1)], moves)
        edit.replace(old, b.as_type(new, facts.dtype(old) or dtype))

    for route in operands:
        release_bypassed(route, b, edit)
    finder = SizeFinder([found.query.source.value, found.key.source.value], facts)
    for stored, layout in scores.layouts.items():
        _release(stored, [size_of(axis) for axis in layout], finder, b, edit)
    return call


def _as_input(b: SharingBuilder, term: Term, tensor: ir.Value, dtype: ir.DataType, fill: float) -> ir.Value:
    own = b.facts.dtype(tensor) or dtype
    if term.kind == "add":
        if term.number != 1:  # in the type that the graph did it in, where nothing overflows that did not
            own = b.facts.dtype(term.value) or own
            tensor = b.op("Mul", b.as_type(tensor, own), b.constant(term.number, own))
        return tensor if own == dtype else b.as_type(tensor, FLOAT if dtype in HALVES else dtype)
    if term.kind == "floor":
        return b.exceeds(b.as_type(tensor, b.facts.dtype(term.value) or own), term.number)
    keep = b.negated(tensor) if term.kind == "hide" else b.as_type(tensor, BOOL)
    return keep if term.number == fill else as_bias(b, keep, -math.inf, dtype)


def as_bias(b: SharingBuilder, keep: ir.Value, hidden: float, dtype: ir.DataType) -> ir.Value:
    """0 where `keep` is true, and `hidden` elsewhere."""
    dtype = FLOAT if -math.inf < hidden < float(dtype.min) else where_type(dtype, b.opset)
    return b.op("Where", keep, b.constant(0, dtype), b.constant(hidden, dtype))


def release_bypassed(route: Route, b: SharingBuilder, edit: Edit) -> None:
    for value in route.bypassed:
        _release(value, edit.facts.shape(value) or (), SizeFinder([route.source.value], edit.facts), b, edit)


def _release(
    value: ir.Value, shape: Sequence[Dim], finder: SizeFinder, b: SharingBuilder, edit: Edit
) -> None:
    """Serve readers of the mere shape or type of `value` from elsewhere, so that it need not be computed."""
    for node, index in list(value.uses()):
        if (
            not operators.only_looks(node, index)
            or node.graph is not b.graph
            or edit.skips(node)
            or not walk.is_used(node.outputs[0])
        ):
            continue
        if node.op_type == "CastLike":
            if (dtype := edit.facts.dtype(value)) is not None:
                edit.replace(node.outputs[0], edit.before(node).cast(operators.first(node), dtype))
            continue
        window = shape[node.attributes.get_int("start", 0) : node.attributes.get_int("end")]
        try:
            edit.replace(node.outputs[0], write_sizes(b, [finder.measure(size) for size in window]))
        except SizeNotFound:
            edit.note(f"{value.name} is still computed, since {node.name} reads its shape.")
