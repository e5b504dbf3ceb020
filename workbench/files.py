"""Writing files so that a failure leaves the old ones whole."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import WorkbenchError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises on an unknown user)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write `path`, and any files that go beside it. They move in once all are complete."""
    if path.is_dir():
        raise WorkbenchError(f"Cannot write {path}: it is a folder. Name a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
            main = Path(folder, path.name)
            yield main
            for written in sorted(Path(folder).iterdir(), key=main.__eq__):
                written.replace(path.with_name(written.name))
    except OSError as error:
        raise WorkbenchError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")
