"""How a job for one graph is extended to whole models, with one signature and one docstring."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def extends(one_graph: Callable[P, R]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """The decorated function takes the options as `**options`, and its docstring adds to `one_graph`'s."""
    signature = inspect.signature(one_graph)

    def decorate(whole: Callable[..., R]) -> Callable[P, R]:
        @functools.wraps(whole)
        def job(*args: P.args, **options: P.kwargs) -> R:
            signature.bind(*args, **options)  # a misspelt option is refused before a long export
            return whole(*args, **options)

        job.__doc__ = f"{inspect.getdoc(one_graph)}\n\n{inspect.getdoc(whole)}"
        vars(job)["__signature__"] = signature
        return job

    return decorate
