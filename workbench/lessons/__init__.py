"""What the lesson notebooks need beside the public API: questions, sliders, pictures and GPU runs.

Readers keep their own copies of the notebooks, so these names must keep working.
"""

from workbench.lessons import draw
from workbench.lessons.gpu import GPU
from workbench.lessons.models import build, operators, run
from workbench.lessons.page import grade, predict, show, sliders, table
from workbench.reports.sentences import change, duration, size, where

__all__ = [
    "GPU",
    "build",
    "change",
    "draw",
    "duration",
    "grade",
    "operators",
    "predict",
    "run",
    "show",
    "size",
    "sliders",
    "table",
    "where",
]
