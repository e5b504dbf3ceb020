"""TensorRT, MIGraphX and CANN have never run on hardware: a stand-in for the session plays them."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.cli import main
from workbench.jobs import parity as job
from workbench.jobs.runner import Runner
from workbench.reports.targets import parity_table
from workbench.runtime import host, providers
from workbench.runtime.worker import Worker
from workbench.targets.parity_cases import cases

# From each provider's page in ONNX Runtime's manual, and the code that reads its options.
DOCUMENTED = {
    "tensorrt": (
        ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"],
        {"trt_fp16_enable": {"True", "False"}, "trt_max_partition_iterations": {"1"}},
    ),
    "migraphx": (
        ["MIGraphXExecutionProvider", "CPUExecutionProvider"],
        {"migraphx_fp16_enable": {"True", "False"}, "migraphx_exhaustive_tune": {"True", "False"}},
    ),
    "cann": (
        ["CANNExecutionProvider", "CPUExecutionProvider"],
        {
            "precision_mode": {"force_fp32", "force_fp16", "allow_fp32_to_fp16", "must_keep_origin_dtype"},
            "op_select_impl_mode": {"high_precision", "high_performance"},
            "enable_cann_graph": {"0", "1"},
        },
    ),
}
REAL_SESSION = ort.InferenceSession


@pytest.fixture(scope="module")
def few_cases():
    return [case for case in cases() if case.operation in ("GELU, erf", "LayerNorm")]


@pytest.fixture
def machine(monkeypatch, few_cases):
    """Set `provider`; and `starts`, `leaves` (operators) or `spoils` (outputs) to make it misbehave."""
    state = SimpleNamespace(provider="", starts=True, leaves=(), spoils=lambda y: y, options=[])

    class Session:
        def __init__(self, model, options=None, providers=None, provider_options=None, **_):
            chain, allowed = DOCUMENTED[state.provider]
            assert providers == chain
            for key, value in (provider_options or [{}])[0].items():
                if value not in (allowed | {"device_id": {"0", "1"}}).get(key, ()):
                    raise RuntimeError(f"Invalid option {key}={value}")
            state.options.append(provider_options)
            self._chain, self._real = chain, REAL_SESSION(model, options, ["CPUExecutionProvider"])

        def __getattr__(self, name):
            return getattr(self._real, name)

        def run(self, *arguments):
            return list(map(state.spoils, self._real.run(*arguments)))

        def get_providers(self):
            return self._chain if state.starts else self._chain[1:]

        def get_provider_graph_assignment_info(self):
            return [
                SimpleNamespace(
                    ep_name=self._chain[node.op_type in state.leaves], get_nodes=lambda n=node: [n]
                )
                for part in self._real.get_provider_graph_assignment_info()
                for node in part.get_nodes()
            ]

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(
        ort, "get_available_providers", lambda: [DOCUMENTED[state.provider][0][0], "CPUExecutionProvider"]
    )
    monkeypatch.setattr(providers, "trouble", providers.trouble.__wrapped__)
    monkeypatch.setattr(host, "_sessions", {})
    monkeypatch.setattr(job, "cases", lambda: few_cases)
    monkeypatch.setattr(providers.os, "environ", dict(providers.os.environ))
    monkeypatch.setattr(Worker, "call", lambda _, function, *arguments: function(*arguments))
    return state


def test_everything_passes_on_the_cpu(capsys, tmp_path):
    assert main(["parity", "--provider", "CPUExecutionProvider", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert len({row["name"] for row in rows}) == len(rows) == 42
    assert {row["verdict"] for row in rows} == {"pass"}
    assert all(0 < row["error"] < row["tolerance"] for row in rows)


def test_a_missing_provider_never_passes(capsys):
    assert main(["parity", "--provider", "cann", "--json"]) == 1
    said = json.loads(capsys.readouterr().out)
    assert {(row["verdict"], row["status"]) for row in said["rows"]} == {("error", "missing")}
    assert "onnxruntime-cann" in said["notes"][0]


def test_any_provider_of_onnx_runtime_can_be_named():
    found = wb.parity("RknpuExecutionProvider")
    assert (found.provider, {row.status for row in found.rows}) == ("rknpu", {"missing"})
    assert "The Rknpu provider is missing" in repr(found)


@pytest.mark.parametrize("provider", DOCUMENTED)
def test_each_provider_is_chosen_and_given_documented_options(provider, machine):
    machine.provider = provider
    found = wb.parity("auto")
    assert (found.provider, found.passed) == (provider, True)
    assert any("never been tested on hardware" in note for note in found.notes)
    last = machine.options[-1][0]
    assert (
        last
        == {
            "tensorrt": {"trt_fp16_enable": "True"},
            "migraphx": {},
            "cann": {"precision_mode": "must_keep_origin_dtype", "op_select_impl_mode": "high_precision"},
        }[provider]
    )
    assert ("com.microsoft.Gelu" in {row.form for row in found.rows}) == (provider == "migraphx")


@pytest.mark.parametrize(
    ("provider", "given", "received"),
    [
        (
            "tensorrt",
            {"device_id": 1, "trt_fp16_enable": False, "trt_max_partition_iterations": 1},
            [
                {"device_id": "1", "trt_fp16_enable": "False", "trt_max_partition_iterations": "1"},
                {"device_id": "1"},
                {},
            ],
        ),
        ("migraphx", {"migraphx_exhaustive_tune": True}, [{"migraphx_exhaustive_tune": "True"}, {}]),
        ("cann", {"enable_cann_graph": True}, [{"enable_cann_graph": "1"}, {}]),
    ],
)
def test_the_user_s_options_are_spelled_as_the_provider_wants(provider, given, received, machine):
    machine.provider = provider
    wb.session("sample:attention", provider, given)
    assert machine.options[-1] == received


def test_an_option_that_the_provider_lacks_is_the_user_s_to_mend(machine):
    machine.provider = "cann"
    with pytest.raises(wb.WorkbenchError, match="does not take use_tf32=0"):
        wb.parity("cann", {"use_tf32": 0})


def test_a_provider_that_silently_does_not_start_is_missing(machine):
    machine.provider, machine.starts = "migraphx", False
    found = wb.parity("migraphx")
    assert {row.status for row in found.rows} == {"missing"}
    assert "nothing passes" in repr(found)


def test_a_right_answer_from_a_fallback_does_not_pass(machine):
    machine.provider, machine.leaves = "tensorrt", ("ReduceMean",)
    found = wb.parity("tensorrt")
    strays = [row for row in found.rows if row.verdict != "pass"]
    assert {(row.operation, row.form, row.status) for row in strays} == {
        ("LayerNorm", "unfused", "fell back")
    }
    assert all(row.error < row.tolerance for row in strays)
    marked = [cell for row in parity_table(found).rows for cell in row if getattr(cell, "tone", "") == "fail"]
    assert marked == ["FELL BACK"] * len(strays)
    assert "2 of 9 nodes fell back to CUDA: ReduceMean." in repr(found)
    assert "fell back" in [text.get_text() for text in found.plot().axes[0].texts]


@pytest.mark.parametrize(
    ("spoils", "failing"),
    [(lambda y: y.astype("f2"), {"float32"}), (lambda y: y * np.nan, {"float32", "float16"})],
)
def test_a_provider_that_rounds_too_much_fails(spoils, failing, machine):
    machine.provider, machine.spoils = "cann", spoils
    found = wb.parity("cann")
    assert all(row.verdict == ("fail" if row.dtype in failing else "pass") for row in found.rows)
    json.dumps(found.to_dict(), allow_nan=False)


def test_attention_that_ignored_its_padding_would_fail():
    for case in (case for case in cases() if case.form == "com.microsoft.Attention"):
        unmasked = replace(case, inputs=case.inputs | {"mask": np.ones_like(case.inputs["mask"])})
        got = wb.session(case.model, "cpu").run(["y"], unmasked.inputs)[0]
        assert np.abs(got - case.expected["y"]).max() > 0.1


def test_tensorrt_runs_without_tf32_and_what_it_leaves_to_cuda_is_counted(machine):
    machine.provider, machine.leaves = "tensorrt", ("Neg",)
    model = parse("g (float[2] x) => (float[2] y) { n = Neg(x)  y = Exp(n) }")
    with Runner("tensorrt", None, wb.Progress()) as runner:
        assert host._placement(runner.stage(model, wb.Progress()).stock) == (2, 1)
    assert providers.os.environ["NVIDIA_TF32_OVERRIDE"] == "0"


def test_auto_passes_over_a_provider_that_starts_but_cannot_run(machine):
    def no_code(output):
        raise RuntimeError("no kernel image is available for execution on the device")

    machine.provider, machine.spoils = "migraphx", no_code
    assert providers.resolve("auto") == "cpu"
    assert "cannot run a model (no kernel image" in providers.trouble("migraphx")


@pytest.mark.gpu
def test_cuda_runs_every_case_itself():
    found = wb.parity("cuda")
    assert {row.status for row in found.rows} == {"ran"}
    assert job.KERNEL in {row.form for row in found.rows}
    failed = {(row.form, row.dtype) for row in found.rows if row.verdict != "pass"}
    assert failed <= {("com.microsoft.QuickGelu", "float16")}  # ONNX Runtime's own fault: see the benchmarks
