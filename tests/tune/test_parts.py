import threading

import numpy as np
import pytest

import workbench as wb
from workbench.jobs.tune import sensitivity
from workbench.jobs.tune.budget import Budget, OutOfTime
from workbench.jobs.tune.space import Space, moved
from workbench.measure.stats import paired


@pytest.mark.parametrize("rounds", [7, 20, 60])
def test_the_interval_holds_the_truth_under_drift_and_stalls(rounds):
    random, held = np.random.default_rng(0), 0
    for _ in range(200):
        pace = random.choice([1, 1.4], rounds)
        before, after = (ms * pace * (1 + random.pareto(3, rounds) / 10) for ms in (1.25, 1))
        gain = paired(before, after)
        held += gain.low <= 1.25 <= gain.high
    assert held >= 0.93 * 200
    assert gain.high / gain.low < 1 + 3 / rounds


def test_one_sensitive_layer_is_found_among_200_with_16_probes():
    layers, probes = {f"layer{at}": 100 for at in range(200)}, []

    def error_of(group):
        probes.append(group)
        return float(np.hypot(0.001 * len(group) ** 0.5, 0.3 * ("layer137" in group)))

    found = sensitivity.probe(layers, error_of)
    assert len(probes) == 16
    assert sorted(name for group in found for name in group.layers) == sorted(layers)
    assert next(sensitivity.skip_lists(found, error_of(list(layers)), 0.02)) == ["layer137"]


def test_a_small_layer_is_spared_before_a_large_one_that_errs_as_much():
    found = sensitivity.probe({"large": 1000, "small": 10}, lambda group: 0.1)
    assert list(sensitivity.skip_lists(found, 0.1 * 2**0.5, 0.11)) == [["small"]]


def test_no_move_changes_the_inputs_or_outputs_unless_asked():
    model, space = wb.load("sample:decoder"), Space((), (), lossy=True)
    space.find_families(model)
    points = [moved(space.start, move) for move in space.exact_moves(space.start)] + space.lossy_points({})
    texts = {text for point in points for _, text in space.steps(point)}
    assert len({text for text in texts if text.startswith("gather-rewrite")}) == 4  # three families
    assert not [t for t in texts if t.startswith(("static-cache", "fix-dims")) or "keep_io_types=false" in t]
    asked = Space("static-cache:max_length=64", (), lossy=False)
    assert "static-cache:max_length=64" in dict(asked.steps(asked.start)).values()


def wait_for_cancel(progress):
    for _ in range(6000):
        progress.raise_if_cancelled()
        threading.Event().wait(0.01)


def test_work_that_runs_over_is_stopped_and_the_users_cancel_stays_a_cancel():
    user = wb.Progress()
    with pytest.raises(OutOfTime), Budget(0.05).enforced(user, "") as inner:
        wait_for_cancel(inner)
    user.raise_if_cancelled()
    threading.Timer(0.05, user.cancel).start()
    with pytest.raises(wb.Cancelled), Budget(600).enforced(user, "") as inner:
        wait_for_cancel(inner)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"time_budget": 0}, "more than 0 seconds"),
        ({"time_budget": float("nan")}, "more than 0 seconds"),
        ({"tolerance": -1}, "0 or more"),
        ({"passes": "fp16"}, "needs an accuracy budget"),
        ({"passes": "zero-point:lossy=true"}, "needs an accuracy budget"),
        ({"passes": "fuse", "without": ["fuse"]}, "both among"),
        ({"without": "fuze"}, "Did you mean 'fuse'"),
        ({"shapes": {"batch_size": 2}}, "a list of such"),
        ({"shapes": [{"batch_size": 1}, {"batch": 2}]}, "batch_size"),
        ({"output": "."}, "folder"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, words, monkeypatch):
    monkeypatch.setattr("workbench.runtime.worker.Worker._start", None)
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.tune("sample:attention", **arguments)
