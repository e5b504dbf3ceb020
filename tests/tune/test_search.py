"""The search, against simulated measurements whose truth is known."""

import json
import math
from dataclasses import replace

import pytest

import workbench as wb
from tests.tune.simulation import Machine, attention, block, by_name, search
from workbench.measure.recorded import split_count
from workbench.reports import tuning

SEEDS = range(3)


def by_count(best, auto=1.5):
    """As on a GPU: more splits share the work, and cost more to merge."""

    def time(passes, dims):
        if "flash-decoding" not in passes:
            return 0.5
        count = passes["flash-decoding"].splits
        return 0.02 * (auto if count == "auto" else 0.6 + 0.2 * (count / best + best / count))

    return time


def mixed(passes, dims):
    """Attention and the strided gather gain, the roll loses, and cleaning up does nothing."""
    gathers = passes.get("gather-rewrite")
    stride, roll = (bool(gathers) and name not in gathers.skip for name in ("stride", "roll"))
    return 1 - 0.3 * ("flash-decoding" in passes) - 0.1 * stride + 0.2 * roll


def quantised(passes):
    return [at for at in range(4) if "quantize" in passes and f"layer{at}" not in passes["quantize"].skip]


def by_precision(passes, dims):
    saved = 0.15 * (1 - passes["quantize"].bits / 10) * len(quantised(passes)) if "quantize" in passes else 0
    return (mixed(passes, dims) - saved) * (0.9 if "fp16" in passes else 1)


def loss(passes):
    """The third layer is twenty times as sensitive as the others."""
    step = {8: 1 / 16, 4: 1, 2: 4}[passes["quantize"].bits] if "quantize" in passes else 0
    errors = [step * (0.2 if at == 2 else 0.01) for at in quantised(passes)]
    return math.hypot(*errors, 1e-3 * ("fp16" in passes))


def names(result):
    return list(by_name(result.best.passes))


@pytest.mark.parametrize("best", [1, 6, 11, 44, 90, 128])
def test_the_count_is_within_3_percent_at_a_third_of_a_sweeps_trials(best):
    time = by_count(best)
    for seed in SEEDS:
        machine = Machine(time, seed=seed)
        result = search(attention(), machine)
        assert time(by_name(result.best.passes), {}) <= 1.03 * 0.02
        timed = sum(len(recipes) for recipes, _ in machine.raced)
        assert timed == sum(trial.timings for trial in result.trials)
        assert timed + len(machine.checks) <= 129 / 3


def test_a_count_that_only_ties_does_not_replace_auto():
    results = [search(attention(), Machine(by_count(16, auto=1), seed=seed)) for seed in SEEDS]
    assert {by_name(result.best.passes)["flash-decoding"].splits for result in results} == {"auto"}


def test_a_count_that_won_by_luck_gives_way_to_auto_among_the_finalists():
    def time(passes, dims):
        is_lucky = len(machine.raced) < 4 and split_count(list(map(str, passes.values()))) == 16
        return 0.5 if not passes else 0.09 if is_lucky else 0.1

    machine, seen = Machine(time), []
    result = search(attention(), machine, watcher=lambda so_far: seen.append(so_far.best.label))
    assert "flash-decoding:splits=16" in seen
    assert result.best.label == "flash-decoding:splits=auto"


@pytest.mark.parametrize("seed", SEEDS)
def test_each_family_of_gathers_is_decided_by_itself(seed):
    result = search(block(), Machine(mixed, seed=seed, noise=0.03))
    assert by_name(result.best.passes)["gather-rewrite"].skip == ("roll",)
    assert result.best.speedup == pytest.approx(1 / 0.6, rel=0.04)
    bought = {part.text.partition(":")[0]: part.speedup for part in result.contributions}
    truth = {"flash-decoding": 0.9 / 0.6, "gather-rewrite": 0.7 / 0.6, "cleanup": 1}
    assert bought == pytest.approx({name: truth[name] for name in names(result)}, rel=0.05)
    for trial in result.trials:  # whatever the machine's pace was when it was timed
        want = mixed(by_name(trial.passes), {}) / 0.6
        assert trial.latency_ms / result.best.latency_ms == pytest.approx(want, rel=0.1)


def test_slow_changes_get_one_short_race_and_no_check():
    machine = Machine(by_count(64))
    slow = next(t for t in search(attention(), machine).trials if "splits=4," in "".join(t.passes))
    assert (slow.timings, slow.outcome, slow.accuracy) == (1, "slower", None)
    assert slow.to_dict()["accuracy"]["verdict"] == "unchecked"


def test_only_what_changes_this_model_is_tried_and_each_model_once():
    machine = Machine(mixed)
    result = search(block(), machine)
    raced = {passes for recipes, _ in machine.raced for passes in recipes}
    assert {name for passes in raced for name in by_name(passes)} == {
        "flash-decoding",
        "gather-rewrite",
        "cleanup",
        "compile",
    }
    assert len({block().apply(*trial.passes).fingerprint for trial in result.trials}) == len(result.trials)


