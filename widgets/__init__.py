"""The notebook face: `Workbench`, and `GraphView` for any two models."""

from workbench.widgets.graph.view import GraphView
from workbench.widgets.workbench import Workbench

__all__ = ["GraphView", "Workbench"]
