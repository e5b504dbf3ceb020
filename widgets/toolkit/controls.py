"""The control of a pass's option, chosen from the option's type alone."""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import traitlets

from workbench.passes.options import Option, OptionValue
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.fields import CheckedField, Field, without_separators
from workbench.widgets.toolkit.panel import help_text, row, styled


class StopSlider(ipywidgets.SelectionSlider):
    """A slider over an option's stops, which gains a stop for any other value that the option allows."""

    value: OptionValue
    options: Sequence[OptionValue]

    def __init__(self, option: Option) -> None:
        self.option = option
        self.restocking = False  # new stops reset the value for a moment, which is no edit
        stops = self._sorted({*option.stops, *option.choices, option.default})
        super().__init__(options=stops, value=option.default, continuous_update=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "value" and self.options:
            value = self.option.read(value)
            if value not in self.options:
                self._restock(value)
        super().__setattr__(name, value)

    def _restock(self, value: OptionValue) -> None:
        current, self.restocking = self.value, True
        try:
            with self.hold_sync():
                self.options = self._sorted({*self.options, value})
                self.value = current
        finally:
            self.restocking = False

    @staticmethod
    def _sorted(values: set[OptionValue]) -> list[OptionValue]:
        return sorted(values, key=lambda value: (isinstance(value, int), value))


class Menu(ipywidgets.Dropdown):
    def __init__(self, option: Option) -> None:
        self.option = option
        super().__init__(options=option.choices, value=option.default)

    @traitlets.validate("value")
    def _validate_value(self, proposal: Any) -> OptionValue:
        return self.option.read(proposal.value)


def control_for(option: Option, state: State) -> tuple[Any, Any]:
    """The control, and the line that shows it."""
    control: Any
    if option.is_flag:
        control = ipywidgets.Checkbox(option.default, indent=False)
    elif option.is_text:
        control = Field(option.default)
    elif option.stops:
        control = StopSlider(option)
    elif not option.takes_numbers:
        control = Menu(option)
    else:
        control = Field(option.default) if option.choices else ipywidgets.IntText(option.default)
    control.description, control.tooltip = option.name, option.help
    readout = [_readout(control, state)] if isinstance(control, StopSlider) else []
    return control, row("option", control, *readout, help_text(option.help))


def _readout(slider: StopSlider, state: State) -> Any:
    """The slider's value, in which any other can be typed."""
    option = slider.option

    def take(typed: str) -> None:
        slider.value = without_separators(typed)
        field.show(slider.value)

    def moved(change: Any) -> None:
        if not slider.restocking:
            field.show(change.new)

    labels = {"description": f"{option.name}, typed", "tooltip": f"Type {option.allowed}"}
    field = CheckedField(state, "passes", take, slider.value, **labels)
    slider.observe(moved, "value")
    return styled(field, "readout unlabelled")
