import numpy as np
import onnxruntime as ort
import pytest

import workbench as wb
from tests.helpers import run

pytestmark = pytest.mark.gpu


def test_auto_takes_cuda_and_times_three_ways():
    layer = wb.load("sample:attention")
    report = wb.compare(layer, layer.apply("flash-decoding"), seconds=0.3)
    assert (report.provider, report.accuracy.verdict, report.latency.verdict) == ("cuda", "pass", "faster")
    assert report.latency.fused
    assert report.latency.after_ms < report.latency.stock_ms
    assert report.latency.after_cpu_nodes == 0


@pytest.mark.parametrize(("past", "new"), [(0, 77), (1000, 1), (300, 9)])
def test_a_session_runs_the_kernel_for_prefill_and_decode(tmp_path, past, new):
    decoder = wb.load("sample:decoder")
    path = decoder.apply("flash-decoding:splits=7").save(tmp_path / "tuned.onnx")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = wb.session(path, "cuda", {"use_tf32": 0}, session_options=options)
    ran = [node.op_type for part in session.get_provider_graph_assignment_info() for node in part.get_nodes()]
    assert sum(op.startswith("FlashDecode") for op in ran) == 2
    feed = wb.make_inputs(decoder, {"batch_size": 2, "past_sequence_length": past, "sequence_length": new})
    np.testing.assert_allclose(
        session.run(["logits"], feed)[0], run(decoder, **feed)[0], rtol=1e-4, atol=1e-4
    )
