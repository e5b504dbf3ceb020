"""What can be told of a mask or a bias from the way that it is made."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from workbench.graph.facts import Facts
from workbench.graph.walk import made_by
from workbench.passes.flash_decoding.operators import RESHAPES, first, is_product
from workbench.passes.matching import uncopied

MOVERS = ("Cast", "Expand", "Gather", "GatherElements", "Identity", "Slice", "Tile", "Transpose", *RESHAPES)
MODEST = 1e3
MOST_NODES = 64


def changes_nothing(term: ir.Value, facts: Facts) -> bool:
    """Whether a call's term is a constant that keeps every score, or adds 0 to each."""
    array = facts.constant(term) if facts.dtype(term) != ir.DataType.INT32 else None
    return array is not None and bool(array.all() if array.dtype == bool else not array.any())


def holds_zeros_and_ones(value: ir.Value, facts: Facts) -> bool:
    while facts.dtype(value) != ir.DataType.BOOL:
        if (node := made_by(value, *MOVERS)) is None:
            array = facts.constant(value)
            return array is not None and bool(np.isin(array, (0, 1)).all())
        value = first(node)
    return True


def is_like_scores(bias: ir.Value, facts: Facts) -> bool:
    """Whether it comes from products and modest constants alone, and so hides no key as a mask would."""
    pending = [bias]
    for _ in range(MOST_NODES):
        if not pending:
            return True
        value = pending.pop()
        if (array := facts.constant(value)) is not None:
            if not np.abs(array).max(initial=0) < MODEST:
                return False
        elif node := made_by(value, *MOVERS):
            pending.append(first(node))
        elif node := made_by(value, "Add", "Div", "Mul"):
            pending += filter(None, node.inputs)
        elif not is_product(value.producer()):
            return False
    return False


def finds_infinity(condition: ir.Value, probabilities: Collection[ir.Value], facts: Facts) -> bool:
    """Whether it is true only where a probability is infinite, which none is. nan_to_num asks that."""
    both = made_by(uncopied(condition, facts), "And")
    for part in filter(None, both.inputs) if both else [condition]:
        if test := made_by(uncopied(part, facts), "IsInf"):
            cast = made_by(first(test), "Cast")
            if first(test) in probabilities or (cast and first(cast) in probabilities):
                return True
    return False
