"""The public names, all reached as `workbench.NAME`."""

from workbench.errors import Cancelled, RunError, WorkbenchError
from workbench.model import Model, load
from workbench.passes.record import Step
from workbench.progress import Progress
from workbench.recipes import Recipe

__all__ = [
    "Cancelled",
    "Model",
    "Progress",
    "Recipe",
    "RunError",
    "Step",
    "WorkbenchError",
    "load",
]
