from types import SimpleNamespace

import pytest

from workbench.lessons import pace, page, predict, questions


@pytest.fixture
def shown(monkeypatch):
    """The HTML of the ordinary outputs, which is what a saved notebook keeps."""
    outputs = []

    def display(output, **_):
        outputs.append(getattr(output, "data", ""))

    for module, name in ((page, "display"), (page, "update_display"), (questions, "display")):
        monkeypatch.setattr(module, name, display)
    monkeypatch.setattr(questions, "_asked", {})
    return outputs


def ask():
    return predict("Is 1 < 2?", ["yes", "no"])


def test_a_prediction_is_saved_and_outlives_its_cell(shown):
    ask()._buttons.value = "yes"
    assert "<b>yes</b> (your prediction)" in shown[-1]
    assert "1 &lt; 2" in shown[-1]
    ask().reveal("yes")
    assert "Well predicted" in shown[-1]


def test_a_prediction_cannot_change_after_the_outcome(shown):
    question = ask()
    question._buttons.value = "no"
    question.reveal("yes")
    assert question._buttons.disabled
    question._buttons.value = "yes"
    ask().reveal("yes")
    assert "You chose “no”" in shown[-1]


def test_a_choice_after_the_outcome_is_no_prediction(shown):
    question = ask()
    question.reveal("yes")
    question._buttons.value = "yes"
    assert "chosen after the outcome" in shown[-1]
    question.reveal("yes")
    assert "You made no prediction" in shown[-1]


@pytest.mark.parametrize(
    ("verdict", "interval", "expected"),
    [("same", (0.95, 1.1), "about as fast"), ("same", (0.9, 6), None), ("slower", (0.3, 0.9), "slower")],
)
def test_a_noisy_timing_is_not_called_about_as_fast(verdict, interval, expected):
    assert pace(SimpleNamespace(verdict=verdict, interval=interval)) == expected
