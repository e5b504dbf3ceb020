"""The contents of small integer tensors, as sizes: what a graph's shape arithmetic computes."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph.arrays import Array
from workbench.graph.facts.layout_rules import shape_window, split_sizes
from workbench.graph.facts.moves import MOVES
from workbench.graph.facts.scope import Scope
from workbench.graph.facts.site import COUNTING_TYPES, Site, Unknown, numbers
from workbench.graph.facts.sizes import Dim, exact_quotient, product

_BITS = {ir.DataType.INT64: 63, ir.DataType.INT32: 31}


def elements_of(site: Site, output: int, dtype: ir.DataType, shape: tuple[int, ...]) -> Array:
    """One of the node's outputs. Booleans are 0 and 1."""
    op_type, scope = site.node.op_type, site.scope
    if op_type in MOVES:
        return MOVES[op_type](site, site.elements, shape)
    if op_type == "Split":
        start, axis = sum(numbers(split_sizes(site)[:output])), site.axis(0)
        return site.elements(0).take(np.arange(start, start + shape[axis]), axis)
    flat: list[Any]
    if op_type == "Shape":
        flat = list(shape_window(site))
        for dim in flat:
            scope.note_real_size(dim)
    elif op_type == "Size" or (op_type == "ReduceProd" and len(site.shape()) == 1 and site.ints(1, "axes")):
        flat = [product(site.shape() if op_type == "Size" else site.elements(0).tolist())]
    elif op_type == "ConstantOfShape":
        return np.full(shape, int(site.attribute("value").numpy().item()), dtype=object)
    elif op_type == "Range":
        start, _, delta = (site.elements(index).item() for index in range(3))
        flat = [start + delta * index for index in range(shape[0])]
    elif op_type == "Where":
        flat = [a if a == b else None if c is None else a if c else b for c, a, b in _zipped(site, shape)]
    elif op_type == "Cast" and site.known(0).dtype in COUNTING_TYPES:
        flat = site.elements(0).ravel().tolist()
        if dtype == ir.DataType.BOOL:
            flat = [None if x is None else _not(_equal(scope, x, 0)) for x in flat]
    elif op_type in _ELEMENTWISE and all(known and known.dtype in COUNTING_TYPES for known in site.inputs):
        flat = [None if None in row else _ELEMENTWISE[op_type](scope, *row) for row in _zipped(site, shape)]
    else:
        raise Unknown
    return from_flat([_fitting(scope, x, dtype) for x in flat], shape)


def from_flat(flat: list[Any], shape: tuple[int, ...]) -> Array:
    return np.array(flat, dtype=object).reshape(shape)


def _fitting(scope: Scope, element: Dim | None, dtype: ir.DataType) -> Dim | None:
    """None for what would overflow, or has grown too long to be of use."""
    if isinstance(element, int):
        limit = 1 << _BITS.get(dtype, 1)
        return element if -limit <= element < limit else None
    return None if element is None or scope.bounded(element) is not element else element


def _zipped(site: Site, shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    operands = [site.elements(index) for index in range(len(site.inputs))]
    full = [x if x.shape == shape else np.broadcast_to(x, shape) for x in operands]
    return list(zip(*(x.ravel().tolist() for x in full), strict=True))


def _not(truth: int | None) -> int | None:
    return None if truth is None else 1 - truth


def _less(scope: Scope, a: Dim, b: Dim) -> int | None:
    if scope.never_negative(b - a - 1):
        return 1
    return 0 if scope.never_negative(a - b) else None


def _equal(scope: Scope, a: Dim, b: Dim) -> int | None:
    if a == b:
        return 1
    return 0 if _less(scope, a, b) or _less(scope, b, a) else None


def _divide(scope: Scope, a: Dim, b: Dim) -> Dim | None:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
    exact = exact_quotient(a, b)
    if exact is None and scope.never_negative(a) and scope.never_negative(b):
        return scope.derived("quotient", a, b)
    return exact


def _modulo(scope: Scope, a: Dim, b: Dim) -> Dim | None:
    """Only where the signs leave no doubt which of Mod's two meanings applies."""
    if not (scope.never_negative(a) and scope.never_negative(b)):
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    return scope.derived("remainder", a, b) if exact_quotient(a, b) is None else 0


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda scope, *operands: function(*operands)


def _folded(function: Callable[[Scope, Dim, Dim], Dim | None]) -> Callable[..., Any]:
    return lambda scope, *row: functools.reduce(lambda a, b: a if a is None else function(scope, a, b), row)


_ELEMENTWISE: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda scope, a: a if scope.never_negative(a) else -a if scope.never_negative(-a) else None,
    "Add": _plain(operator.add),
    "And": _plain(operator.and_),
    "Div": _divide,
    "Equal": _equal,
    "Greater": lambda scope, a, b: _less(scope, b, a),
    "GreaterOrEqual": lambda scope, a, b: _not(_less(scope, a, b)),
    "Less": _less,
    "LessOrEqual": lambda scope, a, b: _not(_less(scope, b, a)),
    "Max": _folded(Scope.maximum),
    "Min": _folded(Scope.minimum),
    "Mod": _modulo,
    "Mul": _plain(operator.mul),
    "Neg": _plain(operator.neg),
    "Not": _plain(_not),
    "Or": _plain(operator.or_),
    "Sub": _plain(operator.sub),
}
