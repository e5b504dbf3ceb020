"""Recognising a layer norm or an RMS norm that is spelled out in small operators."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Shape, product
from workbench.graph.walk import made_by
from workbench.passes.fuse.fusing import Fusing, tolerance
from workbench.passes.matching import either_way, only_reader, other_operand


@dataclass(frozen=True)
class Norm:
    """(x - mean) / sqrt(variance + epsilon) * scale + shift, over the axes from `axis` on."""

    x: ir.Value
    shape: Shape
    axis: int
    centred: bool  # an RMS norm takes no mean off
    epsilon: float
    result: ir.Value
    nodes: list[ir.Node]
    scale: ir.Value | None = None
    shift: ir.Value | None = None


def read_norm(root: ir.Node, fusing: Fusing) -> Norm | str | None:
    """The norm whose square root this node takes, without its scale and shift."""
    return _Reader(fusing).read(root)


class _Reader:
    def __init__(self, fusing: Fusing) -> None:
        self._fusing, self._facts = fusing, fusing.facts
        self._nodes: list[ir.Node] = []
        self._axes: set[frozenset[int]] = set()

    def read(self, root: ir.Node) -> Norm | str | None:
        under = walk.required_input(root, 0)
        power = 0.5 if root.op_type == "Sqrt" else self._fusing.scalar(root.inputs[1], beside=under)
        if power not in (0.5, -0.5):
            return None
        self._nodes.append(root)
        variance, epsilon = self._without_epsilon(under)
        spread, divided = self._variance(variance), self._division(root.outputs[0], inverted=power < 0)
        if spread is None or divided is None or epsilon < 0:
            return None
        (x, centred), (numerator, result) = spread, divided
        if (self._uncentred(numerator) if centred else self._narrow(numerator)) is not x:
            return None
        shape = self._facts.shape(x)
        if len(self._axes) != 1 or not shape:
            return None
        (axes,) = self._axes
        if axes != frozenset(range(min(axes), len(shape))):
            return "It normalises over axes that are not the last ones, which no fused operator does."
        back = only_reader(result, "Cast")
        if back and self._facts.dtype(back.outputs[0]) == self._facts.dtype(x):
            self._nodes.append(back)
            result = back.outputs[0]
        for node in self._nodes:  # the Casts between the steps, which were looked through
            if node.outputs[0] is not result:
                readers = node.outputs[0].consumers()
                self._nodes += [
                    cast for cast in readers if walk.is_op(cast, "Cast") and cast not in self._nodes
                ]
        return Norm(x, shape, min(axes), centred, epsilon, result, self._nodes)

    def _narrow(self, value: ir.Value) -> ir.Value:
        """`value` before any Casts that lose nothing. The fused operators compute in float32 themselves."""
        while cast := made_by(value, "Cast"):
            source = walk.required_input(cast, 0)
            old, new = self._facts.dtype(source), self._facts.dtype(value)
            harmless = old == new or (old, new) == (ir.DataType.FLOAT16, ir.DataType.FLOAT)
            if old is None or not harmless or self._fusing.edit.skips(cast):
                break
            value = source
        return value

    def _without_epsilon(self, value: ir.Value) -> tuple[ir.Value, float]:
        if add := made_by(value, "Add"):
            for variance, operand in either_way(add):
                if (epsilon := self._fusing.scalar(operand, beside=variance)) is not None:
                    self._nodes.append(add)
                    return variance, epsilon
        return value, 0.0

    def _variance(self, value: ir.Value) -> tuple[ir.Value, bool] | None:
        """Of what `value` is the variance (True) or the mean square (False)."""
        if difference := made_by(value, "Sub"):  # the mean of the squares less the square of the mean
            x = self._squared(self._averaged(difference.inputs[0]))
            self._nodes.append(difference)
            return (
                (x, True)
                if x is not None and self._averaged(self._squared(difference.inputs[1])) is x
                else None
            )
        deviation = self._squared(self._averaged(value))
        if deviation is None:
            return None
        x = self._uncentred(deviation)
        return (deviation, False) if x is None else (x, True)

    def _uncentred(self, value: ir.Value) -> ir.Value | None:
        """x, where `value` is x less its mean."""
        sub = made_by(self._narrow(value), "Sub")
        if sub is None:
            return None
        x, kept = self._narrow(walk.required_input(sub, 0)), (list(self._nodes), set(self._axes))
        if self._averaged(sub.inputs[1]) is not x or len(self._axes) > 1:
            self._nodes, self._axes = kept
            return None
        self._nodes += [sub, *_casts_between(value, sub.outputs[0])]
        return x

    def _squared(self, value: ir.Value | None) -> ir.Value | None:
        node = made_by(value, "Mul", "Pow")
        if node is None:
            return None
        base, other = either_way(node)[0]
        if not (other is base if node.op_type == "Mul" else self._fusing.scalar(other, beside=base) == 2):
            return None
        self._nodes.append(node)
        return self._narrow(base)

    def _averaged(self, value: ir.Value | None) -> ir.Value | None:
        """Of what `value` is the mean, with the reduced axes kept or put back."""
        if value is None:
            return None
        factor, inner = 1.0, self._narrow(value)
        self._nodes += _casts_between(value, inner)
        for _ in range(3):
            step = made_by(inner, "Div", "Mul", "Reshape", "Unsqueeze")
            if step is None:
                break
            inner, number = self._unscaled(step)
            factor *= number
            self._nodes.append(step)
        reduce = made_by(inner, "ReduceMean", "ReduceSum")
        if reduce is None:
            return None
        source = walk.required_input(reduce, 0)
        shape, listed = self._facts.shape(source), self._fusing.ints(reduce, 1, "axes")
        if not shape or not listed:
            return None
        axes = frozenset(axis % len(shape) for axis in listed)
        if self._facts.shape(value) != tuple(1 if axis in axes else dim for axis, dim in enumerate(shape)):
            return None
        count = product(shape[axis] for axis in axes) if reduce.op_type == "ReduceSum" else 1
        slack = tolerance(self._facts.dtype(source))
        if not isinstance(count, int) or not math.isclose(factor * count, 1, rel_tol=slack):
            return None
        self._nodes.append(reduce)
        self._axes.add(axes)
        return self._narrow(source)

    def _unscaled(self, step: ir.Node) -> tuple[ir.Value, float]:
        """The operand of a view or of a product with a constant, and that constant; NaN if it is none."""
        if step.op_type in ("Reshape", "Unsqueeze"):
            return walk.required_input(step, 0), 1.0
        for operand, constant in either_way(step)[: 2 if step.op_type == "Mul" else 1]:
            if number := self._fusing.scalar(constant, beside=operand):
                return operand, number if step.op_type == "Mul" else 1 / number
        return walk.required_input(step, 0), math.nan

    def _division(self, root: ir.Value, inverted: bool) -> tuple[ir.Value, ir.Value] | None:
        """The numerator that is divided by the root, and the quotient."""
        node = only_reader(root, "Div", "Mul", "Reciprocal")
        if node is None:
            return None
        self._nodes.append(node)
        if inverted or node.op_type == "Mul":
            return (
                (other_operand(node, root), node.outputs[0]) if inverted and node.op_type == "Mul" else None
            )
        if node.op_type == "Reciprocal" or self._fusing.scalar(node.inputs[0], beside=root) == 1:
            return self._division(node.outputs[0], inverted=True)
        return (walk.required_input(node, 0), node.outputs[0]) if node.inputs[1] is root else None


def _casts_between(value: ir.Value, source: ir.Value) -> list[ir.Node]:
    casts = []
    while value is not source and (cast := value.producer()) is not None:
        casts.append(cast)
        value = walk.required_input(cast, 0)
    return casts
