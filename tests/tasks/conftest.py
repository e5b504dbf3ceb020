import pytest

from workbench.runtime.worker import Worker


@pytest.fixture
def in_process(monkeypatch):
    """Models run in the test's own process, which saves the second that a worker takes to start."""
    monkeypatch.setattr(Worker, "call", lambda _, function, *args, **named: function(*args, **named))


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "history"))
    monkeypatch.chdir(tmp_path)
