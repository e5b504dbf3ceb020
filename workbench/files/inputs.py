"""The rule that a job never overwrites a file that it reads.

Inside `protecting_inputs`, the readers note each file that the user has named, and the writers check each
target against those. Whichever comes second raises, so a clash shows before the long work starts.
There is one exception: a model may be saved over the file that it was loaded from.
"""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from workbench.errors import WorkbenchError

_READ_BY_THE_JOB = "is also an input"


@dataclass
class _JobFiles:
    inputs: dict[Path, str] = field(default_factory=dict)  # each with what to say of it
    models: set[Path] = field(default_factory=set)
    outputs: dict[Path, os.stat_result] = field(default_factory=dict)  # existing files that it will replace


_job: contextvars.ContextVar[_JobFiles | None] = contextvars.ContextVar("job files", default=None)


@contextlib.contextmanager
def protecting_inputs(*already_read: str | os.PathLike[str] | None) -> Iterator[None]:
    """Run a job, as a `with` block or as a decorator. A job inside another one is part of that."""
    token = _job.set(_job.get() or _JobFiles())
    try:
        for path in filter(None, already_read):
            note_input(path)
        yield
    finally:
        _job.reset(token)


def note_input(path: str | os.PathLike[str], role: str = _READ_BY_THE_JOB) -> None:
    """`role` completes the refusal "Cannot write FILE: it ..."."""
    if job := _job.get():
        source = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
        job.inputs.setdefault(source, role)
        for target, status in job.outputs.items():
            if _is_read_through(source, status):
                raise _refusal(target, role)


def note_model(path: Path) -> None:
    """Only a model that was made from this one may replace it."""
    if job := _job.get():
        job.models.add(path)


def note_output(target: Path) -> None:
    """Announce a file that will be written later. It may turn out to be a model that is saved in place."""
    if (job := _job.get()) and (status := _status(target)):
        job.outputs[target] = status
        for source, role in job.inputs.items():
            if _is_read_through(source, status):
                raise _refusal(target, role)


def check_not_input(target: Path) -> None:
    if role := input_role(target):
        raise _refusal(target, role)


def input_role(target: Path) -> str | None:
    if not ((job := _job.get()) and (status := _status(target))):
        return None
    roles = dict.fromkeys(job.models, _READ_BY_THE_JOB) | job.inputs
    return next((role for source, role in roles.items() if _is_read_through(source, status)), None)


def release_model(model: Path, data_files: tuple[Path, ...], target: Path) -> None:
    """If `target` is this model's own file, the save is one in place, and may replace the model's files."""
    if (job := _job.get()) and (status := _status(target)) and _is_read_through(model, status):
        job.models.discard(model)
        for file in data_files:
            job.inputs.pop(file, None)


def _status(path: Path, follow_symlinks: bool = False) -> os.stat_result | None:
    try:
        return path.stat(follow_symlinks=follow_symlinks)
    except (OSError, ValueError):
        return None


def _is_read_through(source: Path, target: os.stat_result) -> bool:
    """A write replaces a link and not its file. So the target counts if it is the source's link or file."""
    found = (_status(source, follow) for follow in (False, True))
    return any(os.path.samestat(status, target) for status in found if status)


def _refusal(target: Path, role: str) -> WorkbenchError:
    return WorkbenchError(f"Cannot write {target}: it {role}. Choose another name.")