@pytest.mark.parametrize("cost", [1.0, 0.99, 1.2])
@pytest.mark.parametrize("noise", [0.01, 0.15])
def test_no_gain_and_a_gain_inside_the_noise_give_the_empty_recipe(cost, noise):
    for seed in SEEDS:
        result = search(attention(), Machine(lambda p, _: cost if p else 1, noise=noise, seed=seed))
        assert (result.best.passes, result.verified, result.model) == ((), True, attention())
        assert result.best.latency_ms
        assert result.front == (result.best,)
        assert "the recipe is empty" in repr(result)


def test_an_empty_recipe_says_whether_nothing_applied_or_the_noise_hid_a_gain():
    idle, unsure = "finds anything to rewrite", "could not be confirmed"
    said = repr(search(attention(), Machine(mixed), without="flash-decoding"))
    assert (idle in said, unsure in said) == (True, False)
    tied = search(attention(), Machine(lambda *_: 1))
    assert (idle in repr(tied), unsure in repr(tied)) == (False, False)
    blurred = replace(tied.trials[1], speedup=1.36, interval=(0.9, 2.1))
    assert unsure in repr(replace(tied, trials=(tied.best, blurred)))


def test_the_winner_is_reported_from_a_race_that_came_after_the_choice():
    machine = Machine(by_count(16))
    result = search(attention(), machine)
    finalists, fresh = (recipes for recipes, _ in machine.raced[-2:])
    assert result.best.passes in finalists[:3]
    assert len(finalists) > 1
    assert fresh == [result.best.passes]


def test_a_gain_that_does_not_hold_when_measured_afresh_is_dropped():
    def time(passes, dims):
        is_last = len(machine.raced) == races - 1
        return 0.5 if passes and not is_last else 1

    races, machine = math.inf, Machine(time)
    assert search(attention(), machine).best.passes
    races, machine = len(machine.raced), Machine(time)
    assert not search(attention(), machine).best.passes


def test_more_rounds_are_added_where_noise_hides_a_likely_gain():
    results = [
        search(attention(), Machine(lambda p, _: 0.9 if p else 1, noise=0.25, seed=seed)) for seed in range(8)
    ]
    rounds = [result.comparisons[0].latency.rounds for result in results if result.best.passes]
    assert len(rounds) >= 5
    assert max(rounds) > 60


def test_several_workers_find_the_same_recipe_sooner():
    one, four = (Machine(mixed, width=width) for width in (1, 4))
    assert search(block(), one).best.passes == search(block(), four).best.passes
    assert four.now < 0.9 * one.now


def test_a_race_that_is_refused_whole_costs_only_the_recipe_to_blame():
    class Fussy(Machine):
        def _race(self, trials):
            culprits = [trial for trial in trials if "splits=4," in "".join(trial.passes)]
            return wb.RunError("Its worker died.") if culprits else super()._race(trials)

    result = search(attention(), Fussy(by_count(16)))
    assert result.best.label == "flash-decoding:splits=16"
    assert [(t.label, t.failure) for t in result.trials if t.failure] == [
        ("flash-decoding:splits=4", "Its worker died.")
    ]


def test_nothing_lossy_is_even_tried_without_a_budget():
    result = search(block(), Machine(by_precision, loss))
    assert not any(trial.lossy for trial in result.trials)


@pytest.mark.parametrize(
    ("budget", "bits", "layers", "half"),
    [
        (5e-4, None, [], False),
        (0.002, 8, [0, 1, 3], True),
        (0.015, 8, None, True),
        (0.025, 4, [0, 1, 3], True),
        (0.3, 4, [0, 1, 2, 3], True),
        (0.9, 2, [0, 1, 2, 3], True),
    ],
)
def test_the_budget_decides_the_precision_and_the_layers(budget, bits, layers, half):
    result = search(block(), Machine(by_precision, loss), tolerance=budget)
    chosen = by_name(result.best.passes)
    assert result.best.error == pytest.approx(loss(chosen))
    assert result.best.error <= budget
    assert ("fp16" in chosen) == half
    if layers is None:  # two layers at 4 bits save more than four at 8
        assert (chosen["quantize"].bits, len(quantised(chosen))) == (4, 2)
    else:
        assert quantised(chosen) == layers
        assert not layers or chosen["quantize"].bits == bits
    if layers == [0, 1, 3]:
        assert result.sensitivities[0].layers == ("layer2",)
        assert "layer2" in result._repr_html_()


def test_the_providers_own_error_does_not_widen_the_budget():
    machine = Machine(by_precision, lambda passes: 0.01 * ("fp16" in passes), own_error=0.008)
    result = search(block(), machine, tolerance=0.01, without="quantize")
    assert "fp16" not in names(result)
    assert [trial.outcome for trial in result.trials if trial.lossy] == ["inaccurate"]


