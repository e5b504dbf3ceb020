import numpy as np
import pytest

from tests.helpers import run
from tests.zero_point.layers import FORMS, layer, packed
from workbench.graph import nbits


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_packing_is_low_bits_first_and_row_by_row(bits):
    numbers = np.random.default_rng(0).integers(0, 2**bits, (3, 7))
    np.testing.assert_array_equal(nbits.pack(numbers, bits), packed(numbers, bits), strict=True)
    np.testing.assert_array_equal(nbits.unpack(packed(numbers, bits), bits)[:, :7], numbers)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("g_idx", "flat"), [(None, True), ("uneven", False)])
def test_dequantize_reads_every_form(form, bits, g_idx, flat):
    made = layer(form, bits, g_idx=g_idx, flat=flat)
    arrays = map(made.tensors.get, ("w", "scales", "zeros", "g_idx"))
    made.assert_result([[made.x @ nbits.dequantize(*arrays, k=80, n=6, bits=bits, block_size=32).T]])


@pytest.mark.parametrize("g_idx", [None, "shuffled"])
@pytest.mark.parametrize(("form", "bits"), [("absent", 2), ("absent", 4), ("packed", 4), ("float32", 4)])
def test_the_runtime_is_right_wherever_it_is_trusted(form, bits, g_idx):
    made = layer(form, bits, g_idx=g_idx)
    model = made.model()
    distrusted = nbits.runtime_misreads(model.ir.graph[0])
    assert distrusted == bool(g_idx and (bits == 2 or form == "packed"))
    if not distrusted:
        made.assert_result([run(model, x=made.x)])
