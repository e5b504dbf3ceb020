"""How many threads are worth starting."""

import os


def usable_cores() -> int:
    """A container or a batch system may give a process only some of the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
