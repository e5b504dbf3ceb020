"""What single nodes mean, where there are several ways to say the same."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts, Shape
from workbench.ops.flash_decode.body import HALVES
from workbench.passes.matching import copies
from workbench.passes.record import Declined

FLOATS = (*HALVES, ir.DataType.FLOAT, ir.DataType.DOUBLE)
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
CASTS = ("Cast", "CastLike")


def shape_of(value: ir.Value, facts: Facts) -> Shape:
    if (shape := facts.shape(value)) is None:
        raise Declined(f"The rank of {value.name} is unknown. Declare the shapes of the model's inputs.")
    return shape


def label(node: ir.Node) -> str:
    return f"{node.name} ({node.op_type})"


def readers(value: ir.Value, *op_types: str) -> list[ir.Node]:
    return [node for node in value.consumers() if walk.is_op(node, *op_types)]


def first(node: ir.Node) -> ir.Value:
    return walk.required_input(node, 0)


def only_looks(node: ir.Node, index: int) -> bool:
    """Whether the node needs no more of this input than its shape or its type."""
    return walk.is_op(node, "Shape") or (walk.is_op(node, "CastLike") and index == 1)


def scalar(value: ir.Value, facts: Facts) -> float | None:
    """The number in a constant of one element."""
    shape = facts.shape(value)
    array = facts.constant(value) if shape is not None and all(size == 1 for size in shape) else None
    return None if array is None else float(array.astype(np.float64).item())


def uniform(value: ir.Value, facts: Facts, products: int = 2) -> float | None:
    """The number that fills a tensor of any shape, seen through that many levels of Mul."""
    while (number := scalar(value, facts)) is None:
        node = value.producer()
        if node is None or node.domain:
            return None
        if node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value")
            return 0.0 if fill is None else float(fill.numpy().astype(np.float64).item())
        if node.op_type == "Mul" and products:
            a, b = (uniform(walk.required_input(node, index), facts, products - 1) for index in (0, 1))
            return a * b if a is not None and b is not None and {a, b} & {0, 1} else None
        if not (node.op_type in ("Expand", *RESHAPES) or copies(node, facts)):
            return None
        value = first(node)
    return number


def permutation(node: ir.Node, rank: int) -> list[int]:
    return list(node.attributes.get_ints("perm") or range(rank)[::-1])


@dataclass(frozen=True)
class LabelledProduct:
    """A product of two tensors, with a label for each axis as in Einsum."""

    operands: tuple[tuple[Hashable, ...], ...]
    result: tuple[Hashable, ...]
    factor: float = 1.0


def is_product(node: ir.Node | None) -> bool:
    if node is None:
        return False
    fused = walk.is_op(node, "FusedMatMul", domain="com.microsoft")
    return (fused or walk.is_op(node, "MatMul", "Einsum", "Gemm")) and sum(map(bool, node.inputs)) == 2


def read_product(node: ir.Node, facts: Facts) -> LabelledProduct:
    ranks = [len(shape_of(walk.required_input(node, index), facts)) for index in (0, 1)]
    if node.op_type == "Einsum":
        return _read_einsum(node, ranks)
    operands = []
    for rank, letter, matrix in zip(ranks, "AB", ("ik", "kj"), strict=True):
        labels: list[Hashable] = [*range(2 - rank, 0), *matrix] if rank > 1 else ["k"]
        if node.attributes.get_int(f"trans{letter}"):
            labels[-2:] = labels[:-3:-1]
        if node.attributes.get_int(f"transBatch{letter}"):
            labels.insert(0, labels.pop(-2))
        operands.append(tuple(labels))
    free = [name for name, labels in zip("ij", operands, strict=True) if name in labels]
    return LabelledProduct(
        tuple(operands), (*range(2 - max(ranks), 0), *free), node.attributes.get_float("alpha", 1.0)
    )


def _read_einsum(node: ir.Node, ranks: list[int]) -> LabelledProduct:
    def labels(text: str, unnamed: int) -> tuple[Hashable, ...]:
        before, dots, after = text.partition("...")
        return (*before, *(range(-unnamed, 0) if dots else ()), *after)

    given, arrow, wanted = node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    texts = given.split(",")
    unnamed = [rank - len(text.replace("...", "")) for rank, text in zip(ranks, texts, strict=False)]
    operands, result = tuple(map(labels, texts, unnamed)), labels(wanted, max(unnamed))
    plain = arrow and [len(set(operand)) for operand in operands] == ranks == list(map(len, operands))
    if not plain or not set(operands[0]) ^ set(operands[1]) <= set(result):
        raise Declined(f"The equation of {label(node)} is not a matrix product with its result spelled out.")
    return LabelledProduct(operands, result)
