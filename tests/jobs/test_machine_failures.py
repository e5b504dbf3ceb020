from unittest.mock import Mock

import pytest

from workbench.errors import Crash, ProviderStartError, RunError
from workbench.jobs.machine_failures import FailureCountingWorker
from workbench.progress import Progress
from workbench.runtime.worker import Worker


@pytest.mark.parametrize(
    ("error", "count"),
    [
        (ProviderStartError("Any words."), 1),
        (Crash("Any words."), 1),
        (RunError("CUDA failure 2: out of memory"), 1),
        (RunError("The shapes differ."), 0),
    ],
)
def test_only_failures_of_the_machine_are_counted(monkeypatch, error, count):
    monkeypatch.setattr(Worker, "call", Mock(side_effect=error))
    worker = FailureCountingWorker()
    with pytest.raises(RunError):
        worker.call(print, Progress())
    assert worker.machine_failures == count
