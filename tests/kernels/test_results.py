"""What the kernel computes, against float64: on emulated cards, and on a GPU where there is one."""

import numpy as np
import pytest

from tests.kernels.calls import BFLOAT16, assert_matches, random_call, spread_call

SMALL_SIZES = {
    np.float16: [(32, 32), (32, 32), (6, 6), (12, 31), (24, 8)],
    BFLOAT16: [(48, 64), (4, 5)],
    np.float32: [(32, 32), (7, 7), (12, 4)],
}
QUERIES = pytest.mark.parametrize("queries", [1, 40], ids=["decode", "prefill"])
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize("dtype", SMALL_SIZES)
def test_a_spread_of_calls(backend, dtype):
    first = 100 * list(SMALL_SIZES).index(dtype)
    for seed in range(first, first + 20):
        backend.check(spread_call(seed, dtype, SMALL_SIZES[dtype], longest=600))


@pytest.mark.parametrize("splits", [0, 1, 2, 3, 8, 11, 16, 100_000])
def test_any_split_count(backend, splits):
    backend.check(random_call(np.float16, 1, 5, 1, 1, 2101, 32, splits=splits))


@QUERIES
@pytest.mark.parametrize("splits", [1, 3])
def test_a_row_wholly_masked_by_the_lowest_float_is_the_mean_of_the_values(backend, queries, splits):
    call = random_call(np.float32, 1, 1, 1, queries, 700, 16, terms=[np.full(700, LOWEST)], splits=splits)
    (output,) = backend.run(call)
    np.testing.assert_allclose(
        output, np.broadcast_to(call.v.mean(2, keepdims=True), output.shape), rtol=0, atol=1e-6
    )


@QUERIES
@pytest.mark.parametrize(
    "term", [np.full(300, -np.inf, np.float16), np.zeros(300, bool), np.zeros(1, np.int32)]
)
@pytest.mark.parametrize(("zero_masked_rows", "value"), [(0, np.nan), (1, 0)])
def test_a_row_of_minus_infinity(backend, queries, term, zero_masked_rows, value):
    call = random_call(
        np.float16, 1, 1, 1, queries, 300, 8, terms=[term], splits=3, zero_masked_rows=zero_masked_rows
    )
    call.log_sum_exp = True
    output, log_sum_exp = backend.run(call)
    np.testing.assert_array_equal(output, np.full(call.q.shape, value))
    assert (log_sum_exp == -np.inf).all()


@QUERIES
def test_a_finite_fill_uncovers_what_a_limit_hid(backend, queries):
    terms = [np.array([5], np.int32), np.arange(900) < 800]
    backend.check(random_call(np.float32, 1, 1, 1, queries, 900, 16, terms=terms, fill=1.0, splits=1))


@QUERIES
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -65504, -10000])
def test_keys_after_a_masked_range_are_not_lost(backend, queries, hidden):
    keys = np.arange(2000)
    mask = np.where((keys < 130) | (keys == 1111) | (keys > 1900), 0, hidden).astype(np.float32)
    backend.check(random_call(np.float32, 1, 1, 1, queries, 2000, 32, terms=[mask], splits=1))


@QUERIES
def test_a_score_that_outweighs_its_mask_counts(backend, queries):
    mask = np.where(np.arange(1500) < 130, 0, -65504).astype(np.float16)
    call = random_call(np.float16, 1, 1, 1, queries, 1500, 32, terms=[mask], splits=1, scale=1.0)
    call.q[..., 0], call.k[..., 0], call.k[..., 1400, 0] = 300, 0, 300
    (output,) = backend.run(call)
    np.testing.assert_array_equal(output[0, 0, -1], call.v[0, 0, 1400])


@QUERIES
def test_a_nan_reaches_only_its_own_row(backend, queries):
    call = random_call(np.float16, 1, 2, 1, queries, 300, 32, splits=2, zero_masked_rows=1)
    call.q[0, 1, 0, 3] = np.nan
    backend.check(call)


@pytest.mark.parametrize(("batch", "queries", "keys"), [(1, 1, 0), (1, 40, 0), (1, 0, 9), (0, 3, 9)])
def test_empty_tensors(backend, batch, queries, keys):
    call = random_call(
        np.float16, batch, 2, 1, queries, keys, 8, terms=[np.ones((queries, keys), bool)], splits=4
    )
    call.log_sum_exp = True
    backend.check(call)


def test_one_session_takes_changing_shapes_and_repeats_its_bits(backend):
    shapes = [(1, 700), (30, 730), (1, 1), (1, 700)]
    calls = [random_call(np.float16, 1, 4, 2, queries, keys, 32, splits=3) for queries, keys in shapes]
    session = backend.session(calls[0].model())
    outputs = [session.run(None, call.feeds) for call in calls]
    for output, call in zip(outputs, calls, strict=True):
        assert_matches(output, call)
    np.testing.assert_array_equal(outputs[0], outputs[-1])
