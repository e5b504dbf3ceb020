import pytest

from workbench.runtime import host
from workbench.runtime.worker import Worker


@pytest.fixture
def in_process(monkeypatch):
    """Run the worker's calls here, which saves a second for each job."""
    monkeypatch.setattr(Worker, "call", lambda self, function, *args, **kwargs: function(*args, **kwargs))
    monkeypatch.setattr(host, "_sessions", {})
