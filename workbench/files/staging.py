"""Writing files so that a failure leaves the old ones whole."""

import contextlib
import os
import platform
import shutil
import tempfile
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files.external_data import check_holds_no_weights
from workbench.files.inputs import check_not_input
from workbench.files.paths import check_writable

NO_SCRATCH_ROOM = "Point TMPDIR at a folder with more room."
_DRAFTS = f".writing-{zlib.crc32(platform.node().encode()):08x}-"  # machines may share a folder
_moving = threading.Lock()


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to write `path`, and any files that go beside it. They move in once all are complete."""
    check_writable(path)
    check_not_input(path)
    with as_write_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(path.parent)
        with tempfile.TemporaryDirectory(prefix=f"{_DRAFTS}{os.getpid()}-", dir=path.parent) as folder:
            main = Path(folder, path.name)
            yield main
            drafts = sorted(Path(folder).iterdir(), key=main.__eq__)
            targets = [path.with_name(draft.name) for draft in drafts]
            companions = [target for target in targets if target != path]
            for target in companions:
                check_writable(target)
                check_not_input(target)
            check_holds_no_weights(companions, replaced=targets)
            seal(drafts, like=path)
            with one_at_a_time(path.parent) if companions else contextlib.nullcontext():
                for draft, target in zip(drafts, targets, strict=True):
                    move(draft, target)


@contextlib.contextmanager
def one_at_a_time(folder: Path) -> Iterator[None]:
    """Keep other threads and processes from moving files into this folder. It leaves no lock file."""
    with _moving, contextlib.ExitStack() as held:
        with contextlib.suppress(ImportError, OSError):  # Windows and some file systems lock no folders
            import fcntl

            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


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


@contextlib.contextmanager
def staged_folder(path: Path, replaceable: Collection[str] = ()) -> Iterator[Path]:
    """A place to write a whole folder, which then takes the place of `path`."""
    target = path.resolve()
    check_replaceable(path, replaceable)
    with as_write_error(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(target.parent)
        with tempfile.TemporaryDirectory(prefix=f"{_DRAFTS}{os.getpid()}-", dir=target.parent) as folder:
            draft, old = Path(folder, "new"), Path(folder, "old")
            draft.mkdir()
            yield draft
            seal(draft.rglob("*"), like=old)
            with one_at_a_time(target.parent):
                check_replaceable(path, replaceable)
                try:
                    if target.exists():
                        shutil.copymode(target, draft)
                        move(target, old)
                    move(draft, target)
                finally:
                    if old.exists() and not target.exists():
                        move(old, target)


def check_replaceable(path: Path, replaceable: Collection[str]) -> None:
    """An existing folder may hold only the `replaceable` files, so that nothing else is lost with it."""
    with as_write_error(path):
        if (target := path.resolve()).exists() and not target.is_dir():
            raise WorkbenchError(f"Cannot write the folder {path}: it is a file.")
        if Path.cwd().is_relative_to(target):
            raise WorkbenchError(f"Cannot replace {path}: the current folder is in it. Name a new one.")
        for file in target.rglob("*"):
            if not (file.is_dir() or (name := file.relative_to(target).as_posix()) in replaceable):
                raise WorkbenchError(f"Cannot replace {path}: {name} in it would be lost. Name a new folder.")
