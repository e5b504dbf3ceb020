"""What the lesson notebooks need beside the public API: questions, sliders, checks, pictures and GPU runs.

Readers keep their own copies of the notebooks, so these names must keep working.
"""

from workbench.lessons import check, draw
from workbench.lessons.controls import sliders
from workbench.lessons.gpu import GPU
from workbench.lessons.grading import grade
from workbench.lessons.models import build, operators, run
from workbench.lessons.page import show, show_workbench, table
from workbench.lessons.questions import PACES, pace, predict
from workbench.reports.sentences import change, duration, size, where

__all__ = [
    "GPU",
    "PACES",
    "build",
    "change",
    "check",
    "draw",
    "duration",
    "grade",
    "operators",
    "pace",
    "predict",
    "run",
    "show",
    "show_workbench",
    "size",
    "sliders",
    "table",
    "where",
]
