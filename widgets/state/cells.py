"""Knowing that a cell is being run again, unchanged, so that its widget can keep the user's work."""

import os
from collections import Counter
from collections.abc import Hashable, Mapping

from IPython.core.getipython import get_ipython

from workbench.widgets.state.request import Dependency

_made: Counter[str] = Counter()  # how many widgets each execution has asked for


def call_identity(*arguments: object) -> Hashable | None:
    """It is equal for the same call in a later run of the same cell. It is None outside a notebook's cell."""
    kernel = getattr(get_ipython(), "kernel", None)
    request = kernel.get_parent() if hasattr(kernel, "get_parent") and kernel else {}
    metadata = request.get("metadata") or {}
    if not (cell := metadata.get("cellId")):
        return None
    _made[execution := request["header"]["msg_id"]] += 1
    return cell, request["content"].get("code"), _made[execution], *map(_identity, arguments)


def _identity(argument: object) -> Hashable:
    if isinstance(argument, str | os.PathLike):
        return repr(
            Dependency.on_file(os.fspath(argument)).identity
        )  # a file that was written anew is loaded anew
    return repr(argument) if isinstance(argument, Mapping) else id(argument)
