"""A real provider that is neither the CPU's nor CUDA, on the oldest ONNX Runtime that we support."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.jobs.doctor import doctor

pytestmark = pytest.mark.openvino
# OpenVINO has no Det.
MIXED = "g (float[4,2,2] x) => (float[4] y) { [left] d = Det(x)  a = Mul(d, d)  b = Add(a, d)  y = Tanh(b) }"


def test_doctor_finds_it():
    assert {finding.name for finding in doctor(wb.Progress()) if finding.works} == {"cpu", "openvino"}


@pytest.mark.parametrize("sample", ["detector", "decoder"])
def test_compare_passes_a_sound_rewrite(sample):
    model, dims = wb.load(f"sample:{sample}"), {"past_sequence_length": 31} if sample == "decoder" else {}
    found = wb.compare(model, model.apply("default"), provider="openvino", dims=dims, seconds=0.1)
    assert (found.provider, found.accuracy.verdict) == ("openvino", "pass"), found
    assert found.latency.after_ms > 0


def test_compare_fails_a_wrong_one_and_counts_what_fell_back():
    found = wb.compare(
        parse(MIXED), parse(MIXED.replace("Tanh", "Sigmoid")), provider="openvino", seconds=0.1
    )
    assert (found.accuracy.verdict, found.latency.after_cpu_nodes) == ("fail", 1)


def test_profile_names_what_fell_back():
    found = wb.profile(parse(MIXED), provider="openvino", seconds=0.1)
    assert [kernel.op_type for kernel in found.before.fallbacks] == ["Det"]


def test_parity_in_float32():
    rows = [row for row in wb.parity("openvino").rows if row.dtype == "float32" and row.form == "unfused"]
    assert {(row.status, row.verdict) for row in rows} == {("ran", "pass")}


def test_check_takes_the_cpu_as_a_target():
    assert wb.check(parse(MIXED), "cpu").passed


def test_options():
    session = wb.session(parse(MIXED), "openvino", {"disable_dynamic_shapes": True, "num_of_threads": 1})
    (y,) = session.run(None, {"x": np.eye(2, dtype="f")[None].repeat(4, 0)})
    np.testing.assert_allclose(y, np.tanh(2), rtol=1e-5)
    with pytest.raises(wb.WorkbenchError, match="does not take precision=FP7"):
        wb.session(parse(MIXED), "openvino", {"precision": "FP7"})
