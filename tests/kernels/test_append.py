"""The AppendHeads and SwiGLU kernels, against the operators that they replace."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.fuse.cached_layers import CAPACITY, ROTARIES, TABLE_ROWS, Layer, assert_close, gated, gated_feed
from tests.helpers import op_types, run


def fused_session(backend, layer):
    return backend.session(layer.model().apply("fuse").to_proto())


@pytest.mark.parametrize(("dtype", "interleaved"), [(np.float32, 0), (np.float32, 1), (np.float16, 0)])
@pytest.mark.parametrize("rotary", ROTARIES)
def test_prefill_and_decode(backend, rotary, dtype, interleaved):
    layer = Layer(rotary, interleaved, dtype, heads=9, kv_heads=3, size=20)  # a token takes two blocks
    session, model = fused_session(backend, layer), layer.model()
    for feed in (layer.feed(), layer.feed(rows=[-1], batch=1)):
        assert_close(session.run(None, feed), run(model, **feed))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_swiglu(backend, dtype):
    model, feed = gated(Layer(dtype=dtype)), gated_feed(Layer(dtype=dtype))
    fused = model.apply("fuse")
    assert "SwiGLU" in op_types(fused)
    assert_close(backend.session(fused.to_proto()).run(None, feed), run(model, **feed))


def test_what_is_out_of_range_is_neither_written_nor_read(backend):
    layer = Layer()
    feed = layer.feed(rows=[CAPACITY, -CAPACITY - 1, 2**40, -(2**63)])
    feed["positions"][:] = [TABLE_ROWS, -1, 2**62, -(2**63)]
    _, q, present_k, present_v = fused_session(backend, layer).run(None, feed)
    np.testing.assert_array_equal([present_k, present_v], [feed["past_k"], feed["past_v"]])
    np.testing.assert_array_equal(q, feed["qkv"][..., :32].reshape(2, 4, 4, 8).transpose(0, 2, 1, 3))


def test_a_shared_buffer_is_written_in_place(backend):
    layer, on_card = Layer(), backend.provider == "CUDAExecutionProvider"
    session, feed = fused_session(backend, layer), layer.feed()
    binding, device = session.io_binding(), "cuda" if on_card else "cpu"
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy(), device) for name, x in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for part in "kv":
        binding.bind_ortvalue_output(f"present_{part}", values[f"past_{part}"])
    session.run_with_iobinding(binding)
    assert_close([values["past_k"].numpy(), values["past_v"].numpy()], run(layer.model(), **feed)[2:])
    if not on_card:
        assert backend.get("memcpys") == 0
        session.run(None, feed)
        assert backend.get("memcpys") == 2


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("sin", (3, 4), "Both must be"),
        ("positions", (2, 2), "one for each token"),
        ("past_v", (1, 2, 9, 8), "alike"),
    ],
)
def test_shapes_outside_the_contract(emulator, name, shape, message):
    feed = Layer().feed()
    with pytest.raises(InvalidArgument, match=f"AppendHeads: .*{message}"):
        fused_session(emulator, Layer()).run(None, feed | {name: np.zeros(shape, feed[name].dtype)})
