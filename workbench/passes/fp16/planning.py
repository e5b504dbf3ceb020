"""Deciding which nodes stay in float32, from what their values may hold. No data is needed."""

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench import ops
from workbench.graph import walk
from workbench.graph.facts import product
from workbench.passes.edit import Edit
from workbench.passes.fp16 import demands
from workbench.passes.fp16.operators import BOUNDED, Slots, slots
from workbench.passes.operands import is_stored
from workbench.passes.record import SKIPPED

FLOAT = ir.DataType.FLOAT
LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_normal)
LARGEST_EXACT = 2048  # whole number
MASKED = 49152.0  # not the largest: a negative score added to that would give -inf, and a row of those NaN

_GROWING = ("CumSum", "Exp", "ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare")
_AT_MOST_ONE = ("Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh")


class Risk(enum.IntEnum):
    """Why float16 may not hold a value. The higher, the further the risk spreads."""

    NONE = 0
    WHOLE = 1  # made from integers: until it meets an activation
    ROOT = 2  # the root or the reciprocal of a wide value: until it scales an activation
    WIDE = 3  # a square, a sum or an epsilon: through cheap arithmetic
    HUGE = 4  # touched by a constant that is out of range: until something bounds it


_REASONS = {
    Risk.WHOLE: "It works on integers, which float16 holds exactly only up to 2048.",
    Risk.ROOT: "It works on a square, a sum or an epsilon, which may leave the range of float16.",
    Risk.WIDE: "It works on a square, a sum or an epsilon, which may leave the range of float16.",
    Risk.HUGE: "It depends on a constant beyond the range of float16.",
}


