"""The option --role, which every command that takes a model has."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import typer

from workbench.cli import arguments, pairs

Roles = Annotated[
    list[str] | None,
    typer.Option(
        "--role",
        metavar="NAME=ROLE",
        help="Correct what an input, an output or a dimension is for. `inspect` shows the guesses.",
    ),
]


def with_role_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """With --role, the command gets its first model already loaded and corrected."""
    signature, types = inspect.signature(command), typing.get_type_hints(command, include_extras=True)
    models = [name for name in signature.parameters if types[name] in (arguments.ModelArgument, pairs.After)]
    if not models:
        return command

    @functools.wraps(command)
    def corrected(role: list[str] | None = None, **given: Any) -> Any:
        if role:
            from workbench.model import load

            first = load(given[models[0]]).with_roles(arguments.roles(role))
            given |= {name: load(given[name]).with_roles_of(first) for name in models[1:] if given[name]}
            given[models[0]] = first
        return command(**given)

    option = inspect.Parameter("role", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Roles)
    vars(corrected)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), option])
    corrected.__annotations__ = {**types, "role": Roles}
    return corrected
