"""Reading the user's text files, and writing files so that a failure leaves the old ones whole."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import WorkbenchError

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises on an unknown user)


def read_text(path: PathLike) -> str:
    """A UTF-8 file that the user has named, with or without a byte-order mark, with any line ends."""
    try:
        return user_path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise WorkbenchError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from error


def output_path(path: PathLike) -> Path:
    """A file that the user has named to be written."""
    if os.fspath(path).endswith(("/", os.sep)):  # which a Path forgets
        raise WorkbenchError(f"Cannot write {path}: it is a folder. Name a file.")
    check_writable(target := user_path(path))
    return target


def check_writable(path: Path) -> None:
    """Catch the plain mistakes, which a long job should hear of before it starts."""
    try:
        is_folder = path.is_dir()
    except OSError as error:  # a name that is too long, or a folder that may not be entered
        raise WorkbenchError(f"Cannot write {path}: {error.strerror}.") from error
    if is_folder:
        raise WorkbenchError(f"Cannot write {path}: it is a folder. Name a file.")
    if path.exists() and not path.is_file():
        raise WorkbenchError(f"Cannot write {path}: it is no regular file.")
    if path.exists() and not os.access(path, os.W_OK):
        raise WorkbenchError(f"Cannot write {path}: it is read-only.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise WorkbenchError(f"Cannot write {path}: {folder} is no folder that can be written to.")


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write `path`, and any files that go beside it. They move in once all are complete."""
    check_writable(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
            main = Path(folder, path.name)
            yield main
            for written in sorted(Path(folder).iterdir(), key=main.__eq__):
                if path.exists():  # a private file stays private, and so do its weights
                    shutil.copymode(path, written)
                written.replace(path.with_name(written.name))
    except OSError as error:
        raise WorkbenchError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")
