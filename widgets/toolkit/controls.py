"""The control of a pass's option, chosen from the option's type alone."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
import traitlets

from workbench.errors import WorkbenchError
from workbench.passes.options import Option, OptionValue, as_text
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


class Field(ipywidgets.Text):
    """Text that counts once it is entered. Python may set it to a number."""

    value = traitlets.CUnicode().tag(sync=True)

    def __init__(self, value: object = "", **traits: Any) -> None:
        super().__init__(as_text(value), continuous_update=False, **traits)


def control_for(option: Option, refused: Callable[[Exception], None]) -> tuple[Any, Any]:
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
    readout = [_readout(control, refused)] if isinstance(control, StopSlider) else []
    return control, row("option", control, *readout, help_text(option.help))


def _readout(slider: StopSlider, refused: Callable[[Exception], None]) -> Any:
    """The slider's value, in which any other can be typed."""
    option = slider.option
    field = Field(slider.value, description=f"{option.name}, typed", tooltip=f"Type {option.allowed}")

    def typed(change: Any) -> None:
        try:
            slider.value = change.new
        except WorkbenchError as error:
            refused(error)
        field.value = slider.value

    def moved(change: Any) -> None:
        if not slider.restocking:
            field.value = change.new

    field.observe(typed, "value")
    slider.observe(moved, "value")
    return styled(field, "readout unlabelled")
