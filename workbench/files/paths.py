"""The file names that the user gives."""

import os
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files.inputs import note_input, note_output

PathLike = str | os.PathLike[str]


def is_remote(source: str) -> bool:
    """Whether this is an address on the Hugging Face hub or on the web, and no path."""
    return source.lower().startswith(("hf://", "http://", "https://", "huggingface.co/", "hf.co/"))


def user_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise WorkbenchError(f"{path!r:.80} is not a file name.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises on an unknown user)


def read_text(path: PathLike, errors: str = "strict") -> str:
    """A UTF-8 file that the user has named, with or without a byte-order mark, with any line ends."""
    note_input(source := user_path(path))
    try:
        return source.read_text(encoding="utf-8-sig", errors=errors)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise WorkbenchError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from error


def output_path(path: PathLike) -> Path:
    """A file that the user has named to be written."""
    target = user_path(path)
    if os.fspath(path).endswith(("/", os.sep)):  # which a Path forgets
        raise WorkbenchError(f"Cannot write {path}: it is a folder. Name a file.")
    check_writable(target)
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
        raise WorkbenchError(f"Cannot write {path}: it is not a regular file.")
    if path.exists() and not os.access(path, os.W_OK):
        raise WorkbenchError(f"Cannot write {path}: it is read-only.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise WorkbenchError(f"Cannot write {path}: {folder} is not a folder that can be written to.")
    note_output(path)
