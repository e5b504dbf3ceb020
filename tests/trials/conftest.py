import pytest

from tests.jobs.conftest import in_process  # noqa: F401
from workbench.jobs.trials.local import LocalExecutor


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a loaded machine, a process can take many times as long to start."""
    for name in ("link.CONNECT_SECONDS", "pool.LATE_ANSWER_SECONDS", "pool.RETURN_SECONDS"):
        monkeypatch.setattr(f"workbench.jobs.trials.cluster.{name}", 120)


@pytest.fixture
def measured(monkeypatch):
    """The sizes and passes of each trial that is really measured in this process."""
    seen, real = [], LocalExecutor.measure

    def measure(self, group, progress):
        seen.extend((trial.dims.get("rows"), trial.passes) for trial in group)
        return real(self, group, progress)

    monkeypatch.setattr(LocalExecutor, "measure", measure)
    return seen
