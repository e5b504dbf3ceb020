"""The public names, all reached as `workbench.NAME`."""

from workbench.checkpoints import export
from workbench.errors import Cancelled, RunError, WorkbenchError
from workbench.graph.walk import is_op
from workbench.jobs.calibrate import Calibration, calibrate
from workbench.jobs.check import check
from workbench.jobs.compare import compare
from workbench.jobs.diagnose import diagnose
from workbench.jobs.explain_log import explain_log
from workbench.jobs.folder import optimize
from workbench.jobs.folder.tuning import tune
from workbench.jobs.generate import generate
from workbench.jobs.inspection import inspect
from workbench.jobs.parity import parity
from workbench.jobs.profile import profile
from workbench.jobs.regions import generated_code, summarize_regions
from workbench.jobs.suite import suite
from workbench.jobs.sweep import sweep
from workbench.jobs.tasks import evaluate
from workbench.jobs.tune import Tuning
from workbench.jobs.warm import unload
from workbench.jobs.waterfall import waterfall
from workbench.measure.diagnosis import Diagnosis
from workbench.measure.inputs import make_inputs, open_dimensions
from workbench.measure.profiles import Profile
from workbench.measure.rates import Suite
from workbench.measure.results import Comparison, Sweep
from workbench.measure.scores import Evaluation
from workbench.measure.waterfalls import Waterfall
from workbench.model import Model, load
from workbench.passes import BUILT_IN
from workbench.passes.base import NodePass, Pass
from workbench.passes.options import option
from workbench.passes.record import Step
from workbench.pipeline import Pipeline
from workbench.progress import Progress
from workbench.recipes import Recipe
from workbench.registration import register
from workbench.reports.export_folder import export_folder
from workbench.reports.page import Report, report
from workbench.runtime.replay import GraphSession
from workbench.runtime.sessions import session

__all__ = [
    "Calibration",
    "Cancelled",
    "Comparison",
    "Diagnosis",
    "Evaluation",
    "GraphSession",
    "Model",
    "NodePass",
    "Pass",
    "Pipeline",
    "Profile",
    "Progress",
    "Recipe",
    "Report",
    "RunError",
    "Step",
    "Suite",
    "Sweep",
    "Tuning",
    "Waterfall",
    "WorkbenchError",
    "calibrate",
    "check",
    "compare",
    "diagnose",
    "evaluate",
    "explain_log",
    "export",
    "export_folder",
    "generate",
    "generated_code",
    "inspect",
    "is_op",
    "load",
    "make_inputs",
    "open_dimensions",
    "optimize",
    "option",
    "parity",
    "profile",
    "register",
    "report",
    "session",
    "suite",
    "summarize_regions",
    "sweep",
    "tune",
    "unload",
    "waterfall",
]

globals().update({cls.__name__: cls for cls in BUILT_IN})
__all__ += [cls.__name__ for cls in BUILT_IN]
