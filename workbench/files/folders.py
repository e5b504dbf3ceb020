"""Where the workbench keeps its own files."""

import os
from pathlib import Path

import platformdirs

from workbench.files.paths import user_path

NAME = "onnx-workbench"


def data_folder() -> Path:
    return _existing_or(platformdirs.user_data_path(NAME, appauthor=False), "XDG_DATA_HOME", "~/.local/share")


def cache_folder() -> Path:
    if chosen := os.environ.get("WORKBENCH_CACHE"):
        return user_path(chosen).absolute()
    return _existing_or(platformdirs.user_cache_path(NAME, appauthor=False), "XDG_CACHE_HOME", "~/.cache")


def _existing_or(usual: Path, variable: str, default: str) -> Path:
    """Release 0.1.0 used Linux's folders on every system. One that it made stays in use."""
    earlier = user_path(os.environ.get(variable) or default) / NAME
    return (earlier if os.path.isdir(earlier) else usual).absolute()  # noqa: PTH112  (it never raises)
