"""Proving that a mask is a band of keys for each row, with padding: a causal mask or a window."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim, Facts, Shape
from workbench.ops.flash_decode.body import HALVES
from workbench.passes.flash_decoding.operators import RESHAPES, first, uniform
from workbench.passes.matching import copies

BOOL, INT32, INT64 = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64
# What `key <op> bound` sets: whether it is the end of the band, and what is added to the bound for that.
_COMPARISONS = {
    "Less": (True, 0),
    "LessOrEqual": (True, 1),
    "GreaterOrEqual": (False, 0),
    "Greater": (False, 1),
}
MOST_CONDITIONS = 64


@dataclass(frozen=True)
class Bound:
    """The first key of each row, or its end: `value + offset`, plus the row's number if `follows_rows`."""

    is_end: bool
    value: ir.Value | None
    offset: int
    follows_rows: bool = False


@dataclass
class Band:
    """A key is kept where it lies within all the bounds, and each padding has the value beside it."""

    bounds: list[Bound] = field(default_factory=list)
    paddings: list[tuple[ir.Value, bool]] = field(default_factory=list)


def read_bias(bias: ir.Value, facts: Facts) -> tuple[ir.Value, bool, float] | None:
    """For a bias of zeros and one negative number: a condition, its value at the zeros, and that number."""
    bias = _unexpanded(bias, facts)
    cast = walk.made_by(bias, "Cast")
    if cast and facts.dtype(first(cast)) in HALVES and facts.dtype(bias) == ir.DataType.FLOAT:
        bias = _unexpanded(first(cast), facts)
    node = walk.made_by(bias, "Where")
    if node is None:
        return None
    yes, no = (uniform(walk.required_input(node, index), facts) for index in (1, 2))
    if yes is None or no is None or not (max(yes, no) == 0 > yes + no):
        return None
    return first(node), yes == 0, yes + no


def read_band(condition: ir.Value, kept: bool, rows: Dim, keys: Dim, facts: Facts) -> Band | None:
    """The keys at which `condition` equals `kept`, or None if they are not provably a band."""
    band, pending = Band(), [(condition, kept)]
    for _ in range(MOST_CONDITIONS):
        if not pending:
            return band
        value, wanted = pending.pop()
        value = _unexpanded(value, facts)
        node, shape = value.producer(), facts.shape(value)
        if shape is None:
            return None
        if uniform(value, facts) == wanted or (wanted and _holds_for_every_row(value, facts)):
            continue
        if _last_two(shape)[0] == 1:
            band.paddings.append((value, wanted))
        elif node and walk.is_op(node, "Not"):
            pending.append((first(node), not wanted))
        elif node and walk.is_op(node, "And" if wanted else "Or"):
            pending += [(part, wanted) for part in node.inputs if part is not None]
        elif bound := _comparison(value, keys, facts) or _triangle(value, rows, keys, facts):
            band.bounds.append(Bound(bound.is_end == wanted, bound.value, bound.offset, bound.follows_rows))
        else:
            return None
    return None


def _comparison(condition: ir.Value, keys: Dim, facts: Facts) -> Bound | None:
    """A comparison of the keys' numbers with one integer for each row."""
    node = walk.made_by(condition, *_COMPARISONS)
    if node is None:
        return None
    is_end, offset = _COMPARISONS[node.op_type]
    left, right = (_unexpanded(walk.required_input(node, index), facts) for index in (0, 1))
    for key, bound, sense in ((left, right, (is_end, offset)), (right, left, (not is_end, 1 - offset))):
        key_shape, shape = facts.shape(key), facts.shape(bound)
        if key_shape is None or shape is None or facts.dtype(bound) not in (INT32, INT64):
            return None
        if _significant(key_shape) == (keys,) and _last_two(shape)[1] == 1 and _counts_from_zero(key, facts):
            return Bound(sense[0], bound, sense[1])
    return None


def _triangle(condition: ir.Value, rows: Dim, keys: Dim, facts: Facts) -> Bound | None:
    """Trilu of ones, as PyTorch writes `is_causal`, perhaps cast or compared with zero."""
    is_inverse, test = False, walk.made_by(condition, "Cast", "Equal")
    if test and test.op_type == "Equal":
        if uniform(walk.required_input(test, 1), facts) != 0:
            return None
        is_inverse = True
    node = walk.made_by(_unexpanded(first(test), facts) if test else condition, "Trilu")
    if node is None or not uniform(first(node), facts):
        return None
    if _significant(facts.shape(first(node)) or ()) != (rows, keys):
        return None
    is_lower = not node.attributes.get_int("upper", 1)
    return Bound(is_lower != is_inverse, walk.optional_input(node, 1), int(is_lower), follows_rows=True)


def _holds_for_every_row(condition: ir.Value, facts: Facts) -> bool:
    """transformers gives an encoder's mask its rows by asking whether their numbers are at least 0."""
    node = walk.made_by(condition, "GreaterOrEqual")
    if node is None or uniform(walk.required_input(node, 1), facts) != 0:
        return False
    return _counts_from_zero(first(node), facts)


def _counts_from_zero(value: ir.Value, facts: Facts) -> bool:
    """Whether its elements, flattened, are 0, 1, 2 and so on."""
    while node := value.producer():
        if walk.is_op(node, "Range"):
            return [uniform(walk.required_input(node, index), facts) for index in (0, 2)] == [0, 1]
        is_cast = walk.is_op(node, "Cast") and {facts.dtype(first(node)), facts.dtype(value)} == {
            INT32,
            INT64,
        }
        adds_zero = walk.is_op(node, "Add") and facts.elements(walk.required_input(node, 1)) == (0,)
        if not (is_cast or adds_zero or walk.is_op(node, *RESHAPES) or copies(node, facts)):
            break
        value = first(node)
    array = facts.constant(value)
    return array is not None and np.array_equal(array.ravel(), np.arange(array.size))


def _unexpanded(value: ir.Value, facts: Facts) -> ir.Value:
    """An earlier value that broadcasts to this one."""
    while node := value.producer():
        if walk.is_op(node, *RESHAPES):
            old, new = facts.shape(first(node)), facts.shape(value)
            if old is None or new is None or len(old) > len(new) or _significant(old) != _significant(new):
                break
        elif not (walk.is_op(node, "Expand") or copies(node, facts)):
            break
        value = first(node)
    return value


def _significant(shape: Shape) -> Shape:
    """Without the leading ones."""
    return _significant(shape[1:]) if shape[:1] == (1,) else shape


def _last_two(shape: Shape) -> Shape:
    return (1, 1, *shape)[-2:]
