"""ONNX Workbench: rewrite an ONNX model, measure what that did, and export it.

Names are imported on first use, so that the command line starts at once and scripts never load Jupyter.
"""

import importlib.util
import os
from typing import TYPE_CHECKING, Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from workbench.api import *  # noqa: F403
    from workbench.passes import *  # noqa: F403
    from workbench.widgets import Workbench as Workbench


def __getattr__(name: str) -> Any:
    if name == "Workbench":
        return importlib.import_module("workbench.widgets").Workbench
    if name == "__all__" or not (name.startswith("_") or importlib.util.find_spec(f"workbench.{name}")):
        api = importlib.import_module("workbench.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__getattr__("__all__"), "Workbench"])
