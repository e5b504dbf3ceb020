"""What the rows of a table have in common.

A few directions can hold much of an embedding's energy. Kept apart in floats, they leave each block a
narrower range, and so finer steps. The mean row would not do: frequent tokens have less of it than rare ones.
"""

from typing import NamedTuple

import numpy as np

from workbench.graph.arrays import Array

MOST_DIRECTIONS = 4
LEAST_SHARE = 0.05  # of the table's energy, for a direction to be worth a float in each row
_SAMPLED_ROWS = 8192


class CommonPart(NamedTuple):
    amounts: Array  # [N, directions]
    directions: Array  # [directions, K]

    def rows(self, part: slice) -> Array:
        dense: Array = self.amounts[part].astype(np.float32) @ self.directions
        return dense


def common_part(rows: Array) -> CommonPart | None:
    sample = rows[:: max(1, len(rows) // _SAMPLED_ROWS)].astype(np.float64)
    energies, vectors = np.linalg.eigh(sample.T @ sample)
    least = max(LEAST_SHARE, 2 / len(energies)) * energies.sum()  # above what even noise would have
    directions = vectors.T[energies > least][::-1][:MOST_DIRECTIONS].astype(rows.dtype)
    return CommonPart(rows @ directions.T, directions) if len(directions) else None
