"""The arithmetic of the two verdicts."""

import numpy as np
import pytest

from workbench.measure.accuracy import Accuracy, Difference, conclude, difference, judge
from workbench.measure.latency import summarize
from workbench.runtime.host import Timing

NAN, INF = float("nan"), float("inf")


def passes(got, want, before=None, tolerance=1e-4):
    error = difference(np.asarray(got), np.asarray(want))
    return judge("y", error, error, before, tolerance).passed


def test_wrong_integers_are_counted_and_not_called_rounding():
    error = difference(np.array([1, 2, 3, 900]), np.array([1, 2, 3, 4]))
    found = conclude([judge("y", error, error, None, 1e-4)], Accuracy("pass", "", tolerance=1e-4))
    assert found.reason == "y differs in 25% of its elements."


def test_worked_values():
    error = difference(np.array([3.0, 4.5]), np.array([3.0, 4.0]))
    assert (error.max_abs, error.rel_l2) == (0.5, 0.1)


@pytest.mark.parametrize(
    ("got", "want", "expected"),
    [
        ([1.0, NAN], [1.0, 2.0], False),
        ([1.0, 2.0], [1.0, NAN], False),
        ([1.0, NAN, -INF], [1.0, NAN, -INF], True),
        ([1.0, INF], [1.0, -INF], False),
        ([[1.0]], [1.0], False),
        ([0.0, 0.1], [0.0, 0.0], False),
        ([2.0, -3e38], [1.0, -3e38], False),
        ([], [], True),
        (["a"], ["b"], False),
    ],
)
def test_special_values(got, want, expected):
    assert passes(got, want) is expected


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_one_wrong_element_among_millions_fails(dtype):
    want = np.full(5_000_000, 100, dtype)
    (got := want.copy())[-1] += 1
    assert not passes(got, want)


def test_the_originals_own_error_excuses_only_as_much_and_only_when_small():
    assert passes([1.005], [1.0], before=Difference(4e-3, 4e-3))
    assert not passes([1.009], [1.0], before=Difference(4e-3, 4e-3))
    assert not passes([1.5], [1.0], before=Difference(0.9, 0.9))


def verdicts(ratio, noise):
    random = np.random.default_rng(0)
    for _ in range(100):
        drift = random.uniform(1, 1.05, 30)
        before, after = (
            Timing(tuple(scale * drift * random.lognormal(0, noise, 30)), 1, 0) for scale in (1, ratio)
        )
        latency = summarize(before, after, None, "")
        assert (
            latency.interval[0]
            <= latency.speedup
            == latency.before_ms / latency.after_ms
            <= latency.interval[1]
        )
        yield latency.verdict


@pytest.mark.parametrize(("ratio", "verdict"), [(1.0, "same"), (1.1, "slower"), (0.9, "faster")])
def test_latency_verdicts_under_noise(ratio, verdict):
    assert list(verdicts(ratio, noise=0.03)).count(verdict) >= 95


@pytest.mark.parametrize("fill", [-1e4, -65504.0, -1e9, -3.4e38])
def test_a_masks_fill_hides_no_error_in_the_rest(fill):
    assert passes([1.0, fill * (1 + 1e-6)], [1.0, fill])
    assert not passes([1.01, fill], [1.0, fill])
    assert not passes([1.0, 0.0], [1.0, fill])


def test_a_fill_may_saturate_in_fp16_but_large_values_must_agree():
    assert passes([1.0, -65504.0, -INF], [1.0, -1e9, -3.4e38])
    assert not passes([1e31, -1e31], [1e33, -1e33])
    assert not passes([5.0, -4e5], [5.0, -2e5])
    assert not passes([2e200], [1e200])
    assert passes([1e200], [1e200])


def test_an_output_may_change_its_width_but_not_its_kind():
    assert passes(np.float16([1]), np.float32([1]))
    assert passes(np.int32([1]), np.int64([1]))
    assert not passes([1.0], [1])
    assert not passes(["1.0"], [1.0])


def test_a_pass_that_rests_on_the_originals_own_error_says_so():
    error, draft = (
        Difference(5e-3, 5e-3),
        Accuracy("error", "", tolerance=1e-4, tolerance_basis="fp32 rounding"),
    )
    accuracy = conclude([judge("y", error, error, Difference(4e-3, 4e-3), 1e-4)], draft)
    assert "within 0.008 (twice the original's own error" in accuracy.reason
