"""Where the kernel cannot be had, a session warns and runs the portable body; and `doctor` says why."""

import subprocess
import sys

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest

import workbench as wb
from tests.helpers import parse, run
from tests.kernels.calls import attention
from workbench import kernels
from workbench.errors import RunError
from workbench.jobs import doctor
from workbench.kernels import build, toolchain
from workbench.progress import Progress
from workbench.runtime import providers

ATTENTION = """g (float[1,2,3,16] q, float[1,2,16,5] k, float[1,2,5,16] v) => (float[1,2,3,16] y) {
    s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    return build.cache_folder()


@pytest.fixture(params=["the CPU in its place", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request, monkeypatch):
    if request.param != "real":
        monkeypatch.setattr(providers, "trouble", lambda _: None)
        monkeypatch.setattr(providers, "chain", lambda _: ["CPUExecutionProvider"])
        monkeypatch.setitem(providers.FULL_NAMES, "cuda", "CPUExecutionProvider")
        monkeypatch.setattr(toolchain, "card_architecture", lambda _: 80)


def no_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")


def an_old_card(monkeypatch):
    monkeypatch.setattr(toolchain, "card_architecture", lambda _: 70)


def a_damaged_cache(monkeypatch):
    monkeypatch.setattr(toolchain, "compile_cuda", lambda *_: b"")
    monkeypatch.setattr(build, "link", lambda _, cubins, output: output.write_bytes(b""))


@pytest.mark.parametrize(
    ("failure", "why"),
    [(no_compiler, "needs a C compiler"), (an_old_card, "not sm_70"), (a_damaged_cache, "does not load")],
)
def test_the_portable_body_runs_with_a_warning(cuda, monkeypatch, failure, why):
    model, random = parse(ATTENTION), np.random.default_rng(0)
    feed = {
        value.name: random.standard_normal(value.shape.numpy(), np.float32) for value in model.ir.graph.inputs
    }
    failure(monkeypatch)
    with pytest.warns(UserWarning, match=f"{why}.*The portable body runs"):
        session = wb.session(model.apply("flash-decoding:splits=2"), "cuda", {"use_tf32": 0})
    np.testing.assert_allclose(session.run(None, feed), run(model, **feed), rtol=0, atol=1e-5)


def test_doctor_does_not_trust_a_provider_that_only_starts(monkeypatch):
    def fail(*_):
        raise RuntimeError("libcudnn.so.9: cannot open shared object file")

    monkeypatch.setattr(ort.InferenceSession, "run", fail)
    with pytest.raises(RunError, match=r"It starts, but .*libcudnn.*doctor --fix"):
        doctor._try_provider(Progress(), "cpu")


FIRST_USE = """
import ctypes, onnx_ir, workbench.kernels
from workbench.ops.spec import Variant
path = workbench.kernels.library([80], variants=[Variant("FlashDecode", onnx_ir.DataType.FLOAT16, (16, 16))])
assert ctypes.CDLL(path).RegisterCustomOps
"""


@pytest.mark.slow
def test_processes_that_race_through_a_first_use(cache):
    racers = [subprocess.Popen([sys.executable, "-c", FIRST_USE]) for _ in range(4)]
    assert [racer.wait() for racer in racers] == [0] * 4
    built = kernels.library([80], variants=[attention(ir.DataType.FLOAT16, 16, 16)])
    assert sorted(path.suffix for path in cache.iterdir()) == [".cubin", ".cubin", ".so"]
    assert all(cubin.read_bytes() in built.read_bytes() for cubin in cache.glob("*.cubin"))
