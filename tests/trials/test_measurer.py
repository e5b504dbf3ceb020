"""What a measurer keeps warm, and what its store may and may not remember."""

import json
import multiprocessing.dummy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.trials.models import QUICK, WEIGHT, layer
from workbench.errors import Crash
from workbench.jobs.runner import Staged
from workbench.jobs.timing import TimingModes, measure_latencies
from workbench.jobs.trials import Measurer, TrialRequest, digests, local
from workbench.jobs.trials.store import Store
from workbench.measure import runs
from workbench.measure.inputs import InputSet
from workbench.reports.sentences import latency_sentence
from workbench.runtime import environment, host
from workbench.runtime.sessions import Target

pytestmark = pytest.mark.usefixtures("in_process")
REQUEST = TrialRequest(**QUICK)


def one(model=None, passes="cleanup", **arguments):
    (trial,) = wb.sweep(model or layer(), passes, **QUICK | arguments).trials
    return trial


def calls(monkeypatch, module, name):
    seen, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: (seen.append(arguments), real(*arguments))[1])
    return seen


def test_a_repeated_sweep_starts_nothing_and_says_that_it_is_stored(monkeypatch):
    first = one()
    with monkeypatch.context() as patch:
        patch.delattr(local, "Runner")
        again = one()
    assert (first.stored, again) == (False, replace(first, stored=True))
    assert f"Stored from a run of {first.environment.date}" in repr(again)

    afresh = one(fresh=True)
    assert not afresh.stored
    assert one().latency == afresh.latency != first.latency


def test_whatever_changes_a_result_is_in_its_name(tmp_path, monkeypatch):
    nudged = WEIGHT.copy()
    nudged[-1, -1] += 1
    x, file = np.ones((1, 64), np.float32), tmp_path / "inputs.npz"
    np.savez(file, x=x)
    variants = [
        {},
        {"model": layer(nudged)},
        {"model": layer(op="Abs")},
        {"passes": "fp16"},
        {"dims": {"rows": 2}},
        {"inputs": file},
        {"tolerance": 0.5},
        {"seconds": 0.002},
        {"provider_options": {"use_tf32": 0}},
    ]
    assert [one(**variant).stored for variant in variants * 2] == [False] * 9 + [True] * 9
    assert one(inputs={"x": x}).stored
    assert one(layer().save(tmp_path / "renamed.onnx", external_data=True)).model == "renamed"
    np.savez(file, x=x * 2)
    assert not one(inputs=file).stored
    monkeypatch.setattr(environment.ort, "__version__", "9.9")
    assert not one().stored
    monkeypatch.setattr(digests, "of_code", lambda: "edited")
    assert not one().stored


@pytest.mark.parametrize(
    ("module", "name", "failure"),
    [
        (host, "time_in_turns", Crash("The process died.")),
        (runs, "make_reference", Crash("The process died.")),
        (runs, "errors", wb.RunError("It fails to run: Failed to allocate memory for requested buffer.")),
    ],
)
def test_a_failure_of_the_machine_is_not_remembered(module, name, failure, monkeypatch):
    def fail(*_):
        raise failure

    trial = REQUEST.trial(layer(), ["cleanup"])
    with Measurer(REQUEST) as measurer:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, fail)
            assert str(failure) in repr(measurer.all([trial])[0])
        (again,) = measurer.all([trial])
    assert (again.stored, again.accuracy.verdict, bool(again.latency)) == (False, "pass", True)


def test_a_fault_of_the_model_is_remembered():
    assert [(t.accuracy.verdict, t.stored) for t in (one(passes="fp16", tolerance=0) for _ in range(2))] == [
        ("fail", False),
        ("fail", True),
    ]


def test_a_damaged_or_newer_file_is_measured_again(trial_store):
    one()
    (file,) = trial_store.glob("*/*.json")
    for text in (file.read_text()[:100], json.dumps(json.loads(file.read_text()) | {"version": 2}), "[]"):
        file.write_text(text)
        assert [one().stored, one().stored] == [False, True]


