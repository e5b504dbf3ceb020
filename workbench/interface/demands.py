"""What the graph demands of its inputs' open axes, whatever those are called."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import clone
from workbench.graph.facts import Dim, Facts, Shape, Size, exact_quotient, product
from workbench.interface.roles import Input, Role

Axis = tuple[str, int]  # an input's name, and one of its axes

_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Where", "And", "Or", "Xor"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
_RECURRENT = ("RNN", "GRU", "LSTM")


@dataclass(frozen=True)
class Demands:
    groups: dict[Axis, Axis] = field(default_factory=dict)  # axes that must be equal share their first
    exact: dict[Axis, int] = field(default_factory=dict)
    least: dict[Axis, int] = field(default_factory=dict)
    held_sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # for each input that holds sizes


def open_axes(inputs: Sequence[Input]) -> dict[Axis, str]:
    """Each with its label."""
    return {
        (item.name, axis): label
        for item in inputs
        for axis, label in enumerate(item.axes or ())
        if isinstance(label, str)
    }


def find(model: ir.Model, inputs: Sequence[Input]) -> Demands:
    """Shapes are inferred in a copy, in which each open axis has a name of its own."""
    counts = {
        item.name: math.prod(size for size in item.axes or () if isinstance(size, int))
        for item in inputs
        if item.role is Role.SIZES
    }
    held = {name: tuple(range(2, 2 * count + 1, 2)) for name, count in counts.items()}
    survey = _Survey(model, inputs, held)
    if len(held) == 1 and (ratio := survey.reshape_ratio):  # the elements to arrange have a fixed number
        held = {name: factors(round(math.prod(sizes) * ratio), len(sizes)) for name, sizes in held.items()}
    firsts: dict[Dim, Axis] = {}
    groups = {axis: firsts.setdefault(survey.root(dim), axis) for axis, dim in survey.dims.items()}
    exact = {axis: size for axis, dim in survey.dims.items() if (size := survey.exact(dim))}
    exact |= {axis: 1 for axis in open_axes(inputs) if axis[0] in held}
    least = {axis: size for axis, dim in survey.dims.items() if (size := survey.least.get(dim))}
    return Demands(groups, exact, least, held)


def factors(number: int, count: int) -> tuple[int, ...]:
    """`count` whole numbers with this product. The last two are the most even pair, as in a grid."""
    low = max(size for size in range(1, math.isqrt(max(number, 1)) + 1) if not number % size)
    return (number,) if count == 1 else (*[1] * (count - 2), low, number // low)


class _Survey:
    def __init__(self, model: ir.Model, inputs: Sequence[Input], held: dict[str, tuple[int, ...]]) -> None:
        twin = clone(model)
        values = {value.name: value for value in twin.graph.inputs}
        for position, item in enumerate(inputs):
            value, axes = values[item.name], item.axes or ()
            if item.name in held:
                sizes = np.reshape(held[item.name], [s if isinstance(s, int) else 1 for s in axes])
                twin.graph.inputs.remove(value)
                value.const_value = ir.tensor(sizes.astype(item.dtype.numpy()), name=item.name)
            elif item.axes is not None:
                value.shape = ir.Shape(
                    [s if isinstance(s, int) else f"input{position}_{axis}" for axis, s in enumerate(axes)]
                )
        self._facts = Facts(twin)
        self._facts.survey()
        labels = open_axes([item for item in inputs if not item.is_sequence and item.name not in held])
        self.dims = {axis: self._shape(values[axis[0]])[axis[1]] for axis in labels}
        self._labels = {self.dims[axis]: label for axis, label in labels.items()}
        self._parents: dict[Dim, Dim] = {}
        self._numbers: dict[Dim, set[int]] = defaultdict(set)
        self.reshape_ratio: float | None = None
        self.least: dict[Dim, int] = {}
        ties = [[dim for dim in tied if dim != 1] for node in twin.graph for tied in self._ties(node)]
        for tied in ties:
            for one, other in itertools.pairwise(dim for dim in tied if isinstance(dim, Size)):
                self._parents[self.root(other)] = self.root(one)
        for tied in ties:
            for symbol in (dim for dim in tied if isinstance(dim, Size)):
                self._numbers[self.root(symbol)].update(dim for dim in tied if isinstance(dim, int))
        for node in walk.nodes(twin.graph):
            for dim, size in self._windows(node):
                self._need_at_least(dim, size)

    def root(self, dim: Dim) -> Dim:
        while (parent := self._parents.get(dim, dim)) != dim:
            self._parents[dim] = dim = self._parents.get(parent, parent)
        return dim

    def exact(self, dim: Dim) -> int | None:
        """An axis that meets two different numbers is one that broadcasts."""
        numbers = {dim} if isinstance(dim, int) else self._numbers[self.root(dim)]
        return min(numbers) if len(numbers) == 1 else None

    def _shape(self, value: ir.Value | None) -> Shape:
        return (value and self._facts.shape(value)) or ()

    def _ties(self, node: ir.Node) -> Iterator[Sequence[Dim]]:
        """Sizes that this node wants equal, or 1. Those that it can only take equal are one already."""
        if walk.is_op(node, *_BROADCASTING, "MatMul"):
            end = -2 if node.op_type == "MatMul" else None
            shapes = [self._shape(value)[:end][::-1] for value in (*node.inputs, node.outputs[0])]
            yield from ([s[at] for s in shapes if at < len(s)] for at in range(max(map(len, shapes))))
        elif walk.is_op(node, *_RECURRENT):
            batch = 1 - node.attributes.get_int("layout", 0)
            x, lengths, *states = (self._shape(walk.optional_input(node, at)) for at in (0, 4, 5, 6))
            yield [*lengths, *(shape[batch] for shape in (x, *states) if len(shape) == 3)]
            yield [
                *(shape[2] for shape in states if len(shape) == 3),
                node.attributes.get_int("hidden_size", 1),
            ]
        elif walk.is_op(node, "Reshape"):
            yield from self._reshaped(self._shape(node.inputs[0]), self._shape(node.outputs[0]))
        elif node.domain or any(walk.subgraphs(node)):  # its demands are unknown, so the names are believed
            named = defaultdict(list)
            for dim in (dim for value in node.inputs for dim in self._shape(value) if dim in self._labels):
                named[self._labels[dim]].append(dim)
            yield from named.values()

    def _reshaped(self, source: Shape, result: Shape) -> Iterator[Sequence[Dim]]:
        if not (source and result):
            return
        before, after = product(source), product(result)
        if isinstance(before, int) and isinstance(after, int) and after not in (0, before):
            self.reshape_ratio = self.reshape_ratio or before / after
        for dim in (dim for dim in source if dim in self._labels and before != after):
            rest = exact_quotient(before, dim)
            if rest is not None and (size := exact_quotient(after, rest)) is not None:
                yield dim, size

    def _windows(self, node: ir.Node) -> Iterator[tuple[Dim, int]]:
        """Each axis that a window slides along, with the size below which not one window fits."""
        shape, read = self._shape(walk.optional_input(node, 0)), node.attributes.get_ints
        if walk.is_op(node, "STFT") and len(shape) == 3:
            frame = walk.optional_input(node, 3)
            lengths = (
                *self._shape(walk.optional_input(node, 2)),
                *((frame and self._facts.elements(frame)) or ()),
            )
            yield from ((shape[1], length) for length in lengths if isinstance(length, int))
        elif walk.is_op(node, "Conv", "ConvInteger", "MaxPool", "AveragePool", "LpPool"):
            kernel = read("kernel_shape") or self._shape(walk.optional_input(node, 1))[2:]
            if "SAME" in node.attributes.get_string("auto_pad", "") or len(kernel) != len(shape) - 2:
                return
            dilations, pads = read("dilations") or [1] * len(kernel), read("pads") or ()
            for axis, (size, dilation) in enumerate(zip(kernel, dilations, strict=False)):
                if isinstance(size, int):
                    yield shape[axis + 2], dilation * (size - 1) + 1 - sum(pads[axis :: len(kernel)])

    def _need_at_least(self, dim: Dim, size: int) -> None:
        if isinstance(dim, Size) and len(dim.symbols) == 1:
            (name,) = dim.symbols
            if (factor := dim.terms.get((name,), 0)) > 0:
                symbol, least = Size.named(name), -((dim.terms.get((), 0) - size) // factor)
                self.least[symbol] = max(least, self.least.get(symbol, 0))
