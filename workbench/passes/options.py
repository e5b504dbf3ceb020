"""A pass's options, read off its dataclass fields. Text form, help and widget controls derive from these."""

import dataclasses
import numbers
import os
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from workbench.errors import WorkbenchError

T = TypeVar("T")
OptionValue = bool | int | str

_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def option(
    default: T,
    help: str,
    *,
    minimum: int | None = None,
    maximum: int | None = None,
    stops: Sequence[T] = (),
    rare: bool = False,
) -> T:
    """Declare a field of type bool, int, str, a Literal, or `int | Literal[...]`.

    `stops` are the values that a slider offers for a number. The text form leaves out a `rare` option
    while it has its default, which must therefore never change.
    """
    details = {"help": help, "minimum": minimum, "maximum": maximum, "stops": tuple(stops), "rare": rare}
    return dataclasses.field(default=default, metadata={"option": details})


@dataclass(frozen=True)
class Option:
    owner: str
    name: str
    default: OptionValue
    help: str
    is_flag: bool
    takes_numbers: bool
    choices: tuple[OptionValue, ...]
    stops: tuple[OptionValue, ...]
    minimum: int | None
    maximum: int | None
    rare: bool = False
    is_text: bool = False  # free text, such as a path, in which a slash separates no values

    @property
    def allowed(self) -> str:
        if self.is_flag:
            return "true or false"
        if self.is_text:
            return "text"
        kinds = [str(choice) for choice in self.choices]
        if self.takes_numbers:
            low = "" if self.minimum is None else f" from {self.minimum}"
            kinds.insert(0, f"a whole number{low}{'' if self.maximum is None else f' to {self.maximum}'}")
        return " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))

    def read(self, given: object) -> OptionValue:
        """The value that `given` stands for, be it text or a Python value."""
        if self.is_text and isinstance(given, str | os.PathLike):
            return str(given)
        text = as_text(given).strip().lower()
        if self.is_flag and text in _TRUTH:
            return _TRUTH[text]
        for choice in self.choices:
            if text == as_text(choice).lower():
                return choice
        if self.takes_numbers and (isinstance(given, numbers.Integral) or text.isascii()) and text.isdigit():
            number = int(text.lstrip("0")[:20] or 0)
            if (self.minimum or 0) <= number <= (self.maximum or 2**63 - 1):
                return number
        raise WorkbenchError(f"{self.owner}: {self.name} must be {self.allowed}, not {given!r}.")


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def options_of(cls: Any) -> dict[str, Option]:
    hints = typing.get_type_hints(cls)
    found = {}
    for field in dataclasses.fields(cls):
        if "option" not in field.metadata:
            continue
        hint = hints[field.name]
        kinds = (
            typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
        )
        found[field.name] = Option(
            owner=cls.name,
            name=field.name,
            default=typing.cast(OptionValue, field.default),
            is_flag=bool in kinds,
            takes_numbers=int in kinds,
            is_text=hint is str,
            choices=tuple(
                c for kind in kinds if typing.get_origin(kind) is Literal for c in typing.get_args(kind)
            ),
            **field.metadata["option"],
        )
    return found
