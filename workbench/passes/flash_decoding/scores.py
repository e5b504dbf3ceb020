"""What the nodes between the first product and the second do to the scores."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim, Facts, Size
from workbench.graph.walk import made_by
from workbench.passes import matching
from workbench.passes.flash_decoding import masks, operators, softmaxes
from workbench.passes.flash_decoding.layouts import (
    Axis,
    Layout,
    flat,
    matched,
    meaning,
    new_axis,
    reshaped,
    size_of,
)
from workbench.passes.flash_decoding.operators import CASTS, FLOATS, RESHAPES, first, label
from workbench.passes.record import Declined

VIEWS = ("Concat", "Dropout", "Identity", "Slice", "Transpose", *CASTS, *RESHAPES)
BEFORE_SOFTMAX = ("Add", "Clip", "Div", "Max", "Mul", "Neg", "Sub", "Sum", "Tanh", "Where", *VIEWS)
AFTER_SOFTMAX = ("Mul", "Where", *VIEWS)
LOWEST_HALF = -65504.0


@dataclass(frozen=True)
class Term:
    """A tensor that acts on the scores.

    "add" adds it, times `number`. "keep" and "hide" put `number` where it is false or true, and "floor"
    where it is no greater than that. "times" and "over" scale whole rows.
    """

    kind: Literal["add", "keep", "hide", "floor", "times", "over"]
    value: ir.Value
    layout: Layout
    number: float = 1.0


@dataclass
class Scores:
    """The scores so far: `scale` times the product, capped, and then the terms in order."""

    facts: Facts
    layout: Layout
    scale: float
    softcap: float = 0.0
    terms: list[Term] = field(default_factory=list)
    zero_masked_rows: bool = False
    layouts: dict[ir.Value, Layout] = field(default_factory=dict)  # of each value on the way
    final: list[ir.Value] = field(default_factory=list)  # those that differ from the last by no arithmetic
    shifted_along: list[Axis] = field(default_factory=list)
    _probabilities: list[ir.Value] = field(default_factory=list)
    _same_sizes: dict[str, Dim] = field(default_factory=dict)

    def reach(self, value: ir.Value) -> None:
        self.layouts[value] = self.layout
        if not self.shifted_along:
            self.final.append(value)
        # Inference gives a broadcast of two symbols a symbol of its own; a mask is taken to fit the scores.
        for size, axis in zip(self.facts.shape(value) or (), self.layout, strict=False):
            if isinstance(size, Size) and size != size_of(axis) and size == Size.named(min(size.symbols)):
                self._same_sizes.setdefault(min(size.symbols), size_of(axis))

    def reshape(self, layout: Layout, value: ir.Value) -> Layout:
        shape = operators.shape_of(value, self.facts)
        sizes = tuple(
            size.substituted(self._same_sizes) if isinstance(size, Size) else size for size in shape
        )
        if (found := reshaped(layout, sizes)) is None:
            raise Declined(f"The axes of {value.name} cannot be told apart. fix-dims may settle its shape.")
        return found

    def before_softmax(self, node: ir.Node, scores: ir.Value) -> None:
        if self._view(node, scores):
            return
        if (axes := softmaxes.shifted_axes(node, self.facts)) is not None:
            self.shifted_along.append(flat(self.layout[axis] for axis in axes))
            return
        self.final.clear()
        position = node.inputs.index(scores)
        others = [value for value in node.inputs if value is not None and value is not scores]
        if node.inputs.count(scores) > 1 or (self.shifted_along and not self._ignores_shift(node, others)):
            raise self._unlike_attention(node)
        if node.op_type in ("Add", "Sum", "Sub"):
            if node.op_type == "Sub" and position == 1:
                self._scale(node, -1.0)
            for other in others:
                layout = self._meet(other)
                if operators.uniform(other, self.facts) != 0:
                    self.terms.append(
                        Term("add", other, layout, -1.0 if (node.op_type, position) == ("Sub", 0) else 1.0)
                    )
        elif node.op_type == "Mul" or (node.op_type, position) == ("Div", 0):
            self._multiply(node, others[0])
        elif node.op_type == "Neg":
            self._scale(node, -1.0)
        elif (
            node.op_type == "Tanh"
            and not self.softcap
            and all(t.kind in ("times", "over") for t in self.terms)
        ):
            self.softcap = 1.0
        elif node.op_type == "Where" and (fill := operators.uniform(others[1], self.facts)) is not None:
            self._meet(others[1])
            self.terms.append(
                Term("keep" if position == 1 else "hide", others[0], self._meet(others[0]), fill)
            )
        elif node.op_type in ("Max", "Clip"):
            self._floor(node, others)
        else:
            raise self._unlike_attention(node)

    def after_softmax(self, node: ir.Node, weights: ir.Value) -> None:
        self._probabilities.append(weights)
        if self._view(node, weights):
            return
        others = [value for value in node.inputs if value is not None and value is not weights]
        number = operators.uniform(others[-1], self.facts) if others else None
        if node.op_type == "Mul" and number == 1:
            self._meet(others[0])
        elif (
            node.op_type == "Where"
            and node.inputs[2] is weights
            and masks.finds_infinity(first(node), self._probabilities, self.facts)
        ):
            self._meet(others[-1])
        elif node.op_type == "Where" and number == 0 and self._zeroes_masked_rows(node, weights):
            self.zero_masked_rows = True
        else:
            raise Declined(f"{label(node)} changes the probabilities, which a fused attention never stores.")

    def _ignores_shift(self, node: ir.Node, others: list[ir.Value]) -> bool:
        """Whether the softmax comes out the same if the rows' maxima were never subtracted."""
        number = operators.uniform(others[-1], self.facts) if others else None
        if node.op_type == "Where":
            return number is not None and number <= LOWEST_HALF
        return node.op_type in ("Add", "Div", "Sub", "Sum") or (node.op_type == "Mul" and number is not None)

    def _zeroes_masked_rows(self, where: ir.Node, weights: ir.Value) -> bool:
        condition, hides = first(where), where.inputs[2] is weights
        if test := made_by(condition, "IsNaN"):
            return hides and first(test) is weights
        # The scores' own mask, applied again: that changes only the rows in which it hides everything.
        last = self.terms[-1] if self.terms else None
        if last is None or last.kind != ("hide" if hides else "keep") or last.number > LOWEST_HALF:
            return False
        same_mask = matching.uncopied(last.value, self.facts) is matching.uncopied(condition, self.facts)
        if not same_mask or list(map(meaning, self._meet(condition))) != list(map(meaning, last.layout)):
            return False
        modest = all(t.kind == "add" and masks.is_like_scores(t.value, self.facts) for t in self.terms[:-1])
        if last.number > -math.inf and not modest:  # another mask may hide as deeply what this one keeps
            return False
        self.terms[-1] = replace(last, number=-math.inf)
        self.final.clear()
        return True

    def _view(self, node: ir.Node, value: ir.Value) -> bool:
        if node.op_type == "Transpose":
            self.layout = tuple(self.layout[axis] for axis in operators.permutation(node, len(self.layout)))
        elif node.op_type in RESHAPES:
            self.layout = self.reshape(self.layout, node.outputs[0])
        elif node.op_type in CASTS:
            return self.facts.dtype(node.outputs[0]) in FLOATS
        else:
            return matching.copies(node, self.facts)
        return True

    def _meet(self, operand: ir.Value) -> Layout:
        """The layout of a tensor that is broadcast against the scores, which may gain axes by it."""
        shape = operators.shape_of(operand, self.facts)
        layout = [*[()] * (len(shape) - len(self.layout)), *self.layout]
        start = len(layout) - len(shape)
        for position, size in enumerate(shape, start):
            layout[position] = layout[position] or new_axis(size)
        self.layout = tuple(layout)
        return tuple(map(matched, layout[start:], shape))

    def _scale(self, node: ir.Node, factor: float) -> None:
        if factor != 1 and any(term.kind == "floor" for term in self.terms):
            raise self._unlike_attention(node)  # a floor's number is also its threshold, which must not move
        self.scale *= factor
        self.softcap *= abs(factor)
        self.terms = [
            t if t.kind in ("times", "over") else replace(t, number=t.number * factor) for t in self.terms
        ]

    def _multiply(self, node: ir.Node, other: ir.Value) -> None:
        layout, number = self._meet(other), operators.uniform(other, self.facts)
        if number and math.isfinite(number):
            self._scale(node, number if node.op_type == "Mul" else 1 / number)
        elif node.op_type == "Mul" and not self.terms and masks.holds_zeros_and_ones(other, self.facts):
            self.terms.append(Term("keep", other, layout, 0.0))
        elif not self.softcap and all(term.kind in ("times", "over") for term in self.terms):
            self.terms.append(Term("times" if node.op_type == "Mul" else "over", other, layout))
        else:
            raise Declined(f"{label(node)} scales capped or masked scores by a tensor that is not constant.")

    def _floor(self, node: ir.Node, others: list[ir.Value]) -> None:
        """Raising masked scores to the lowest finite number, which unmasked ones never come near."""
        floor = operators.uniform(others[0], self.facts) if len(others) == 1 else None
        if node.op_type == "Clip" and walk.optional_input(node, 1) is None:
            floor = None if others or "max" in node.attributes else node.attributes.get_float("min")
        earlier = [(term.kind, term.number) for term in self.terms]
        if floor is None or floor > LOWEST_HALF or earlier not in ([], [("add", 1.0)]):
            raise self._unlike_attention(node)
        for other in others:
            self._meet(other)
        self.terms += [replace(term, kind="floor", number=floor) for term in self.terms]

    def _unlike_attention(self, node: ir.Node) -> Declined:
        return Declined(
            f"{label(node)} does something to the scores that is not a scale, a soft cap, "
            "a bias or a mask, in that order."
        )
