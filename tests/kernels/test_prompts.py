"""Spans, and Hopper's kernel for many rows, against float64."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.kernels.calls import BFLOAT16, assert_matches, prompt_call, random_call

LOWEST = float(np.finfo(np.float32).min)
PROMPT_THREADS = 384


def causal(dtype, length, keep, size=32, window=10**6, **attributes):
    ends = np.arange(1, length + 1, dtype=np.int32)[:, None]
    terms = [keep, np.hstack([ends - window, ends])]
    return random_call(dtype, 1, 1, 1, length, length, size, terms=terms, span=4, **attributes)


@pytest.mark.parametrize(("dtype", "sizes"), [(np.float16, [(32, 32), (24, 8)]), (BFLOAT16, [(48, 64)])])
def test_a_spread_of_prompts(backend, dtype, sizes):
    for seed in range(8):
        backend.check(prompt_call(seed + 8 * len(sizes), dtype, sizes, longest=170))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_a_spread_of_large_prompts(gpu, dtype):
    for seed in range(40):
        gpu.check(prompt_call(seed, dtype, [(64, 64), (128, 128), (80, 40), (256, 256)], longest=900))


def test_one_block_works_through_many_jobs(emulator):
    emulator.set(multiprocessors=1)
    emulator.check(causal(np.float16, 650, np.arange(650) < 600, window=150, fill=LOWEST))
    assert emulator.get("attend_threads") == PROMPT_THREADS


@pytest.mark.parametrize("splits", [1, 2])
def test_a_row_of_padding_weighs_all_keys_alike_even_later_ones(backend, splits):
    call = causal(np.float16, 300, np.arange(300) >= 20, fill=LOWEST, splits=splits)
    (output,) = backend.run(call)
    assert_matches([output], call)
    np.testing.assert_allclose(output[0, 0, 5], call.v[0, 0].mean(0, dtype=float), atol=2e-4)


@pytest.mark.parametrize("splits", [1, 2])
def test_an_added_fill_leaves_a_row_of_padding_its_scores(backend, splits):
    call = causal(np.float16, 200, np.arange(200) >= 20, fill=-1e4, span_adds=1, splits=splits)
    assert_matches(backend.run(call), call, tolerance=1e-3)  # beside -1e4, float32 has steps of 1e-3


@pytest.mark.parametrize("adds", [0, 1])
def test_decode_has_the_same_bits_with_a_span_as_with_the_mask_that_it_stands_for(backend, adds):
    keys, fill = np.arange(900), -49152.0 if adds else -np.inf
    mask = np.where((keys >= 300) & (keys < 880), 0, fill).astype(np.float16)
    plain = random_call(np.float16, 1, 4, 1, 1, 900, 32, terms=[mask], splits=2)
    terms = [keys < 880, np.array([300, 2**30], np.int32)]
    spanned = random_call(
        np.float16, 1, 4, 1, 1, 900, 32, terms=terms, splits=2, span=4, span_adds=adds, fill=fill
    )
    np.testing.assert_array_equal(backend.run(spanned), backend.run(plain))


@pytest.mark.parametrize(
    ("queries", "keys", "options", "taken"),
    [
        (40, 40, {}, True),
        (40, 40, {"terms": [np.ones(40, bool)]}, True),
        (31, 40, {}, False),
        (40, 40, {"terms": [np.ones((40, 40), bool)]}, False),
        (40, 40, {"softcap": 5.0}, False),
        (40, 40, {"splits": 2}, False),
        (40, 1500, {}, False),  # one job would leave the card idle
    ],
)
def test_which_calls_the_prompt_kernel_takes(emulator, queries, keys, options, taken):
    emulator.check(random_call(np.float16, 1, 1, 1, queries, keys, 32, **options))
    assert (emulator.get("attend_threads") == PROMPT_THREADS) == taken


@pytest.mark.parametrize(
    ("terms", "span"),
    [
        ([np.ones(9, bool)], 4),
        ([np.zeros(2, np.int32)], 3),
        ([np.ones(1, bool), np.zeros(2, np.int32)], 4),
        ([np.ones(9, bool), np.zeros(3, np.int32)], 4),
    ],
)
def test_a_span_that_is_none_is_refused(emulator, terms, span):
    with pytest.raises(InvalidArgument, match=f"input {span} is no span"):
        emulator.run(random_call(np.float16, 1, 1, 1, 2, 9, 32, terms=terms, span=span))
