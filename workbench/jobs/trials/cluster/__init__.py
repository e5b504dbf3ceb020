"""Measuring on the workers of a Dask scheduler. Dask is imported only on connecting."""

from workbench.jobs.trials.cluster.dispatch import Cluster

__all__ = ["Cluster"]
