"""The index arithmetic is exact, and cancels what a kernel needs it to."""

import itertools
import random

import numpy as np
import pytest

from workbench.ops.region.expressions import Level
from workbench.ops.region.indices import Indices


@pytest.mark.parametrize("seed", range(40))
def test_simplifying_changes_no_value(seed):
    pick, indices, counts = random.Random(seed).choice, Indices(), (24, 5, 8)
    variables = [indices.variable(count, Level.ROW) for count in counts]
    grids = np.array(list(itertools.product(*map(range, counts)))).T
    given = {next(indices.parts(variable)): grid for variable, grid in zip(variables, grids, strict=True)}
    known = list(zip(variables, grids, strict=True))
    for _ in range(60):
        (a, a_values), (b, b_values), by = pick(known), pick(known), pick([2, 3, 4, 6, 8, 12, 40, 64])
        factor, shift = pick([-8, -1, 1, 2, 5, 8, 40]), pick([0, 0, 0, 3, -7, 16])
        x, values = factor * a + b + shift, factor * a_values + b_values + shift
        parts = (indices.divide(x, by), indices.remainder(x, by))
        made = [
            *zip(parts, divmod(values, by), strict=True),
            (indices.negative(x), (values < 0).astype(int)),
            (indices.flatten(parts, (100, by)), values),
            (indices.flatten(indices.unflatten(x, (9, 3, by))[1:], (3, by)), values % (3 * by)),
        ]
        for simplified, wanted in made:
            np.testing.assert_array_equal(indices.evaluate(simplified, given), wanted)
        known.append(pick(made[:3]))


def test_a_reshape_and_its_inverse_leave_the_offset_as_it_was():
    indices = Indices()
    batch, length = (indices.variable(None, Level.SIZE) for _ in range(2))
    offset = 8 * indices.variable(96 * batch * length, Level.ROW) + indices.variable(8, Level.LANE)
    for shape in [(batch, length, 768), (batch, 12, length, 64), (batch * length, 3, 2, 128)]:
        assert indices.flatten(indices.unflatten(offset, shape), shape) == offset


def test_a_lane_stays_out_of_all_divisions():
    indices = Indices()
    length, lane = indices.variable(None, Level.SIZE), indices.variable(8, Level.LANE)
    offset = 8 * indices.variable(None, Level.ROW) + lane
    batch, head, position, column = indices.unflatten(offset, (4, 12, length, 64))
    moved = indices.flatten((batch, position, head, column), (4, length, 12, 64))
    assert indices.level(moved - lane) is Level.ROW
