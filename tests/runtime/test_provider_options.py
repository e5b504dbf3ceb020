import json

import numpy as np
import onnx
import pytest

import workbench as wb
from workbench.graph.provider_options import METADATA_KEY, recorded
from workbench.runtime import providers, sessions

BOTH = {"prefer_nhwc": "1", "fuse_conv_bias": "1"}


def convolutions(count, axes=2, metadata=None):
    body = "".join(f"[c{at}] x{at + 1} = Conv(x{at}, w, b)\n" for at in range(count))
    shape = f"float[n, 8{', 16' * axes}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> g ({shape} x0) => ({shape} x{count}) {{ {body} }}'
    )
    random = np.random.default_rng(0)
    for name, size in (("w", (8, 8, *[1] * axes)), ("b", (8,))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(size, np.float32), name))
    if metadata is not None:
        onnx.helper.set_model_props(model, {METADATA_KEY: metadata})
    return wb.load(model)


@pytest.mark.parametrize(
    ("count", "axes", "text", "wanted"),
    [
        (3, 2, "provider-options", BOTH),
        (1, 2, "provider-options", {}),
        (3, 1, "provider-options", {}),
        (3, 2, "provider-options:prefer_nhwc=false", {"fuse_conv_bias": "1"}),
        (1, 1, "provider-options:fuse_conv_bias=true", {"fuse_conv_bias": "1"}),
        (3, 2, "provider-options:skip=c1", {}),
    ],
)
def test_a_saved_model_and_its_recipe_carry_the_options(count, axes, text, wanted, tmp_path):
    model = convolutions(count, axes)
    tuned = model.apply(text)
    path = tuned.save(tmp_path / "tuned.onnx")
    assert recorded(wb.load(path).ir, "cuda") == wanted
    assert recorded(model.apply(wb.Recipe.load(path)).ir, "cuda") == wanted
    assert recorded(model.ir, "cuda") == recorded(tuned.ir, "cpu") == {}
    assert bool(tuned.steps[0].rewritten) == bool(wanted) == (tuned.fingerprint != model.fingerprint)


def test_options_can_be_taken_back():
    off = wb.ProviderOptions(prefer_nhwc=False, fuse_conv_bias=False)
    assert METADATA_KEY not in convolutions(3).apply("provider-options", off).ir.metadata_props


@pytest.mark.parametrize(
    "content",
    [
        {"version": 1, "cuda": {"user_compute_stream": "1234", "prefer_nhwc": "/etc"}},
        {"version": 1, "tensorrt": {"trt_extra_plugin_lib_paths": "plugin.so"}},
        {"version": 1, "cuda": ["prefer_nhwc"]},
        {"version": 2, "cuda": BOTH},
        ["cuda"],
        "{",
    ],
)
def test_a_file_can_set_nothing_else(content):
    model = convolutions(1, metadata=content if isinstance(content, str) else json.dumps(content))
    assert recorded(model.ir, "cuda") == recorded(model.ir, "tensorrt") == {}


def test_a_session_gets_them_unless_the_caller_says_otherwise(monkeypatch):
    monkeypatch.setattr(providers, "resolve", lambda name: "cuda")
    monkeypatch.setattr(sessions.Target, "open", lambda target, options: dict(target.provider_options))
    tuned = convolutions(3).apply("provider-options")
    assert wb.session(tuned) == BOTH
    assert wb.session(tuned, provider_options={"prefer_nhwc": False}) == BOTH | {"prefer_nhwc": "0"}


@pytest.mark.gpu
def test_cuda_takes_them():
    model = convolutions(3)
    tuned = model.apply("provider-options")
    assert wb.session(tuned, "cuda").get_provider_options()["CUDAExecutionProvider"]["prefer_nhwc"] == "1"
    assert wb.compare(model, tuned, provider="cuda", seconds=0).accuracy.verdict == "pass"
