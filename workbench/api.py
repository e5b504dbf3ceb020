"""The public names, all reached as `workbench.NAME`."""

from workbench.errors import Cancelled, RunError, WorkbenchError
from workbench.model import Model, load
from workbench.passes.gather_rewrite import GatherRewrite
from workbench.passes.quantize import Quantize
from workbench.passes.record import Step
from workbench.passes.zero_point import ZeroPoint
from workbench.progress import Progress
from workbench.recipes import Recipe

__all__ = [
    "Cancelled",
    "GatherRewrite",
    "Model",
    "Progress",
    "Quantize",
    "Recipe",
    "RunError",
    "Step",
    "WorkbenchError",
    "ZeroPoint",
    "load",
]
