import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse

pytestmark = pytest.mark.gpu


def test_times_are_the_kernels_and_what_leaves_the_gpu_is_called_out():
    """The product takes the device far longer than its launch takes the host. CUDA has no Hardmax."""
    model = parse(
        """g (float[4096, 4096] x) => (float[1, 4096] y) {
            [product] p = MatMul(x, x)  [mean] m = ReduceMean(p, zero)
            [stray] h = Hardmax(m)  y = Add(h, m) }""",
        zero=[0],
    )
    profile = wb.profile(model, provider="cuda", seconds=0.2)
    print(profile)
    side = profile.before
    product = next(kernel for kernel in side.kernels if kernel.node == "product")
    assert "CUPTI;" in profile.method
    assert product.ms > 2 * product.host_ms
    assert next(iter(side.by_node)) == "product"
    assert [kernel.node for kernel in side.fallbacks] == ["stray"]
    assert sorted(kernel.op_type for kernel in side.copies) == ["MemcpyFromHost", "MemcpyToHost"]
    assert side.device_bytes >= 4096 * 4096 * 4
    assert any(span.on_device for span in side.spans)


def test_the_fused_kernel_is_profiled_and_stepped_through():
    model = wb.load("sample:decoder")
    tuned, dims = model.apply("default"), {"past_sequence_length": 8191}
    profile = wb.profile(model, tuned, provider="cuda", dims=dims, seconds=0.2)
    print(profile)
    assert profile.after.by_operator["FlashDecode"] > 0
    assert profile.after.total_ms < profile.before.total_ms
    diagnosis = wb.diagnose(model, tuned, provider="cuda", dims=dims)
    calls = [tensor for tensor in diagnosis.compared if tensor.op_type == "FlashDecode"]
    assert (diagnosis.verdict, [tensor.differs for tensor in calls]) == ("pass", [False, False])


def test_an_overflow_that_only_the_gpu_shows(tmp_path):
    model = parse("g (float16[8] x) => (float16[8] y) { [square] s = Mul(x, x)  y = Sqrt(s) }")
    found = wb.diagnose(model, provider="cuda", inputs={"x": np.full(8, 1000.0)}, cut_out=tmp_path / "cut")
    assert (found.verdict, found.first_nonfinite, found.cut_out.reproduces) == ("fail", "square", True)
