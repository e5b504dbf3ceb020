"""`register`: a user's own pass, made known to recipes and to the widget for the life of the process."""

import dataclasses
import inspect
import re
import weakref
from collections.abc import Callable
from typing import TypeVar, dataclass_transform

from workbench.errors import WorkbenchError
from workbench.passes import BUILT_IN, PASSES
from workbench.passes.base import Pass
from workbench.recipes import PRESETS

P = TypeVar("P", bound=Pass)
Listener = Callable[[type[Pass]], None]
_listeners: list[weakref.WeakMethod[Listener]] = []


@dataclass_transform(frozen_default=True)
def register(cls: type[P]) -> type[P]:
    """Give a pass its text form and its controls. It takes the place of an earlier one of its `name`.

    The class becomes a frozen dataclass, unless it is one already.
    """
    if not (isinstance(cls, type) and issubclass(cls, Pass)):
        raise WorkbenchError(f"register takes a subclass of Pass or NodePass, not {cls!r}.")
    _check_name(cls)
    if inspect.isabstract(cls):
        raise WorkbenchError(f"{cls.name} must define {' and '.join(sorted(cls.__abstractmethods__))}.")
    if "__dataclass_fields__" not in vars(cls):
        cls.__doc__ = cls.__doc__ or cls.__name__  # or else the dataclass's signature would be the help
        _make_dataclass(cls)
    _check_options(cls)
    place = next((index for index, known in enumerate(PASSES) if known.name == cls.name), len(PASSES))
    PASSES[place : place + 1] = [cls]
    for listener in filter(None, [reference() for reference in _listeners]):
        listener(cls)
    return cls


def on_register(method: Listener) -> None:
    """Call this method with each pass that is registered, for as long as its object lives."""
    _listeners.append(weakref.WeakMethod(method, _listeners.remove))


def _check_name(cls: type[Pass]) -> None:
    name = getattr(cls, "name", None)
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name)):
        raise WorkbenchError(
            f'{cls.__name__} needs a name of lower-case letters, digits and hyphens, as in name = "my-pass".'
        )
    if name in PRESETS or any(known.name == name for known in BUILT_IN):
        raise WorkbenchError(f"The name {name} belongs to ONNX Workbench. Give {cls.__name__} another.")


def _make_dataclass(cls: type[Pass]) -> None:
    try:
        dataclasses.dataclass(frozen=True)(cls)
    except (TypeError, ValueError) as error:
        raise WorkbenchError(
            f"{cls.name}: {error}. Write each option as NAME: TYPE = option(DEFAULT, HELP)."
        ) from error


def _check_options(cls: type[Pass]) -> None:
    """A field that the text form cannot carry would be lost in a recipe."""
    options = cls.options()
    for field in dataclasses.fields(cls):
        if field.name == "name":
            raise WorkbenchError(f'Write name = "{cls.name}" with no type, or it is taken for an option.')
        if field.name not in (*options, "skip"):
            raise WorkbenchError(f"{cls.name}: declare {field.name} with option(DEFAULT, HELP).")
    for option in options.values():
        if not (option.is_flag or option.takes_numbers or option.choices or option.is_text):
            raise WorkbenchError(
                f"{cls.name}: the type of {option.name} must be bool, int, str, a Literal, or int | Literal."
            )
        for value in (option.default, *option.stops):
            option.read(value)
    cls.tune_candidates()
