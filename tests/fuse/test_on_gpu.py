"""What `fuse` and `fp16` write has a CUDA kernel, and that kernel is right."""

import numpy as np
import pytest

import workbench as wb
from tests.fuse.layers import feed_for, ints, layer_norm, normal, rms_norm, rotary, spelled
from tests.helpers import run

pytestmark = pytest.mark.gpu

GELU = "a = Div(x, #1.4142135)  e = Erf(a)  v = Add(e, #1)  w = Mul(x, v)  y = Mul(w, #0.5)"
SKIP = "t = Add(u, beta)  x = Add(z, t)"
LAYERS = {
    "layer norm": (13, "x = Sub(u, z)" + layer_norm()),
    "skip layer norm": (13, SKIP + layer_norm()),
    "rms norm": (18, "x = Sub(u, z)" + rms_norm()),
    "standard rms norm": (23, "x = Sub(u, z)" + rms_norm()),
    "skip rms norm": (18, SKIP + rms_norm()),
    "gelu": (18, "x = Sub(u, z)" + GELU),
    "bias gelu": (18, "t = Sub(u, z)  x = Add(t, beta)" + GELU),
    "tanh gelu": (20, 't = Sub(u, z)  x = Add(t, beta)  y = Gelu<approximate="tanh">(x)'),
    "silu": (18, "x = Sub(u, z)  s = Sigmoid(x)  y = Mul(x, s)"),
}


def check_on_cuda(model, half, feed, tmp_path):
    result = model.apply("cleanup", "fuse", *["fp16"] * half)
    assert result.steps[1].rewritten
    outputs = wb.session(result.save(tmp_path / "model.onnx"), provider="cuda").run(None, feed)
    for got, want in zip(outputs, run(model, **feed), strict=True):
        assert np.linalg.norm(got - want) <= (3e-3 if half else 1e-5) * np.linalg.norm(want)
    return result


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("size", [7, 576, 9000])
@pytest.mark.parametrize("name", LAYERS)
def test_norms_and_activations(name, size, half, tmp_path):
    (opset, body), shape = LAYERS[name], f"T[b,n,{size}]"
    weights = {"gamma": normal(size), "beta": normal(size) ** 2, "last": ints(-1)}
    model = spelled(
        f"({shape} u, {shape} z) => ({shape} y, {shape} x)"
        if "skip" in name
        else f"({shape} u, {shape} z) => ({shape} y)",
        body,
        opset=opset,
        **weights,
    )
    large = {key: 1000 * array for key, array in feed_for(model).items()}  # their squares overflow float16
    result = check_on_cuda(model, half, large if "norm" in name else feed_for(model), tmp_path)
    if size == 576:
        assert wb.compare(model, result, provider="cuda", seconds=0.05).latency.after_cpu_nodes == 0


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize(
    ("angles", "x"), [("[b,1,n,4]", "[b,3,n,8]"), ("[n,4]", "[b,3,n,8]"), ("[b,n,1,4]", "[b,n,3,8]")]
)
def test_rotary(angles, x, opset, half, tmp_path):
    model = rotary(angles, x, opset=opset)
    for sizes in ({"b": 1, "n": 1}, {"b": 3, "n": 70}):
        check_on_cuda(model, half, feed_for(model, **sizes), tmp_path)


@pytest.mark.parametrize("half", [False, True])
def test_instance_norm(half, tmp_path):
    model = spelled("(T[b,3,n] x) => (T[b,3,n] y)", layer_norm(weights="y = Neg(q)"), opset=13)
    check_on_cuda(model, half, {"x": 1000 * normal(2, 3, 500)}, tmp_path)


@pytest.mark.parametrize("keep", ["true", "false"])
def test_the_whole_chain_on_the_decoder(keep):
    model = wb.load("sample:decoder")
    result = model.apply("cleanup", "fuse", "flash-decoding", f"fp16:keep_io_types={keep}")
    accuracy = wb.compare(model, result, provider="cuda", seconds=0).accuracy
    assert accuracy.verdict == "pass", accuracy.reason