def test_the_front_holds_just_the_trials_that_nothing_beats():
    result = search(block(), Machine(by_precision, loss), tolerance=0.025)

    def place(trial):
        return trial.latency_ms, max(trial.error, 1e-4), trial.size_bytes

    def covers(one, other, slack):
        return all(a <= b * slack for a, b in zip(place(one), place(other), strict=True))

    checked = [trial for trial in result.trials if trial.error is not None]
    assert {trial.outcome for trial in result.front} >= {"best", "slower", "inaccurate"}
    assert any(not trial.lossy for trial in result.front)
    assert all(any(covers(one, trial, 1.1) for one in result.front) for trial in checked)
    assert not any(
        covers(one, other, 1) for one in result.front for other in result.front if one is not other
    )


def test_a_pass_that_spoils_the_result_is_left_out_and_the_rest_kept():
    result = search(block(), Machine(mixed, lambda passes: 0.5 * ("flash-decoding" in passes)))
    assert "flash-decoding" not in names(result)
    assert result.best.speedup == pytest.approx(1 / 0.9, rel=0.03)
    assert "inaccurate" in {trial.outcome for trial in result.trials}


def test_a_recipe_that_does_not_run_costs_only_itself():
    def time(passes, dims):
        return None if passes and passes["flash-decoding"].splits == 64 else by_count(16)(passes, dims)

    result = search(attention(), Machine(time))
    assert by_name(result.best.passes)["flash-decoding"].splits == 16
    assert "does not run: It was refused." in repr(result)


def test_an_original_that_does_not_run_is_beaten_by_a_recipe_that_does():
    result = search(attention(), Machine(lambda passes, dims: by_count(16)(passes, dims) if passes else None))
    assert by_name(result.best.passes)["flash-decoding"].splits == 16
    assert (result.best.speedup, result.verified) == (None, True)
    assert "which the original does not" in repr(result)


def test_an_original_that_is_computed_wrongly_is_no_rival():
    result = search(attention(), Machine(lambda p, _: 1.5 if p else 1, lambda passes: 0.0 if passes else 0.7))
    assert (result.verified, result.trials[1].label, result.trials[1].outcome) == (
        True,
        "the original",
        "inaccurate",
    )
    assert "× slower" in tuning.headline(result)
    assert "The original fails its own check" in repr(result)


def test_where_nothing_runs_nothing_is_verified():
    result = search(attention(), Machine(lambda passes, dims: None))
    assert not result.verified
    assert tuning.headline(result).startswith("Nothing could be verified.")


def test_several_shapes_share_one_recipe_that_loses_at_none():
    def time(passes, dims):
        count = passes["flash-decoding"].splits if passes else None
        table = {None: (1, 1), "auto": (0.95, 0.95), 16: (0.9, 0.6), 64: (1.2, 0.1)}
        return table.get(count, (1, 1))[dims["length"] > 100]

    result = search(attention(), Machine(time), shapes=[{"length": 64}, {"length": 4096}])
    assert by_name(result.best.passes)["flash-decoding"].splits == 16
    assert [run.latency.speedup for run in result.comparisons] == pytest.approx([1 / 0.9, 1 / 0.6], rel=0.02)
    assert result.best.speedup == pytest.approx((0.9 * 0.6) ** -0.5, rel=0.02)
    assert result.trials[1].outcome == "slower at one shape"


@pytest.mark.parametrize("seconds", [3, 8, 15])
@pytest.mark.parametrize("opening", [0.05, 0.4])
def test_work_that_would_not_fit_is_not_begun(seconds, opening):
    machine = Machine(by_precision, loss, opening=opening)
    result = search(block(), machine, tolerance=0.025, seconds=seconds)
    assert machine.now <= seconds
    assert result.verified
    assert by_precision(by_name(result.best.passes), {}) < 1
    assert seconds > 8 or any("cut short" in note for note in result.notes)


def test_given_passes_are_tried_as_written_and_no_others_of_their_kind():
    machine = Machine(by_count(16))
    result = search(attention(), machine, passes="flash-decoding:splits=2/12")
    assert {by_name(p)["flash-decoding"].splits for recipes, _ in machine.raced for p in recipes} == {2, 12}
    assert result.best.label == "flash-decoding:splits=12"


def test_the_watcher_sees_the_trials_grow_and_every_view_of_them_works():
    seen = []
    result = search(attention(), Machine(by_count(11)), watcher=seen.append)
    counts = [len(partial.trials) for partial in seen]
    assert counts == sorted(counts)
    assert len(set(counts)) > 2
    assert not any(partial.finished for partial in seen)
    for one in (*seen, result):
        json.dumps(one.to_dict(), allow_nan=False)
        assert tuning.headline(one) in repr(one)
    assert "Tried and lost" in result._repr_html_()
