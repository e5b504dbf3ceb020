"""Reading the user's text files, and writing files so that a failure leaves the old ones whole."""

import contextlib
import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from workbench.errors import WorkbenchError

PathLike = str | os.PathLike[str]
NO_SCRATCH_ROOM = "Point TMPDIR at a folder with more room."
_DRAFTS = f".writing-{zlib.crc32(platform.node().encode()):08x}-"  # machines may share a folder


def user_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise WorkbenchError(f"{path!r:.80} is no file name.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises on an unknown user)


def read_text(path: PathLike, errors: str = "strict") -> str:
    """A UTF-8 file that the user has named, with or without a byte-order mark, with any line ends."""
    try:
        return user_path(path).read_text(encoding="utf-8-sig", errors=errors)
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
    with as_write_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(path.parent)
        with tempfile.TemporaryDirectory(prefix=f"{_DRAFTS}{os.getpid()}-", dir=path.parent) as folder:
            main = Path(folder, path.name)
            yield main
            drafts = sorted(Path(folder).iterdir(), key=main.__eq__)
            seal(drafts, like=path)
            for draft in drafts:
                move(draft, path.with_name(draft.name))


@contextlib.contextmanager
def as_write_error(path: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkbenchError(f"Cannot write {path}: {error.strerror or error}. {advice}".strip()) from error


def seal(drafts: Iterable[Path], like: Path) -> None:
    """Have the contents on the disk before a name points at them. A full disk may show only now."""
    for draft in drafts:
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if like.exists():  # a private file stays private, and so do its weights
                shutil.copymode(like, draft)


def move(draft: Path, target: Path) -> None:
    """Rename, and have that on the disk before the next step, so that a power cut keeps their order."""
    draft.replace(target)
    with contextlib.suppress(OSError):  # Windows and some network file systems do not sync folders
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _remove_abandoned_drafts(folder: Path) -> None:
    """Those of a process that was killed, which may hold gigabytes."""
    import psutil  # not for `--help`

    for drafts in folder.glob(f"{_DRAFTS}*"):
        writer = drafts.name.removeprefix(_DRAFTS).partition("-")[0]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            shutil.rmtree(drafts, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")
