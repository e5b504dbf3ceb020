"""Plugin providers, through one of our own: OpenVINO's and TensorRT RTX's list no device on our machines."""

import subprocess
import sys
from pathlib import Path

import onnxruntime as ort
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.jobs.doctor import doctor
from workbench.runtime import plugins, providers

pytestmark = pytest.mark.compiles
MODEL = "g (float[4] x) => (float[4] y) { n = Neg(x)  y = Exp(n) }"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "toy.so"
    source = Path(__file__).with_name("plugin.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-std=gnu11", source, "-o", path], check=True)
    return path


@pytest.fixture(autouse=True)
def _nothing_is_loaded(monkeypatch):
    registered, register = [], ort.register_execution_provider_library
    monkeypatch.setattr(
        ort, "register_execution_provider_library", lambda *a: (register(*a), registered.append(a[0]))
    )
    monkeypatch.setattr(providers, "FULL_NAMES", dict(providers.FULL_NAMES))
    monkeypatch.setattr(providers, "trouble", providers.trouble.__wrapped__)
    yield
    for forget in (plugins.load.cache_clear, plugins.DEVICES.clear, plugins.FAILURES.clear):
        forget()
    sys.modules.pop("onnxruntime_ep_toy", None)
    for name in registered:
        ort.unregister_execution_provider_library(name)


@pytest.fixture
def package(library, tmp_path, monkeypatch):
    functions = {"get_library_path": str(library), "get_ep_name": "ToyExecutionProvider"}
    (tmp_path / "onnxruntime_ep_toy.py").write_text(
        "".join(f"{n} = lambda: {v!r}\n" for n, v in functions.items())
    )
    monkeypatch.syspath_prepend(tmp_path)
    plugins.load.cache_clear()


@pytest.mark.usefixtures("package")
def test_an_installed_plugin_is_measured_in_the_worker():
    found = wb.compare(parse(MODEL), parse(MODEL), provider="ToyExecutionProvider", seconds=0.01)
    assert (found.provider, found.accuracy.verdict, found.latency.after_cpu_nodes) == ("toy", "pass", 1)
    assert "Toy provider" in repr(found)


def test_a_library_file_gets_the_users_options(library, monkeypatch):
    monkeypatch.setenv(plugins.VARIABLE, str(library))
    plugins.load.cache_clear()
    feed, settings = {"x": [1.0, 0, 0, 0]}, ort.SessionOptions()
    for _ in range(2):
        (y,) = wb.session(parse(MODEL), "toy", {"doubled": True}, session_options=settings).run(None, feed)
        assert y[0] == pytest.approx(0.135335, 1e-5)
    with pytest.raises(wb.WorkbenchError, match="does not take device_id=1: the plugin lists 1 device"):
        wb.session(parse(MODEL), "toy", {"device_id": 1})


@pytest.mark.usefixtures("package")
def test_a_plugin_with_no_device_says_so(monkeypatch):
    monkeypatch.setenv("TOY_HAS_NO_DEVICE", "1")
    with pytest.raises(wb.WorkbenchError, match=r"Toy provider is not available.*lists no device"):
        wb.session(parse(MODEL), "toy")


@pytest.mark.usefixtures("package")
def test_doctor_tries_each_plugin(monkeypatch):
    monkeypatch.setenv(plugins.VARIABLE, "absent.so")
    works = {finding.name: finding.works for finding in doctor(wb.Progress())}
    assert (works["toy"], works["absent.so"]) == (True, False)
