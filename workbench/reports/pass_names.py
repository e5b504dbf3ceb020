"""Passes in few words, for a caption or a row of a table."""

from workbench.errors import WorkbenchError
from workbench.jobs.tune import space


def brief(text: str) -> str:
    """A pass with only the options that matter to a reader."""
    try:
        return space.brief(text)
    except WorkbenchError:
        return text  # one of the user's own, which this kernel has not met
