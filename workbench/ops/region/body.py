"""Reading a region's function and signature as a program."""

from collections.abc import Sequence

import onnx_ir as ir

from workbench.graph.facts import Dim, Size, never_negative
from workbench.ops.region.expressions import Level, Unsupported
from workbench.ops.region.lower import lower
from workbench.ops.region.program import MOST_SIZES, Program, program_of
from workbench.ops.region.signature import Typed, bound_by, decode
from workbench.ops.region.tensors import Lowering, Tensor


class NumberedSymbols(dict[str, Dim]):
    """Gives each symbol of a model's sizes a number in the lowering, so that its name is left behind."""

    def __init__(self, low: Lowering) -> None:
        super().__init__()
        self._low = low

    def size(self, dim: Dim) -> Dim:
        if not isinstance(dim, Size):
            return dim
        for symbol in sorted(dim.symbols - self.keys()):
            self[symbol] = self._low.symbol("a.sizes[{0}]", len(self), level=Level.SIZE)
        return dim.substituted(self)

    def stored(self, slot: int, typed: Typed) -> Tensor:
        return self._low.stored(slot, typed.dtype, list(map(self.size, typed.shape)))


def read_body(function: ir.Function, signature: Sequence[int], opset: int) -> Program:
    low, declared = Lowering(), decode(signature)
    symbols = NumberedSymbols(low)
    inputs = [symbols.stored(slot, typed) for slot, typed in enumerate(declared)]
    sizes = [size for x in declared for size in x.shape]
    bound = {found[0] for size in sizes if (found := bound_by(size))}
    negative = any(isinstance(size, int) and not never_negative(size) for size in sizes)
    if len(inputs) != len(function.inputs) or not inputs or bound != symbols.keys() or negative:
        raise Unsupported("Its signature does not fit its body.")
    if len(symbols) > MOST_SIZES:
        raise Unsupported(f"One kernel takes at most {MOST_SIZES} open sizes.")
    tensors = dict(zip(function.inputs, inputs, strict=True))
    lower(low, function, tensors, opset)
    return program_of(low, inputs, [tensors[value] for value in function.outputs])
