"""The kernel on keys and values of 8 bits, against float64 on what those stand for."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from tests.kernels.calls import BFLOAT16, Backend, quantized, quantized_attention, random_call, spread_call
from tests.kernels.emulated import CARDS, Emulated
from workbench import kernels

pytestmark = pytest.mark.compiles

EMULATED_SIZES = {np.float16: [(64, 40)], np.float32: [(12, 32)]}
GPU_SIZES = {
    np.float16: [(64, 64), (128, 128), (80, 36), (256, 256)],
    BFLOAT16: [(128, 128)],
    np.float32: [(64, 64)],
}


def variants(sizes):
    return [
        quantized_attention(ir.DataType.from_numpy(np.dtype(dtype)), *pair)
        for dtype, pairs in sizes.items()
        for pair in pairs
    ]


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    return Emulated(tmp_path_factory.mktemp("emulator"), variants(EMULATED_SIZES))


def check_spread(backend, sizes, seeds, longest):
    for dtype, pairs in sizes.items():
        for seed in seeds:
            call = quantized(spread_call(seed, dtype, pairs, longest))
            if call.attributes["fill"] == -65504:  # float32 would round away a bias that is added to it
                call.attributes["fill"] = -30.0
            backend.check(call)


@pytest.mark.parametrize("number", range(len(CARDS)))
def test_a_spread_of_calls(emulated, number):
    emulated.set(**list(CARDS.values())[number], multiprocessors=6)
    check_spread(emulated, EMULATED_SIZES, range(number, 24, 2), 300)


@pytest.mark.gpu
def test_a_spread_of_calls_on_the_gpu():
    onnxruntime.preload_dlls()
    backend = Backend(str(kernels.library(variants=variants(GPU_SIZES))), "CUDAExecutionProvider")
    check_spread(backend, GPU_SIZES, range(40), 3000)


@pytest.mark.parametrize(("heads", "queries"), [(8, 1), (9, 1), (16, 1), (3, 5)])
def test_nine_to_sixteen_rows_take_two_blocks(emulated, heads, queries):
    bias = np.random.default_rng(0).standard_normal((1, heads, queries, 90)).astype(np.float16)
    emulated.check(
        quantized(random_call(np.float16, 1, heads, 1, queries, 90, 64, 40, terms=[bias], splits=1))
    )
    assert emulated.get("attend_blocks") == 1 + (heads * queries > 8)


def test_hidden_rows_may_hold_any_bytes(emulated):
    call = quantized(random_call(np.float16, 1, 4, 2, 1, 101, 64, 40, terms=[np.array([37], np.int32)]))
    (clean,) = emulated.run(call)
    for x in (call.k, call.v):
        x[:, :, 37:] = np.random.default_rng(0).choice([-128, 127], x[:, :, 37:].shape)
    assert np.array_equal(emulated.run(call)[0], clean)


def test_a_query_of_zeros_or_nan_keeps_to_its_row(emulated):
    call = quantized(random_call(np.float32, 1, 4, 1, 1, 50, 12, 32))
    call.q[0, 0], call.q[0, 1, 0, 3], call.q[0, 2] = 0, np.nan, call.q[0, 2] * 1e-12
    emulated.check(call)


def test_wrong_calls_are_refused(emulated):
    plain = random_call(np.float16, 1, 2, 1, 1, 10, 64, 40)
    with pytest.raises(InvalidArgument, match="or both be int8"):
        emulated.run(replace(plain, k=quantized(plain).k))
    with pytest.raises(InvalidArgument, match="multiple of 4 bytes"):
        emulated.run(quantized(random_call(np.float16, 1, 2, 1, 1, 10, 6)))
    with pytest.raises(Fail, match="no float16 kernel for an 8-bit cache and head sizes 32 and 32"):
        emulated.run(quantized(random_call(np.float16, 1, 2, 1, 1, 10, 32)))
    with pytest.raises(Fail, match="no float16 kernel for head sizes 64 and 40"):
        emulated.run(plain)
