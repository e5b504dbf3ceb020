"""Getting trials measured, here or on a Dask cluster, with the store of earlier results behind both."""

from workbench.jobs.trials.measurer import Measurer
from workbench.jobs.trials.request import Trial, TrialRequest

__all__ = ["Measurer", "Trial", "TrialRequest"]
