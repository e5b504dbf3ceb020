"""How a product's columns are dealt to tiles, so that a tile holds all that its share of the outputs needs.

A tile is 16 columns: 8 neighbours, and the 8 that lie `distance` further on. So a gate meets its up
projection, and a rotary embedding the other half of its head, without leaving the block.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.graph.facts import Dim, Size, product
from workbench.ops.region.expressions import Element, Level, Unsupported, ValueKind
from workbench.ops.region.schedule import OutputWrite, store_of
from workbench.ops.region.tensors import Lowering, Product, Tensor, Traversal

HALF_TILE = 8
APART = "It needs columns of the product that different blocks compute."


@dataclass(frozen=True)
class Finish:
    """An output whose column c is computed where the product has its column `first` + c."""

    first: int
    width: int
    variables: Mapping[str, Dim]
    store: OutputWrite


def finishes(low: Lowering, outputs: Mapping[int, Tensor]) -> tuple[list[Finish], int]:
    """Also gives the distance."""
    assert low.product is not None
    found, pairs = [], []
    for slot, x in outputs.items():
        finish, columns = _finish(low, low.product, slot, x)
        found.append(finish)
        pairs += [(finish.first + np.arange(finish.width), other) for other in columns]
    farthest = max(int(np.abs(own - other).max()) for own, other in pairs)
    for distance in (HALF_TILE, farthest):
        is_whole = distance == HALF_TILE or (
            distance % HALF_TILE == 0 and low.product.columns % (2 * distance) == 0
        )
        if is_whole and all((_tile(own, distance) == _tile(other, distance)).all() for own, other in pairs):
            return found, distance
    raise Unsupported(APART)


def _tile(columns: Any, distance: int) -> Any:
    return columns // (2 * distance) * (distance // HALF_TILE) + columns % distance // HALF_TILE


def _finish(low: Lowering, whole: Product, slot: int, x: Tensor) -> tuple[Finish, list[Any]]:
    """Also gives the columns that each of its reads of the product takes."""
    if x.reductions:
        raise Unsupported("It reduces along columns of the product that different blocks compute.")
    axes = range(len(x.shape))
    for row_axes in (
        chosen for count in range(len(axes) + 1) for chosen in itertools.combinations(axes, count)
    ):
        column_axes = [axis for axis in axes if axis not in row_axes]
        row_sizes, column_sizes = (tuple(x.shape[axis] for axis in each) for each in (row_axes, column_axes))
        if (
            product(row_sizes) != whole.rows
            or not isinstance(width := product(column_sizes), int)
            or not width
        ):
            continue
        row, column = low.variable(whole.rows, Level.ROW), low.variable(width, Level.ROW)
        positions = (*low.unflatten(row, row_sizes), *low.unflatten(column, column_sizes))
        index = tuple(
            position for _, position in sorted(zip((*row_axes, *column_axes), positions, strict=True))
        )
        reads: list[tuple[Dim, Dim]] = []

        def read(at_row: Dim, at_column: Dim, reads: list[tuple[Dim, Dim]] = reads) -> Element:
            reads.append((at_row, at_column))
            return low.make("sums({0})", ValueKind.FLOAT, at_column, level=Level.ROW)

        low.traversal = Traversal(read_product=read)
        store = store_of(low, slot, x, index)
        shifts = [shift for _, at in reads if isinstance(shift := at - column, int)]
        if shifts and all(at == row for at, _ in reads) and 0 <= min(shifts) <= whole.columns - width:
            given = (
                {low.named[name]: np.arange(width) for name in column.symbols}
                if isinstance(column, Size)
                else {}
            )
            columns = [low.evaluate(at, given) for _, at in reads]
            return Finish(min(shifts), width, {"row": row, "column": column}, store), columns
    raise Unsupported(APART)
