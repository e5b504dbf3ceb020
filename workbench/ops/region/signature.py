"""The types and sizes of a region's inputs, and the digest that ties a kernel to one body."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from workbench.graph.facts import Dim, Shape, Size, product
from workbench.graph.facts.sizes import terms_of
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.indices import content


class Typed(NamedTuple):
    dtype: ir.DataType
    shape: Shape


def bound_by(size: Dim) -> tuple[str, int] | None:
    """The symbol and the factor, for a size that is no more than their product."""
    (monomial, factor), *others = terms_of(size).items()
    return (monomial[0], factor) if len(monomial) == 1 and factor > 0 and not others else None


def encode(inputs: Sequence[Typed]) -> list[int]:
    """For each input its type and rank. Then for each axis the number of its terms, and for each term its
    factor, its number of symbols, and those symbols.

    Every symbol can be read off some axis. An axis for which that does not hold gets a new symbol.
    """
    bound = dict.fromkeys(found[0] for x in inputs for size in x.shape if (found := bound_by(size)))
    numbers: dict[object, int] = {symbol: number for number, symbol in enumerate(bound)}
    encoded = []
    for dtype, shape in inputs:
        encoded += [int(dtype), len(shape)]
        for size in shape:
            if isinstance(size, Size) and not size.symbols <= bound.keys():
                terms = [([numbers.setdefault(size, len(numbers))], content(size))]
            else:
                terms = [(sorted(numbers[s] for s in monomial), c) for monomial, c in terms_of(size).items()]
            encoded.append(len(terms))
            for symbols, factor in sorted(terms):
                encoded += [factor, len(symbols), *symbols]
    return encoded


def decode(encoded: Sequence[int]) -> list[Typed]:
    """The symbols are named by their numbers."""
    rest = list(encoded)[::-1]

    def counted() -> Iterator[int]:
        if not 0 <= (count := rest.pop()) <= 64:
            raise ValueError(count)
        return iter(range(count))

    def size() -> Dim:
        return sum(rest.pop() * product([Size.named(str(rest.pop())) for _ in counted()]) for _ in counted())

    inputs = []
    try:
        while rest:
            inputs.append(Typed(ir.DataType(rest.pop()), tuple([size() for _ in counted()])))
    except (IndexError, ValueError) as error:
        raise Unsupported("Its signature is damaged.") from error
    return inputs


def digest(function: ir.Function, signature: Sequence[int], opset: int) -> str:
    """128 bits of all that decides what the body computes. Names do not count. Saved files depend on this."""
    numbers: dict[ir.Value | None, int] = {None: -1}
    for value in (*function.inputs, *(output for node in function for output in node.outputs)):
        numbers[value] = len(numbers) - 1
    nodes = [
        (
            node.domain,
            node.op_type,
            [numbers.get(value) for value in node.inputs],
            len(node.outputs),
            sorted((name, described(attribute)) for name, attribute in node.attributes.items()),
        )
        for node in function
    ]
    whole = opset, list(signature), len(function.inputs), nodes, [numbers.get(v) for v in function.outputs]
    return hashlib.sha256(ascii(whole).encode()).hexdigest()[:32]


def described(attribute: ir.Attr) -> object:
    value, types = attribute.value, ir.AttributeType
    if attribute.is_ref():
        return "reference"
    if attribute.type == types.TENSOR:
        content = repr(value.string_data()) if value.dtype == ir.DataType.STRING else value.tobytes().hex()
        return int(value.dtype), list(value.shape.numpy()), content
    if attribute.type in (types.FLOAT, types.FLOATS):
        return ir.tensor(value, ir.DataType.FLOAT).tobytes().hex()
    return [int(x) for x in value] if attribute.type == types.INTS else str(value)
