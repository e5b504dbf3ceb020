"""Searches that are judged on a task, or limited in size."""

from dataclasses import replace

import pytest

import workbench as wb
from tests.quantize.test_calibration import branches, correlated
from tests.quantize.test_methods import bits_of
from tests.tune.simulation import WHERE, Machine, Task, block, by_name, search
from tests.tune.test_search import by_precision, loss, mixed, quantised
from workbench.jobs.tune.goal import Goal
from workbench.measure.scores import NO_LIMIT


def on_the_cpu(*arguments):
    machine = Machine(*arguments)
    machine.where = replace(WHERE, provider="cpu")
    return machine


def test_the_task_decides_and_not_the_tensors():
    """int8 is fastest, and far off by its tensors."""
    machine = on_the_cpu(
        lambda passes, dims: (
            mixed(passes, dims) * (0.4 if "int8" in passes else 0.8 if "quantize" in passes else 1)
        ),
        lambda passes: 0.3 * ("int8" in passes),
    )
    task = Task(lambda passes: 0.005, max_drop=0.01)
    result = search(block(), machine, goal=Goal(judge=task))
    assert by_name(result.best.passes)["int8"].mode == "dynamic"
    assert (result.best.error, result.evaluation.verdict) == (pytest.approx(0.005), "pass")
    assert all({"int8", "quantize"} & by_name(passes).keys() for passes in task.scored)
    assert "could drop by 1.00%" in repr(result)
    assert result.to_dict()["max_drop"] == 0.01


def test_the_layers_that_hurt_the_task_stay_in_floats():
    task = Task(lambda passes: loss(passes) ** 2, max_drop=0.025**2)
    chosen = by_name(search(block(), Machine(by_precision, loss), goal=Goal(judge=task)).best.passes)
    assert (chosen["quantize"].bits, quantised(chosen)) == (4, [0, 1, 3])


def test_no_trial_goes_to_what_cannot_matter_on_the_cpu():
    machine = on_the_cpu(by_precision, loss)
    search(block(), machine, tolerance=0.5)
    tried = [by_name(passes) for recipes, _ in machine.raced for passes in recipes]
    assert {passes["flash-decoding"].splits for passes in tried if "flash-decoding" in passes} == {"auto"}
    assert not any("fp16" in passes for passes in tried)
    assert {passes["int8"].mode for passes in tried if "int8" in passes} == {"dynamic"}


def test_a_size_alone_asks_for_the_most_accurate_and_with_a_budget_for_the_fastest():
    def best(max_drop):
        goal = Goal(judge=Task(loss, max_drop), max_bytes=15_000)
        result = search(block(), Machine(by_precision, loss), goal=goal, without="fp16")
        assert result.verified
        assert result.model.to_proto().ByteSize() <= result.best.file_bytes <= 15_000
        assert [trial.outcome for trial in result.trials if not trial.passes] == ["too large"]
        return by_name(result.best.passes)["quantize"].bits

    assert (best(NO_LIMIT), best(0.3)) == (8, 4)


def test_a_size_that_nothing_meets_verifies_nothing():
    result = search(block(), Machine(by_precision, loss), goal=Goal(max_bytes=100))
    assert not result.verified
    assert "within 0.0001 MB" in repr(result)
    assert "The smallest model" in repr(result)


@pytest.mark.slow
def test_a_real_search_calibrates_and_spends_the_room_on_the_sensitive_layer(tmp_path):
    data, saved = {"x": correlated(24)}, tmp_path / "out.onnx"
    result = wb.tune(branches(), saved, data=data, max_size=0.0132, time_budget=600, provider="cpu")
    assert saved.stat().st_size <= 13_200
    assert (by_name(result.best.passes)["quantize"].method, bits_of(result.model)) == ("gptq", [4, 8, 4])
    assert result.evaluation.examples == 12
    replayed = branches().apply(wb.Recipe.load(saved)).save(tmp_path / "again.onnx")
    assert replayed.read_bytes() == saved.read_bytes()
