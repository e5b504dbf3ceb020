"""Fields that take typed text."""

import re
from collections.abc import Callable
from typing import Any

import ipywidgets
import traitlets

from workbench.errors import WorkbenchError
from workbench.passes.options import as_text
from workbench.widgets.state.request import Dependency, InvalidField
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.panel import set_class


class Field(ipywidgets.Text):
    """Text that counts once it is entered, or the field is left. Python may set it to a number."""

    value = traitlets.CUnicode().tag(sync=True)

    def __init__(self, value: object = "", **traits: Any) -> None:
        super().__init__(as_text(value), continuous_update=False, **traits)

    def dependency(self) -> Dependency:
        typed = self.value.strip()
        return Dependency(typed, typed and f"{self.description} {typed}")


class CheckedField(Field):
    """A field of the shared state. `take` puts its text there, or raises a `WorkbenchError`.

    Text that is refused stays in the field, marked, and blocks whatever depends on `part`.
    """

    def __init__(
        self, state: State, part: str, take: Callable[[str], object], value: object = "", **traits: Any
    ) -> None:
        super().__init__(value, **traits)
        self._state, self._part, self._take = state, part, take
        self._valid, self._is_showing = self.value, False
        self.observe(self._typed, "value")

    def show(self, value: object) -> None:
        """The state's value. Refused text stays, as long as that value does not change."""
        if as_text(value) != self._valid or self not in self._state.invalid:
            self._valid = as_text(value)
            self.revert()

    def revert(self) -> None:
        self._is_showing = True
        try:
            self.value = self._valid
        finally:
            self._is_showing = False
        self._mark(None)

    def _typed(self, change: Any) -> None:
        with self._state.lock:
            if not self._is_showing:
                self._mark(None)
                try:
                    self._take(change.new)
                except WorkbenchError as error:
                    self._mark(InvalidField(self._part, str(error), self.revert))

    def _mark(self, invalid: InvalidField | None) -> None:
        set_class(self, "invalid", bool(invalid))
        self._state.set_invalid(self, invalid)


def without_separators(typed: str) -> str:
    """A whole number as people write it, such as 4,096 or 32 768, in digits alone."""
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}([,_'\s]\d{3})+", typed.strip())
    return re.sub(r"\D", "", typed) if is_grouped else typed


def typed_number(kind: type[float], typed: str, what: str) -> Any:
    """None for an empty field."""
    try:
        return kind(without_separators(typed) if kind is int else typed) if typed.strip() else None
    except ValueError as error:
        raise WorkbenchError(f"{what} must be a {'whole ' * (kind is int)}number, not {typed!r}.") from error
