"""Real exporters' spellings, and real models."""

import numpy as np
import pytest

import workbench as wb
from tests.facts.soundness import assert_sound
from tests.flash_decoding.checks import assert_same, calls, rewritten
from tests.flash_decoding.tiny_exports import EXPORTS, feed
from tests.helpers import op_types, run
from workbench import ops

SIZES = [(2, 3, 6), (1, 1, 40), (3, 9, 0)]  # batch, new tokens, past tokens
QUICK = [e for e in EXPORTS if e.exporter == "torchscript" or e.architecture == "gemma2"]


@pytest.fixture(
    params=[e if e in QUICK else pytest.param(e, marks=pytest.mark.slow) for e in EXPORTS], ids=str
)
def export(request, tmp_path_factory):
    """The model, how many attentions it has, and inputs of several sizes."""
    model = wb.load(request.param.path(tmp_path_factory.getbasetemp()))
    inputs = {value.name: value.shape for value in model.ir.graph.inputs}
    return model, request.param.attentions, [feed(inputs, *sizes) for sizes in SIZES]


@pytest.mark.exports
def test_every_attention_is_rewritten(export):
    model, attentions, feeds = export
    tuned = rewritten(model, attentions)
    assert all(map(ops.has_kernel, calls(tuned)))
    assert not {"Softmax", "Attention"} & set(op_types(tuned))
    for given in feeds:
        assert_same(model, tuned, given, 1e-4)
    assert assert_sound(model, feeds[0]) == 1


@pytest.mark.gpu
@pytest.mark.exports
@pytest.mark.parametrize("splits", ["auto", 3])
def test_the_kernel_gives_what_the_export_gave(export, splits):
    model, attentions, feeds = export
    tuned = rewritten(model, attentions, f"splits={splits}")
    session = wb.session(tuned, provider="cuda", provider_options={"use_tf32": "0"})
    for given in feeds:
        for got, want in zip(session.run(None, given), run(model, **given), strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)


@pytest.mark.hub
def test_a_real_encoder():
    model = wb.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    given = feed({"input_ids": (), "attention_mask": ()}, batch=2, new=9, past=0)
    given["token_type_ids"] = np.zeros((2, 9), np.int64)
    assert_same(model, rewritten(model, 6, "splits=4"), given, 1e-4)
