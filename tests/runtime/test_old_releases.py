"""On an old ONNX Runtime, a fault of the runtime is named with the release that mends it.

Those marked `openvino` run on that real 1.24. The others only pretend to be on it.
"""

import numpy as np
import onnxruntime as ort
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.targets.registry import registry

ATTENTION = """g (float[1,1,3,4] q, float[1,1,5,4] k, float[1,1,5,4] v, bool[3,5] mask) => (float[1,1,3,4] y)
    { y = Attention(q, k, v, mask) }"""


def two_bits():
    weights = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float16)
    model = parse("g (float16[2,64] x) => (float16[2,64] y) { y = MatMul(x, w) }", w=weights)
    return model, model.apply("quantize:bits=2")


def odd_embedding():
    random = np.random.default_rng(0)
    return parse(
        """g (int64[4] ids) => (float[4,96] y)
        { y = com.microsoft.GatherBlockQuantized<bits=4, block_size=32>(table, ids, scales, points) }""",
        table=random.integers(0, 256, (8, 48), np.uint8),
        scales=np.ones((8, 3), np.float32),
        points=random.integers(0, 256, (8, 2), np.uint8),
    )


@pytest.mark.parametrize(("version", "effects"), [("1.26.0", 2), ("1.27.1", 1), ("1.28.0", 0)])
def test_check_knows_the_faults_of_the_installed_release(version, effects, monkeypatch):
    registry("cpu")  # which is kept, so it must not see the pretended release
    monkeypatch.setattr(ort, "__version__", version)
    found = [wb.check(model, "cpu", mend=False).unsupported for model in (two_bits()[1], odd_embedding())]
    said = [(one.effect, one.reason.rpartition(". ")[2]) for findings in found for one in findings]
    expected = [("refused", "Use 1.28 or later for that."), ("wrong result", "Use 1.27 or later for that.")]
    assert said == expected[:effects]


def test_a_fault_that_both_models_meet_excuses_no_difference(monkeypatch):
    monkeypatch.setattr(ort, "__version__", "1.24.4")
    before, after = (
        parse(text, opset=23) for text in (ATTENTION, ATTENTION.replace("k, v, mask)", "v, k, mask)"))
    )
    verdicts = (
        wb.compare(before, one, provider="cpu", seconds=0).accuracy.verdict
        for one in (after, after.apply("flash-decoding"))
    )
    assert list(verdicts) == ["fail", "error"]


@pytest.mark.openvino
def test_a_refusal_names_the_release():
    accuracy = wb.compare(*two_bits(), provider="cpu", seconds=0).accuracy
    assert accuracy.verdict == "fail"
    assert accuracy.reason.endswith("2-bit layers in float16. Use 1.28 or later for that.")


@pytest.mark.openvino
def test_a_wrong_reference_fails_no_sound_rewrite():
    model, mask = parse(ATTENTION, opset=23), np.tri(3, 5, -1, dtype=bool)
    run = wb.compare(model, model.apply("flash-decoding"), provider="cpu", inputs={"mask": mask}, seconds=0)
    assert run.accuracy.verdict == "error"
    assert "Use 1.28 or later" in run.accuracy.reason


@pytest.mark.openvino
def test_a_silent_fault_is_noted():
    assert "Use 1.27 or later" in repr(
        wb.compare(odd_embedding(), odd_embedding(), provider="cpu", seconds=0)
    )


@pytest.mark.openvino
def test_parity_passes_on_the_cpu():
    assert wb.parity("cpu").passed
