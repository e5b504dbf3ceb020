"""The code for Turing on an emulated T4, and the code for Turing and Ampere on whatever GPU there is."""

import ctypes

import numpy as np
import onnx_ir as ir
import pytest

from tests.compile.agreement import LIMITS, widened
from tests.compile.cards import relative_error, variants_of
from tests.compile.layers import LAYERS, ROWS
from tests.helpers import run
from tests.kernels import older_cards
from tests.kernels.calls import BFLOAT16, attention, quantized, quantized_attention, random_call, spread_call
from tests.kernels.emulated import Emulated
from workbench.kernels import build
from workbench.kernels.images import registrations_for

SIZES = {np.float16: [(32, 32), (12, 31)], np.float32: [(16, 16), (7, 12)], BFLOAT16: [(16, 16)]}
PRODUCTS = [LAYERS[0], LAYERS[3]]
EMULATED = pytest.param("emulated", marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def variants():
    return [
        *(attention(ir.DataType.from_numpy(np.dtype(dtype)), *sizes[0]) for dtype, sizes in SIZES.items()),
        quantized_attention(ir.DataType.FLOAT16, 32, 32),
        *variants_of(layer.model().apply("compile") for layer in PRODUCTS),
    ]


@pytest.fixture(
    scope="module", params=[EMULATED, *(pytest.param(sm, marks=pytest.mark.gpu) for sm in (75, 80))]
)
def card(request, variants, tmp_path_factory):
    if request.param != "emulated":
        return older_cards.older_card(request.param, tmp_path_factory.mktemp("ptx"), variants)
    turing = Emulated(tmp_path_factory.mktemp("turing"), variants, architectures=[75])
    turing.set(architecture=75, shared_bytes=older_cards.SHARED_BYTES[75])
    return turing


@pytest.mark.parametrize("dtype", SIZES)
def test_attention(card, dtype):
    for seed in range(10):
        card.check(spread_call(seed, dtype, SIZES[dtype], longest=200))


@pytest.mark.parametrize("queries", [1, 40])
def test_attention_on_an_8_bit_cache(card, queries):
    card.check(quantized(random_call(np.float16, 2, 4, 2, queries, 157, 32)))


@pytest.mark.parametrize("layer", PRODUCTS, ids=["dense", "4 bits"])
def test_a_product_with_its_region(card, layer):
    session = card.session(layer.model().apply("compile").to_proto())
    for feed in (layer.feed(*rows) for rows in ROWS):
        wanted = run(layer.model(exact=True), **widened(feed))
        assert max(map(relative_error, session.run(None, feed), wanted)) < LIMITS["float16"]


@pytest.mark.slow
def test_turing_has_every_instruction_that_its_code_uses(variants, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    images = build.images_of(registrations_for([75], variants))
    one_of_each_kind = {(image.dtype, len(image.entries), image.settings[-1]): image for image in images}
    for image in one_of_each_kind.values():
        assert image.entries[0].encode() in build.cubin(image).read_bytes()


def test_the_stand_in_for_an_older_card_changes_only_its_description(emulator, tmp_path):
    driver = ctypes.CDLL(older_cards.driver_of(75, tmp_path, real=emulator.driver._name))
    values = [ctypes.c_int() for _ in range(4)]
    for value, attribute in zip(values, (16, 75, 76, 97), strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    assert [value.value for value in values] == [6, 7, 5, 64 << 10]
    assert hasattr(driver, "cuLaunchKernelEx")
