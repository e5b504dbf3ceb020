"""How many threads are worth starting."""

import os
import sys


def usable_cores() -> int:
    """A container or a batch system may give a process only some of the machine's."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
