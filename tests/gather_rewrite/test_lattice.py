import doctest
import time

import numpy as np
import pytest

from workbench.passes.gather_rewrite import lattice, plan
from workbench.passes.gather_rewrite.lattice import IndexLoop, Lattice, Pieces, analyse, factor, joined


@pytest.mark.parametrize("module", [lattice, plan])
def test_the_examples_in_the_docstrings_hold(module):
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed


def test_any_loops_are_found_again_and_one_wrong_index_is_noticed():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        loops = [
            IndexLoop(int(rng.integers(1, 7)), int(rng.integers(-9, 10))) for _ in range(rng.integers(5))
        ]
        indices = Lattice(500, tuple(loops)).indices()
        assert factor(indices) == joined(500, loops)
        indices = np.array(indices)
        indices.flat[rng.integers(indices.size)] += 1
        found = factor(indices)
        assert found is None or found.indices().ravel().tolist() == indices.ravel().tolist()


@pytest.mark.parametrize("position", [255, 256, 257, 1280, 1281, 99_999])
@pytest.mark.parametrize("rows", [1, 1000])
def test_a_flaw_is_found_at_the_seams_of_the_blocks(position, rows):
    indices = np.arange(100_000).reshape(-1, rows).T.copy()
    indices.flat[position] += 1
    assert factor(indices) is None


def test_negative_indices_count_from_the_end_of_a_known_axis():
    assert factor([2, -2, 4], length=5) == Lattice(2, (IndexLoop(3, 1),))
    assert factor([-1, 0, 1], length=5) is None
    assert analyse([-1, 0, 1]) == Pieces((3,), 0, (Lattice(-1, ()), Lattice(0, (IndexLoop(2, 1),))))


def test_int32_differences_do_not_wrap():
    assert factor(np.array([-(2**31), 2**31 - 1], np.int32)).loops == (IndexLoop(2, 2**32 - 1),)


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        (3, "column 3"),
        ([2, 3, 4], "columns 2 to 4"),
        ([2, 1, 0], "columns 2 down to 0"),
        ([1, 3, 5], "every 2nd column from 1"),
        ([24, 12, 0], "every 12th column from 24 backwards"),
        ([2, 2, 2], "column 2, 3 times"),
        ([0, 0, 1, 1], "columns 0 to 1, each 2 times"),
        ([0, 1, 0, 1], "columns 0 to 1, 2 times over"),
        ([0, 0, 1, 1] * 2 + [2, 2, 3, 3] * 2, "columns 0 to 3, upsampled by 2 × 2"),
        ([0, 3, 1, 4, 2, 5], "columns 0 to 5 as 2 × 3, transposed"),
        ([2, 1, 0, 5, 4, 3], "columns 0 to 5 as 2 × 3, flipped"),
        ([0, 1, 2, 1, 2, 3], "2 overlapping windows of 3 columns, 1 apart, from 0"),
        ([1, 2, 6, 7], "2 runs of 2 columns, 5 apart, from 1"),
        ([0, 2, 10, 12], "a 2 × 2 grid of columns from 0, in steps of 10, 2"),
        ([4, 0, 1, 2, 3], "column 4, then columns 0 to 3"),
    ],
)
def test_patterns_in_words(indices, words):
    assert analyse(indices).describe("column") == words


@pytest.mark.parametrize("indices", [[], [0, 2, 4, 7], [5, 0, 3, 1, 4, 2, 9, 7]])
def test_short_runs_are_no_pattern(indices):
    assert analyse(np.array(indices, np.int64), 10) is None


def cpu_seconds(indices):
    start = time.process_time()
    return analyse(indices, indices.size), time.process_time() - start


def test_sixteen_million_indices_take_under_a_second_and_irregular_ones_no_time():
    indices = np.arange(1 << 24).reshape(4096, 4096).T.copy()
    found, seconds = cpu_seconds(indices)
    assert found == Lattice(0, (IndexLoop(4096, 1), IndexLoop(4096, 4096)))
    assert seconds < 1
    irregular = np.random.default_rng(0).integers(4096, size=1 << 24, dtype=np.int32)
    for shape in [(-1,), (4096, 4096), (-1, 4)]:
        found, seconds = cpu_seconds(irregular.reshape(shape))
        assert found is None
        assert seconds < 0.02
