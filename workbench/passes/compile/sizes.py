"""Writing size arithmetic afresh, from the shapes of tensors that are there anyway."""

from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from workbench.graph.builder import Builder
from workbench.graph.facts import Dim, Facts, Size
from workbench.graph.facts.sizes import terms_of
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.signature import bound_by
from workbench.ops.region.tensors import MAX_RANK, STORAGE


class Axes(dict[Dim, tuple[ir.Value, int, int]]):
    """Where a size can be read: a tensor, its axis, and the number by which that axis must be divided."""

    def note(self, values: Iterable[ir.Value], facts: Facts) -> None:
        for value in values:
            shape = facts.shape(value) or ()
            for axis, size in enumerate(
                shape if facts.dtype(value) in STORAGE and len(shape) <= MAX_RANK else ()
            ):
                if isinstance(size, Size):
                    self.setdefault(size, (value, axis, 1))
                    if found := bound_by(size):
                        self.setdefault(Size.named(found[0]), (value, axis, found[1]))

    def have(self, size: Dim) -> bool:
        return isinstance(size, int) or size in self or all(Size.named(s) in self for s in size.symbols)


class InputSizes(Axes):
    """Those of the model's inputs. All layers then read the same, which ONNX Runtime computes only once."""

    def __init__(self, model: ir.Model, facts: Facts) -> None:
        super().__init__()
        self._facts = facts
        self.note((value for value in model.graph.inputs if not value.is_initializer()), facts)

    def cover(self, node: ir.Node) -> bool:
        """Whether the result of this node can be written from them."""
        elements = self._facts.elements(node.outputs[0])
        return bool(elements) and all(size is not None and self.have(size) for size in elements or ())


class SizeWriter:
    """`sources` are tried in turn. `visible` gives the value that stands for a tensor in the new graph."""

    def __init__(
        self, build: Builder, sources: Sequence[Axes], visible: Callable[[ir.Value], ir.Value]
    ) -> None:
        self._build, self._sources, self._visible = build, sources, visible
        self._written: dict[Dim, ir.Value] = {}

    def vector(self, sizes: Sequence[Dim]) -> ir.Value:
        parts: list[ir.Value | list[int]] = []
        for size in sizes:
            if not isinstance(size, int):
                parts.append(self._size(size))
            elif parts and isinstance(parts[-1], list):
                parts[-1].append(size)
            else:
                parts.append([size])
        return self._build.concat(list(map(self._build.ints, parts)))

    def _size(self, size: Size) -> ir.Value:
        if size not in self._written:
            axes = next((axes for axes in self._sources if axes.have(size)), None)
            if axes is not None and size in axes:
                self._written[size] = self._read(*axes[size])
            elif bound_by(size) == (next(iter(size.symbols)), 1):
                raise Unsupported("One of its sizes is not the size of any tensor that it could read.")
            else:
                terms = [self._term(factor, symbols) for symbols, factor in sorted(terms_of(size).items())]
                self._written[size] = self._folded("Add", terms)
        return self._written[size]

    def _read(self, value: ir.Value, axis: int, factor: int) -> ir.Value:
        b, tensor = self._build, self._visible(value)
        if b.opset >= 15:
            size = b.op("Shape", tensor, start=axis, end=axis + 1)
        else:
            size = b.op("Gather", b.op("Shape", tensor), b.ints([axis]))
        return size if factor == 1 else b.op("Div", size, b.ints([factor]))

    def _term(self, factor: int, symbols: Sequence[str]) -> ir.Value:
        factors = [self._size(Size.named(symbol)) for symbol in symbols]
        return self._folded(
            "Mul", factors if factor == 1 and factors else [*factors, self._build.ints([factor])]
        )

    def _folded(self, op_type: str, values: Sequence[ir.Value]) -> ir.Value:
        result, *others = values
        for other in others:
            result = self._build.op(op_type, result, other)
        return result
