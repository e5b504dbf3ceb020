from dataclasses import replace

import onnx
import pytest

import workbench as wb
from workbench.measure import recorded
from workbench.sample_models import SAMPLES

REWRITES = {"attention": [1, 0, 0], "decoder": [2, 14, 9], "detector": [0, 11, 0]}


@pytest.fixture(params=SAMPLES, scope="module")
def tuned(request):
    return wb.load(f"sample:{request.param}").apply(wb.Recipe.load("default"))


def test_the_default_passes_find_their_work(tuned):
    onnx.checker.check_model(tuned.original.to_proto(), full_check=True)
    onnx.checker.check_model(tuned.to_proto(), full_check=True)
    assert [len(step.rewritten) for step in tuned.steps] == REWRITES[tuned.name]


def test_a_gpu_run_of_the_defaults_is_recorded_and_says_so(tuned):
    run = recorded.find(tuned)
    assert (run.provider, run.recorded, run.accuracy.verdict) == ("cuda", True, "pass")
    assert f"Recorded {run.environment.date} on NVIDIA" in str(run)


def test_no_recording_stands_in_for_other_sizes_passes_or_models(tuned):
    assert recorded.find(tuned, {"batch_size": 3}) is None
    assert recorded.find(tuned.original) is None
    assert recorded.runs_of(wb.load(tuned.to_proto())) == []


def test_the_nearest_split_curve_names_its_own_sizes():
    curve = recorded.split_curve(wb.load("sample:attention"), {"total_sequence_length": 2000})
    assert {trial.dims["total_sequence_length"] for trial in curve.trials} == {1024}
    assert {recorded.split_count(trial.passes) for trial in curve.trials} >= {"auto", 1, 8, 64}


def test_the_best_trial_is_not_the_one_that_met_a_quick_moment():
    trial = recorded.runs_of(wb.load("sample:decoder"))[0]
    lucky, better = (
        replace(
            trial, latency=replace(trial.latency, before_ms=before, after_ms=after, speedup=before / after)
        )
        for before, after in ((1.0, 0.9), (2.0, 1.0))
    )
    assert wb.Sweep((lucky, better)).best is better