class TypePlan:
    def __init__(self, edit: Edit, half_inputs: Iterable[ir.Value]) -> None:
        self._edit, self._facts, root = edit, edit.facts, edit.model.graph
        self.halved: dict[ir.Node, Slots] = {}
        self.kept: dict[ir.Node, str] = {}
        self.limits: dict[tuple[ir.Node, int], float] = {}  # the constant operands to clamp, and to what
        self.saturating = demands.saturating(root)
        self._needing_digits = demands.needing_digits(root, edit.facts)
        self._coordinates = demands.coordinates(root, edit.facts)
        self._before_logarithms = demands.before_logarithms(root, edit.facts)
        self._large_scores = demands.large_scores(root, edit.facts, self.saturating)
        self._counted: set[ir.Value] = set()  # whole numbers, with what has been added on the way to an index
        self._risks: dict[ir.Value | None, Risk] = {}
        self._bounds: dict[ir.Value, tuple[float, float] | None] = {}
        self._rounded = set(half_inputs)  # float16 has touched them
        self._layered: set[ir.Value] = set()  # the activations: a heavy operator has had a part in them
        self._visit(root)

    def _visit(self, graph: ir.Graph) -> None:
        for node in graph:
            for subgraph in walk.subgraphs(node):
                self._visit(subgraph)
                if node.op_type == "If":
                    for inner, outer in zip(subgraph.outputs, node.outputs, strict=False):
                        self._risks[outer] = max(self._risk(outer), self._risk(inner))
                self._rounded.update(node.outputs)
                self._layered.update(node.outputs)
            if walk.is_op(node, "Cast"):
                self._follow_cast(node)
            elif self._is_candidate(node):
                self._decide(node)

    def _is_candidate(self, node: ir.Node) -> bool:
        if walk.is_op(node, "Constant", "If", "Shape", "Size") or not self._floats(
            (*node.inputs, *node.outputs)
        ):
            return False
        return not node.outputs or self._facts.dtype(node.outputs[0]) != ir.DataType.FLOAT16

    def _floats(self, values: Iterable[ir.Value | None]) -> list[ir.Value]:
        return [v for v in values if v is not None and v.name and self._facts.dtype(v) == FLOAT]

    def _follow_cast(self, node: ir.Node) -> None:
        """A Cast is neither halved nor kept: each reader gets the type that it needs."""
        source, result = walk.required_input(node, 0), node.outputs[0]
        dtype = self._facts.dtype(source)
        self._risks[result] = self._risk(source)
        if dtype is not None and dtype.is_integer() and dtype.bitwidth > 8:
            known = self._range(source)
            self._risks[result] = Risk.NONE if known and max(map(abs, known)) <= LARGEST_EXACT else Risk.WHOLE
        is_half = dtype == ir.DataType.FLOAT16
        if is_half or (source in self._rounded and dtype == FLOAT):
            self._rounded.add(result)
        if is_half or source in self._layered:
            self._layered.add(result)

    def _decide(self, node: ir.Node) -> None:
        floats, cheap = self._floats(node.inputs), demands.is_cheap(node, self._facts)
        found = slots(node, self._facts, self._edit.opset)
        read = floats if isinstance(found, str) else [walk.required_input(node, i) for i in found.inputs]
        risk = self._risk_within(node, read, cheap)
        if self._edit.skips(node):
            found = SKIPPED
        elif not isinstance(found, str) and risk:
            found = _REASONS[risk]
        elif not isinstance(found, str):
            found = self._need_for_float32(node, floats, found) or found
        if isinstance(found, str):
            self.kept[node] = found
        else:
            self.halved[node] = found
            self._rounded.update(node.outputs)
        if (not cheap and node.op_type != "ConstantOfShape") or not self._layered.isdisjoint(floats):
            self._layered.update(node.outputs)
        if risk:
            self._risks.update(dict.fromkeys(node.outputs, self._risk_after(node, risk, read)))
            self._risks.update(dict.fromkeys(node.outputs[3:], risk))  # the sum beside a skip norm

    def _need_for_float32(self, node: ir.Node, floats: list[ir.Value], halves: Slots) -> str | None:
        if node in self._before_logarithms:
            return "It takes a logarithm or leads to one, and float16 rounds numbers below 3e-8 to 0."
        if not self._coordinates.isdisjoint(node.outputs) and demands.moves_points(node, self._facts):
            return "It computes boxes or a sampling grid, for which float16 has too few digits."
        if any(v in self._large_scores and not ops.is_mask(node, i) for i, v in enumerate(node.inputs)):
            return "It works on a large bias of scores, such as ALiBi, for which float16 has too few digits."
        is_exact = self._rounded.isdisjoint(floats)
        is_counted = any(value in self._counted or self._risk(value) == Risk.WHOLE for value in floats)
        leads_to_index = not self._needing_digits.isdisjoint(node.outputs) and demands.is_cheap(
            node, self._facts
        )
        if (is_exact or is_counted) and (leads_to_index or node.op_type in demands.NEED_DIGITS):
            self._counted.update(node.outputs if is_counted and leads_to_index else ())
            return "It computes an angle, a size or an index, for which float16 has too few digits."
        return "It only tests values that are float32 anyway." if is_exact and not halves.outputs else None

    def _risk(self, value: ir.Value | None) -> Risk:
        return self._risks.get(value, Risk.NONE)

    def _risk_within(self, node: ir.Node, read: list[ir.Value], cheap: bool) -> Risk:
        given = max(map(self._risk, read), default=Risk.NONE)
        own, is_mask = Risk.WIDE if self._grows(node) else Risk.NONE, False
        for index, value in enumerate(node.outputs if node.op_type == "ConstantOfShape" else node.inputs):
            if value is None or not (value in read or value.producer() is node):
                continue
            low, high = self._range(value) or (0, 0)
            if max(-low, high) > LARGEST:
                if limit := self._limit(node, index, low, high):
                    self.limits[node, index], is_mask = limit, True
                else:
                    own = Risk.HUGE
            elif 0 < max(-low, high) < SMALLEST and (cheap or index < 2):  # a tiny bias does no harm
                own = max(own, Risk.HUGE if (node.op_type, index) == ("Div", 1) else Risk.WIDE)
        if is_mask and max(given, own) > Risk.WHOLE:
            return Risk.HUGE
        if given == Risk.WHOLE:
            meets = node.op_type not in ("Div", "Mul") and any(self._is_activation(value) for value in read)
            given = Risk.NONE if is_mask or meets else given
        is_layer = not (cheap or node.op_type in (*BOUNDED, "LogSoftmax")) and self._floats(node.outputs)
        return max(own, Risk.NONE if is_layer and given < Risk.HUGE else given)

    def _risk_after(self, node: ir.Node, risk: Risk, read: list[ir.Value]) -> Risk:
        op_type, scales = node.op_type, any(map(self._is_activation, read))
        if op_type in BOUNDED or (op_type == "Div" and self._risk(node.inputs[1]) > Risk.WHOLE):
            is_reciprocal = op_type == "Div" and self._facts.is_constant(walk.required_input(node, 0))
            return Risk.ROOT if is_reciprocal else Risk.NONE
        if risk == Risk.WHOLE:
            return Risk.NONE if scales or op_type == "Sqrt" else risk
        if op_type in ("Reciprocal", "ReduceL2", "Sqrt") or (
            op_type == "Pow" and abs(self._exponent(node)) < 1
        ):
            return Risk.ROOT
        if risk == Risk.ROOT and op_type == "Mul" and scales:
            return Risk.NONE
        return risk

    def _is_activation(self, value: ir.Value) -> bool:
        return not self._risk(value) and not self._facts.is_constant(value)

    def _grows(self, node: ir.Node) -> bool:
        if node.domain or not node.inputs or node.inputs[0] is None:
            return False
        if node.op_type in _GROWING:
            return True
        if node.op_type == "Pow":
            power = not 0 <= self._exponent(node) <= 1
        else:
            power = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
        return power and not walk.is_op(node.inputs[0].producer(), *_AT_MOST_ONE)

    def _exponent(self, node: ir.Node) -> float:
        return max(self._range(walk.required_input(node, 1)) or (np.inf,), key=abs)

    def _limit(self, node: ir.Node, index: int, low: float, high: float) -> float | None:
        """What a constant that is out of range may be clamped to without changing the result."""
        op_type = node.op_type
        if op_type != "ConstantOfShape" and not is_stored(walk.required_input(node, index)):
            return None
        if low == high and (
            op_type == ("Max" if high < 0 else "Min") or (op_type, index) == ("Clip", 1 + (high > 0))
        ):
            return LARGEST  # a bound that is never reached
        if high > LARGEST:
            return None
        if op_type in ("Add", "Sub", "Sum") and low == high:
            return None  # a shift of every element hides none
        if op_type == "Mul" and (high > -1e8 or not self._layered.isdisjoint(node.inputs)):
            return None
        if op_type in ("Attention", "MultiHeadAttention"):
            return MASKED if index >= 3 else None
        return MASKED if node.outputs[0] in self.saturating and demands.keeps_masked(node, index) else None

    def _range(self, value: ir.Value) -> tuple[float, float] | None:
        """The least and the greatest finite element of a constant."""
        if value not in self._bounds:
            node, count, array = value.producer(), product(self._facts.shape(value) or ()), None
            if node is not None and node.op_type == "ConstantOfShape":
                fill = node.attributes.get_tensor("value")
                array = None if fill is None else fill.numpy()
            elif is_stored(value) or (
                self._facts.is_constant(value) and count == 1 and not self._risk(value)
            ):
                array = self._facts.constant(value)
            self._bounds[value] = None if array is None else _finite_range(array)
        return self._bounds[value]


def _finite_range(array: npt.NDArray[Any]) -> tuple[float, float]:
    if array.size and not np.isfinite(bounds := (float(array.min()), float(array.max()))).all():
        return _finite_range(array[np.isfinite(array)])
    return bounds if array.size else (0, 0)
