"""Which function describes each kind of result. Figures are in `figure_catalog`, which loads matplotlib."""

from functools import singledispatch
from typing import Any

from workbench.checkpoints.result import CheckpointExport
from workbench.jobs.calibrate import Calibration
from workbench.jobs.check import TargetCheck
from workbench.jobs.explain_log import LogExplanation
from workbench.jobs.folder.result import FolderOptimization
from workbench.jobs.inspection import Inspection
from workbench.jobs.optimize import Optimization
from workbench.jobs.parity import Parity
from workbench.jobs.tune import Tuning
from workbench.measure.diagnosis import Diagnosis
from workbench.measure.profiles import Profile
from workbench.measure.rates import Suite
from workbench.measure.results import Comparison, Sweep
from workbench.measure.scores import Evaluation
from workbench.measure.waterfalls import Waterfall
from workbench.model import Model
from workbench.passes.record import Step
from workbench.reports import (
    calibration,
    comparison,
    diagnosis,
    models,
    optimization,
    profile,
    scores,
    suite,
    sweeps,
    targets,
    tuning,
    waterfall,
)
from workbench.reports.document import Document
from workbench.reports.tables import Table


@singledispatch
def describe(result: object, **options: Any) -> Document:
    raise NotImplementedError(f"{type(result).__name__} must override describe(), or be listed here.")


describe.register(Calibration, calibration.describe)
describe.register(CheckpointExport, models.describe_checkpoint_export)
describe.register(Comparison, comparison.describe)
describe.register(Diagnosis, diagnosis.describe)
describe.register(Evaluation, scores.describe)
describe.register(FolderOptimization, optimization.describe_folder)
describe.register(Inspection, models.describe_inspection)
describe.register(LogExplanation, targets.describe_log)
describe.register(Model, models.describe)
describe.register(Optimization, optimization.describe)
describe.register(Parity, targets.describe_parity)
describe.register(Profile, profile.describe)
describe.register(Step, models.describe_step)
describe.register(Suite, suite.describe)
describe.register(Sweep, sweeps.describe)
describe.register(TargetCheck, targets.describe_check)
describe.register(Tuning, tuning.describe)
describe.register(Waterfall, waterfall.describe)


@singledispatch
def data_table(result: object) -> Table:
    raise NotImplementedError(f"{type(result).__name__} must override to_csv(), or be listed here.")


data_table.register(Suite, suite.data_table)
data_table.register(Sweep, sweeps.data_table)