def test_a_store_that_cannot_be_written_costs_no_result(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_TRIALS", str(tmp_path / "file"))
    trial = one()
    assert (trial.accuracy.verdict, trial.notes[-1][:31]) == ("pass", "The result is not in the store.")


def test_readers_never_see_half_of_what_writers_write():
    result, store = one(), Store()
    device = local.LocalExecutor("cpu", ()).likely_device(wb.Progress())

    def write_and_read(number):
        store.add("trial", device, replace(result, notes=("x" * 5000 * number,)))
        return store.find("trial", device)

    with multiprocessing.dummy.Pool(4) as threads:
        assert all(threads.map(write_and_read, range(24)))


def test_compare_always_measures(trial_store):
    model = layer()
    assert not wb.compare(model, model.apply("cleanup"), **QUICK).stored
    assert not trial_store.exists()


def test_later_rounds_neither_verify_nor_load_again(monkeypatch):
    references, verified = calls(monkeypatch, local, "prepare"), calls(monkeypatch, local, "verify")
    model = layer()
    trials = [REQUEST.trial(model, [text]) for text in ("cleanup", "fp16")]
    with Measurer(REQUEST) as measurer:
        first, sessions = measurer.all(trials), dict(host._sessions)
        longer = measurer.all([replace(trial, seconds=0.002) for trial in trials])
        final = measurer.race(trials)
        assert host._sessions == sessions
    assert (len(references), len(verified)) == (1, 2)
    assert [c.accuracy for c in first] == [c.accuracy for c in longer] == [c.accuracy for c in final]
    assert final[0].latency.before_ms == final[1].latency.before_ms


def test_a_trial_that_was_only_timed_never_passes_for_verified():
    trial = REQUEST.trial(layer(), ["cleanup"], verify=False)
    with Measurer(REQUEST) as measurer:
        (timed,), (verified,) = measurer.all([trial]), measurer.all([replace(trial, verify=True)])
    assert (timed.accuracy.verdict, bool(timed.latency)) == ("error", True)
    assert (verified.accuracy.verdict, verified.stored) == ("pass", False)


@pytest.mark.parametrize(("stock", "kernel"), [(True, True), (False, True), (False, False)])
def test_the_kernels_time_is_never_given_as_the_stock_time(stock, kernel):
    def call(function, progress, runs, *arguments):
        return [host.Timing((1.0 if target.library else 4.0,) * 7, 1, 0) for target, _ in runs]

    plain, model = Target(Path("model.onnx")), layer()
    runner = SimpleNamespace(
        provider="cpu",
        stage=lambda model, progress: Staged(model, plain, replace(plain, library=Path("kernel.so"))),
        feed=lambda *arguments: None,
        worker=SimpleNamespace(call=call),
    )
    modes, inputs = TimingModes(stock=stock, kernel=kernel), InputSet({}, {}, 0)
    ((latency, _),) = measure_latencies(runner, model, [model], inputs, 1, modes, wb.Progress())
    assert (latency.fused, latency.after_ms) == (kernel, 1.0 if kernel else 4.0)
    assert latency.stock_ms == (None if kernel and not stock else 4.0)
    assert ("In stock ONNX Runtime" in latency_sentence(latency)) == stock


def test_old_candidates_and_old_models_make_room(monkeypatch):
    monkeypatch.setattr(local, "WARM_CANDIDATES", 1)
    monkeypatch.setattr(local, "WARM_ORIGINAL_BYTES", 0)
    starts, model = calls(monkeypatch, host, "start"), layer()
    with Measurer(REQUEST, remember=False) as measurer:
        results = measurer.all(
            [REQUEST.trial(model, [text]) for text in ("fp16", "quantize:bits=8", "cleanup", "fp16")]
        )
        assert (len({target.path for target in host._sessions}), len(starts)) == (2, 1)
        results += measurer.all([REQUEST.trial(layer(op="Abs"), ["cleanup"])])
    assert len(starts) == 2
    assert all(result.accuracy.verdict == "pass" and result.latency for result in results)


def test_a_bad_trial_costs_only_itself():
    model = layer()
    bad = [REQUEST.trial(model, ["fp16:skip=nothing"]), REQUEST.trial(model, dims={"columns": 2})]
    good, broken = REQUEST.trial(model, ["cleanup"]), REQUEST.trial(model, after=layer(op="Frobnicate"))
    with Measurer(REQUEST) as measurer:
        results = measurer.all([*bad, good], strict=False)
        assert [result.accuracy.verdict for result in results] == ["error", "error", "pass"]
        assert [bool(result.latency) for result in measurer.race([good, broken])] == [True, False]
        refused, (ran,) = measurer.races([[good, bad[0]], [good]])
        assert (type(refused), bool(ran.latency)) == (wb.WorkbenchError, True)
        for trial in bad:
            with pytest.raises(wb.WorkbenchError, match="Unknown"):
                measurer.all([trial])


def test_one_models_notes_stay_off_anothers_result():
    noisy = parse("g (float[5] x) => (float[5] y) { [draw] r = RandomNormalLike(x)  y = Add(x, r) }")
    with Measurer(REQUEST) as measurer:
        results = measurer.all([REQUEST.trial(model, ["cleanup"]) for model in (noisy, layer(), noisy)])
    assert [len(result.notes) for result in results] == [1, 0, 1]
