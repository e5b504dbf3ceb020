import pytest

from tests.jobs.conftest import in_process  # noqa: F401
from workbench.jobs.trials.machine import Machine


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a loaded machine, a process can take many times as long to start."""
    for name in ("link.CONNECT_SECONDS", "roster.LATE_ANSWER_SECONDS", "roster.RETURN_SECONDS"):
        monkeypatch.setattr(f"workbench.jobs.trials.cluster.{name}", 120)


@pytest.fixture
def measured(monkeypatch):
    """The sizes and passes of each order that is really measured in this process."""
    seen, real = [], Machine.measure

    def measure(self, heat, progress):
        seen.extend((order.dims.get("rows"), order.passes) for order in heat)
        return real(self, heat, progress)

    monkeypatch.setattr(Machine, "measure", measure)
    return seen
