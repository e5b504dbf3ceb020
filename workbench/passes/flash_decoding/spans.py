"""Giving a call a mask of one row and a span, so that no mask of rows × keys has to be built."""

import functools
import math

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim
from workbench.passes.flash_decoding.bands import BOOL, INT32, INT64, Band, Bound, read_band, read_bias
from workbench.passes.flash_decoding.sharing import SharingBuilder

OLDEST_OPSET = 12  # Min and Max of integers
NO_END = 2**30
SWALLOWS_SCORES = -1e30  # in float32, adding a score to a lower number does not change it


def use_span(call: ir.Node, b: SharingBuilder) -> None:
    """Rewrites the first of its masks that is provably a band. Every score stays as it was."""
    facts, inputs = b.facts, [walk.required_input(call, index) for index in range(len(call.inputs))]
    query, key = map(facts.shape, inputs[:2])
    is_double = facts.dtype(inputs[0]) == ir.DataType.DOUBLE  # `fill` has only 32 bits
    if b.opset < OLDEST_OPSET or call.attributes.get_int("span") or is_double or not query or not key:
        return
    fill = call.attributes.get_float("fill", -math.inf)
    has_bools = BOOL in map(facts.dtype, inputs[3:])
    for index, term in enumerate(inputs[3:], start=3):
        dtype, shape = facts.dtype(term), facts.shape(term)
        if dtype in (None, INT32) or shape is None or len(shape) < 2 or shape[-2] == 1:
            continue
        found = (term, True, fill) if dtype == BOOL else read_bias(term, facts)
        if found is None or (band := read_band(found[0], found[1], query[2], key[2], facts)) is None:
            continue
        hidden = found[2]
        if not band.bounds:
            keep = _padding(b, band) or b.constant(True, BOOL)
            bias = () if dtype == BOOL else (b.constant(0, dtype), b.constant(hidden, dtype))
            call.replace_input_with(index, b.op("Where", keep, *bias) if bias else keep)
        elif hidden == fill or not has_bools:
            inputs[index : index + 1] = _whole_padding(b, band, inputs[1], key[2]), _span(b, band, inputs[0])
            call.resize_inputs(len(inputs))
            for place, value in enumerate(inputs):
                call.replace_input_with(place, value)
            call.attributes["fill"] = ir.AttrFloat32("fill", hidden)
            call.attributes["span"] = ir.AttrInt64("span", index + 1)
            # Replacing would also undo what an earlier term hid.
            if dtype != BOOL and not (hidden == -math.inf or (hidden < SWALLOWS_SCORES and index == 3)):
                call.attributes["span_adds"] = ir.AttrInt64("span_adds", 1)
            return


def _padding(b: SharingBuilder, band: Band) -> ir.Value | None:
    parts = [value if wanted else b.negated(value) for value, wanted in band.paddings]
    return functools.reduce(functools.partial(b.op, "And"), parts) if parts else None


def _whole_padding(b: SharingBuilder, band: Band, key: ir.Value, keys: Dim) -> ir.Value:
    """With an entry for every key, as a span needs."""
    keep = _padding(b, band)
    if keep is not None and (b.facts.shape(keep) or ())[-1:] == (keys,):
        return keep
    # On CUDA, an Expand of a constant would be computed on the host and copied.
    every = b.op("GreaterOrEqual", _numbers(b, key), b.constant(0, INT64))
    return every if keep is None else b.op("And", keep, every)


def _span(b: SharingBuilder, band: Band, query: ir.Value) -> ir.Value:
    """Each bound becomes a pair. A first key is multiplied by [1, 0] and an end by [0, 1]."""
    sides = []
    for is_end, choose in ((False, "Max"), (True, "Min")):
        if bounds := [_bound(b, bound, query) for bound in band.bounds if bound.is_end == is_end]:
            tightest = functools.reduce(functools.partial(b.op, choose), bounds)
            sides.append(b.op("Mul", tightest, b.ints([int(not is_end), int(is_end)])))
        elif is_end:
            sides.append(b.ints([0, NO_END]))
    span = functools.reduce(functools.partial(b.op, "Add"), sides)
    span = b.op("Min", b.op("Max", span, b.constant(0, INT64)), b.constant(NO_END, INT64))
    return b.cast(span, INT32)


def _bound(b: SharingBuilder, bound: Bound, query: ir.Value) -> ir.Value:
    parts = [] if bound.value is None else [b.as_type(bound.value, INT64)]
    if bound.follows_rows:
        parts.append(b.unsqueeze(_numbers(b, query), [1]))
    if bound.offset:
        parts.append(b.constant(bound.offset, INT64))
    return functools.reduce(functools.partial(b.op, "Add"), parts)


def _numbers(b: SharingBuilder, operand: ir.Value) -> ir.Value:
    """Those of the rows of Q, or of the keys of K."""
    return b.op("Range", b.constant(0, INT64), b.size(operand, 2), b.constant(1, INT64))
