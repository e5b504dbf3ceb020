"""With this folder on PYTHONPATH, Python on Linux takes on two habits of Windows, in child processes too.

A file that is open or mapped can be neither removed nor replaced, and what only POSIX has is missing.
"""

import os
import signal
import sys
from pathlib import Path

MARK = Path(__file__).parent.name.encode()


def is_held(path):
    """By any process that runs under this file."""
    name = os.path.realpath(path)
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if MARK in (process / "environ").read_bytes() and (
                f" {name}\n" in (process / "maps").read_text(encoding="utf-8")
                or name in map(os.path.realpath, (process / "fd").iterdir())
            ):
                return True
        except OSError:  # it has just ended, or is another user's
            continue
    return False


def refuse_held_files(event, arguments):
    if event in ("os.remove", "os.rename"):
        count = len(arguments) // 2
        for path, folder in zip(arguments[:count], arguments[count:], strict=True):
            path = Path(f"/proc/self/fd/{folder}" if folder >= 0 else "", os.fsdecode(path))
            if path.is_file() and is_held(path):
                raise PermissionError(13, "The file is being used by another process", str(path))


sys.addaudithook(refuse_held_files)
sys.modules.update(dict.fromkeys(("fcntl", "pty", "termios")))
for name in ("fchmod", "fork", "killpg", "link", "nice", "sched_getaffinity", "setsid", "symlink"):
    delattr(os, name)
for name in ("SIGALRM", "SIGHUP", "SIGPIPE", "SIGUSR1", "alarm"):
    delattr(signal, name)
