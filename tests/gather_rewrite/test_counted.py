"""A GatherND whose indices are computed, and only count."""

import numpy as np
import pytest

from tests.helpers import op_types, parse, run

TENSORS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "last": [-1],
    "at0": [0],
    "far": [2**63 - 1],
}


def lookup(
    sizes_from="mask", rows="every", keys="Range(zero, width, one)", pair="b1, j1", batch="b", row="keys"
):
    return parse(
        f"""g (float[{batch}, m] mask, float[{batch}, n] ids) => (float[?, 1, 1, ?] y) {{
            sizes = Shape({sizes_from})  batch = Gather(sizes, zero)  width = Gather(sizes, one)
            every = Range(zero, batch, one)  column = Unsqueeze({rows}, behind)
            keys = {keys}  row = Unsqueeze({row}, ahead)  both = Max(column, row)  grid = Shape(both)
            bs = Expand(column, grid)  js = Expand(row, grid)
            b1 = Unsqueeze(bs, last)  j1 = Unsqueeze(js, last)
            pairs = Concat<axis = -1>({pair})  [pick] y = GatherND(mask, pairs) }}""",
        behind=[1, 2, 3],
        ahead=[0, 1, 2],
        **TENSORS,
    )


def assert_same(before, after, rows=3, width=5):
    feed = {
        "mask": np.arange(rows * 5, dtype=np.float32).reshape(rows, 5),
        "ids": np.zeros((rows, width), np.float32),
    }
    np.testing.assert_array_equal(run(after, **feed)[0], run(before, **feed)[0], strict=True)


def test_the_whole_mask_becomes_one_unsqueeze():
    model = lookup()
    tuned = model.apply("gather-rewrite")
    assert op_types(tuned) == ["Unsqueeze"]
    assert_same(model, tuned)


def test_steps_that_change_nothing_are_seen_through():
    model = lookup(
        keys="Range(zero, width, one)  plus = Add(keys, zero)  same = Slice(plus, at0, far)", row="same"
    )
    assert op_types(model.apply("gather-rewrite")) == ["Unsqueeze"]


@pytest.mark.parametrize("width", [5, 2, 1])
def test_a_mask_that_may_be_longer_is_sliced(width):
    model = lookup("ids")
    tuned = model.apply("gather-rewrite")
    assert "GatherND" not in op_types(tuned)
    assert_same(model, tuned, width=width)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_fixed_batch_has_constant_indices(rows):
    model = lookup(batch=rows)
    tuned = model.apply("cleanup", "gather-rewrite")
    assert "GatherND" not in op_types(tuned)
    assert_same(model, tuned, rows)


@pytest.mark.parametrize(
    "model",
    [
        lookup(keys="Range(one, width, one)"),
        lookup(keys="Range(zero, width, two)"),
        lookup(pair="j1, b1"),
        lookup(pair="j1, j1"),
        lookup(rows="at0"),
    ],
    ids=["from one", "in steps", "transposed", "a diagonal", "the first row"],
)
def test_other_computed_indices_keep_their_result(model):
    assert_same(model, model.apply("gather-rewrite"), rows=5)
