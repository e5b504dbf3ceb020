"""Sliders and text boxes for the arguments of a function."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets
from IPython.display import clear_output

from workbench.lessons.page import SavedView, copying
from workbench.reports.markup import tag


def sliders(**ranges: Iterable[object] | str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show a function's output under a slider for each argument, or a text box where the range is text.

    A slider starts at the argument's default, or else at its first value. A saved notebook keeps the
    last values, and what the function gave to `show` for them.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        parameters = inspect.signature(function).parameters
        controls = {name: _control(name, values, parameters[name].default) for name, values in ranges.items()}
        row = ipywidgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap", "max_width": "820px"})
        output = ipywidgets.Output()
        view = SavedView(ipywidgets.VBox([row, output]))

        def redraw(_: object = None) -> None:
            # `interactive_output` would start pyplot, which draws every figure at half the resolution.
            with copying() as shown, output:
                clear_output(wait=True)
                function(**{name: control.value for name, control in controls.items()})
            values = ", ".join(f"{control.description} = {control.value}" for control in controls.values())
            view.update(tag("p", tag("i", f"Saved with {values}. Run this cell to change that.")), *shown)

        for control in controls.values():
            control.observe(redraw, "value")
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
