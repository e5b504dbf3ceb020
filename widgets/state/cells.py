"""Knowing that a cell is being run again, unchanged, so that its widget can keep the user's work."""

import os
from collections import Counter
from collections.abc import Hashable

from IPython.core.getipython import get_ipython

from workbench.widgets.state.request import Dependency

_made: Counter[str] = Counter()  # how many widgets each execution has asked for


def call_identity(model: object, options: str) -> Hashable | None:
    """It is equal for the same call in a later run of the same cell. It is None outside a notebook's cell."""
    kernel = getattr(get_ipython(), "kernel", None)
    request = kernel.get_parent() if hasattr(kernel, "get_parent") and kernel else {}
    metadata = request.get("metadata") or {}
    if not (cell := metadata.get("cellId")):
        return None
    _made[execution := request["header"]["msg_id"]] += 1
    return cell, request["content"].get("code"), _made[execution], _identity(model), options


def _identity(model: object) -> Hashable:
    """A file that was written anew must be loaded anew."""
    return Dependency.on_file(os.fspath(model)) if isinstance(model, str | os.PathLike) else id(model)
