"""Predictions: the reader chooses before a measurement, and the outcome is set beside the choice."""

import math
from collections.abc import Sequence

import ipywidgets
from IPython.display import HTML, display

from workbench.errors import unknown
from workbench.lessons.page import NEUTRAL, RIGHT, WRONG, SavedView, callout
from workbench.measure.latency import Latency
from workbench.reports.markup import Markup, join, tag

Choice = str | float
PACES = FASTER, SAME, SLOWER = "faster", "about as fast", "slower"
_ABOUT = 1.25  # speeds within this factor are about the same


class Question:
    """The prediction is the choice that stands when the outcome is first shown. It cannot change later."""

    def __init__(self, text: str, choices: Sequence[Choice], unit: str) -> None:
        self._text, self._unit = text, unit
        self._labels = {choice: self._label(choice) for choice in choices}
        self._prediction: Choice | None = None
        self._revealed = False
        self._views: list[SavedView] = []
        self._buttons = ipywidgets.RadioButtons(
            options=[(label, choice) for choice, label in self._labels.items()],
            value=None,
            layout={"width": "auto"},
        )
        self._buttons.observe(self._chosen, "value")

    def ask(self) -> None:
        prose = "font-size:var(--jp-content-font-size1);line-height:1.6"
        asked = ipywidgets.HTML(tag("div", tag("b", "Predict. "), self._text, style=prose))
        layout = {"border_left": f"4px solid {NEUTRAL}", "padding": "4px 12px", "max_width": "820px"}
        self._views.append(SavedView(ipywidgets.VBox([asked, self._buttons], layout=layout), self._saved()))

    def reveal(self, outcome: Choice | None) -> None:
        """`outcome` is one of the choices or, where those are numbers, any number: the nearest ratio wins.

        None stands for a measurement that was too noisy to decide.
        """
        answer = None if outcome is None else self._nearest(outcome)
        self._revealed = True
        self._buttons.disabled = self._buttons.disabled or self._prediction is not None
        if self._prediction is None:
            colour, remark = NEUTRAL, "You made no prediction."
        elif self._prediction == answer:
            colour, remark = RIGHT, f"You chose “{self._labels[self._prediction]}”. Well predicted."
        elif answer is None:
            colour, remark = NEUTRAL, f"You chose “{self._labels[self._prediction]}”."
        else:
            colour, remark = WRONG, f"You chose “{self._labels[self._prediction]}”. Read on for the reason."
        found = (
            "The timings were too noisy to tell. Run this cell again when the machine is quiet."
            if outcome is None
            else join("The outcome: ", tag("b", self._label(outcome)), ".")
        )
        display(HTML(callout(colour, found, " ", remark)))

    def _nearest(self, outcome: Choice) -> Choice:
        if not isinstance(outcome, str):
            return min(self._labels, key=lambda choice: abs(math.log(max(outcome, 1e-30) / float(choice))))
        if outcome not in self._labels:
            raise unknown("choice", outcome, self._labels.values())
        return outcome

    def _chosen(self, _: object) -> None:
        if not self._revealed:
            self._prediction = self._buttons.value
        elif self._prediction is not None:
            self._buttons.value = self._prediction
        for view in self._views:
            view.update(self._saved())

    def _saved(self) -> Markup:
        chosen = self._buttons.value
        note = "chosen after the outcome was shown" if self._prediction is None else "your prediction"
        choices = (
            tag("div", "● ", tag("b", label), f" ({note})") if choice == chosen else tag("div", "○ ", label)
            for choice, label in self._labels.items()
        )
        return callout(NEUTRAL, tag("b", "Predict. "), self._text, *choices)

    def _label(self, choice: Choice) -> str:
        return choice if isinstance(choice, str) else f"{float(f'{choice:.2g}'):,g}{self._unit}"


_asked: dict[tuple[str, tuple[Choice, ...], str], Question] = {}


def predict(text: str, choices: Sequence[str] | Sequence[float], unit: str = "") -> Question:
    """Ask a question. When its cell runs again, the question keeps its prediction."""
    listed: Sequence[Choice] = choices
    key = (text, tuple(listed), unit)
    if key not in _asked:
        _asked[key] = Question(*key)
    _asked[key].ask()
    return _asked[key]


def pace(latency: Latency) -> str | None:
    """One of `PACES`, or None where the interval is so wide that it holds both no change and a large one."""
    if latency.verdict in (FASTER, SLOWER):
        return latency.verdict
    return SAME if latency.interval and all(1 / _ABOUT <= end <= _ABOUT for end in latency.interval) else None
