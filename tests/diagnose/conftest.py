from tests.jobs.conftest import in_process  # noqa: F401
