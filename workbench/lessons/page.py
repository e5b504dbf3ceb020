"""The parts of a lesson's page: computed prose, questions, sliders, and the check of an exercise."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ipywidgets
from IPython.display import HTML, Markdown, clear_output, display

from workbench.errors import unknown
from workbench.reports.html import table_html
from workbench.reports.markup import join, tag
from workbench.reports.tables import Table

_ASKING, _RIGHT, _WRONG = "#0072b2", "#009e73", "#e69f00"


def show(*parts: object) -> None:
    """Display each part. Text is Markdown."""
    for part in parts:
        display(Markdown(part) if isinstance(part, str) else part)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> HTML:
    return HTML(table_html(Table(header, [list(map(str, row)) for row in rows])))


def _callout(colour: str) -> ipywidgets.Layout:
    return ipywidgets.Layout(
        border_left=f"4px solid {colour}", padding="4px 12px", margin="8px 0", max_width="820px"
    )


def _prose(*parts: object) -> str:
    return tag("div", *parts, style="font-size:var(--jp-content-font-size1);line-height:1.6")


class Question:
    """A choice that the reader makes before the measurement. `reveal` sets the outcome beside it."""

    def __init__(self, text: str, choices: Sequence[str] | Sequence[float], unit: str) -> None:
        self._unit = unit
        self._labels: dict[Any, str] = {choice: self._label(choice) for choice in choices}
        self._buttons = ipywidgets.RadioButtons(
            options=[(label, choice) for choice, label in self._labels.items()],
            value=None,
            layout={"width": "auto"},
        )
        asked = ipywidgets.HTML(_prose(tag("b", "Predict. "), text))
        display(ipywidgets.VBox([asked, self._buttons], layout=_callout(_ASKING)))

    def reveal(self, outcome: str | float) -> None:
        """`outcome` is one of the choices or, where those are numbers, any number: the nearest ratio wins."""
        if isinstance(outcome, str):
            if outcome not in self._labels:
                raise unknown("choice", outcome, self._labels)
            answer, found = outcome, join(tag("b", outcome), ".")
        else:
            answer = min(self._labels, key=lambda choice: abs(math.log(max(outcome, 1e-30) / choice)))
            found = join(tag("b", self._label(outcome)), ".")
        line = ipywidgets.HTML()

        def follow(_: object = None) -> None:
            guess = self._buttons.value
            if guess is None:
                colour, remark = _ASKING, "You made no prediction."
            elif guess == answer:
                colour, remark = _RIGHT, "Well predicted."
            else:
                colour, remark = _WRONG, f"You chose “{self._labels[guess]}”. Read on for the reason."
            line.value, line.layout = _prose("The outcome: ", found, " ", remark), _callout(colour)

        self._buttons.observe(follow, "value")
        follow()
        display(line)

    def _label(self, choice: str | float) -> str:
        return choice if isinstance(choice, str) else f"{float(f'{choice:.2g}'):,g}{self._unit}"


def predict(text: str, choices: Sequence[str] | Sequence[float], unit: str = "") -> Question:
    return Question(text, choices, unit)


def sliders(**ranges: Iterable[object] | str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show a function's output under a slider for each argument, or a text box where the range is text.

    A slider starts at the argument's default, or else at its first value.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        parameters = inspect.signature(function).parameters
        controls = {name: _control(name, values, parameters[name].default) for name, values in ranges.items()}
        output = ipywidgets.Output()

        def redraw(_: object = None) -> None:
            # `interactive_output` would start pyplot, which draws every figure at half the resolution.
            with output:
                clear_output(wait=True)
                function(**{name: control.value for name, control in controls.items()})

        for control in controls.values():
            control.observe(redraw, "value")
        row = ipywidgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap", "max_width": "820px"})
        display(ipywidgets.VBox([row, output]))
        redraw()
        return function

    return decorate


def _control(name: str, values: Iterable[object] | str, start: object) -> Any:
    shared = {
        "description": name.replace("_", " "),
        "continuous_update": False,
        "style": {"description_width": "100px"},
    }
    if isinstance(values, str):
        return ipywidgets.Text(values, layout={"width": "780px"}, **shared)
    stops = list(values)
    value = start if start in stops else stops[0]
    return ipywidgets.SelectionSlider(options=stops, value=value, layout={"width": "390px"}, **shared)


def grade(claims: Mapping[str, object]) -> None:
    """Tick off what an exercise asks for."""
    lines = [tag("div", "✓ " if holds else "✗ ", claim) for claim, holds in claims.items()]
    solved = all(claims.values())
    verdict = tag("b", "Solved." if solved else "Not yet.")
    style = f"border-left:4px solid {_RIGHT if solved else _WRONG};padding:4px 12px;line-height:1.6"
    display(HTML(tag("div", verdict, *lines, style=style)))
