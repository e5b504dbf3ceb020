"""Records that outlive the process: one JSON file each, so many can write at once and none is half read."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.files import PathLike, user_path, write_text
from workbench.files.folders import data_folder

R = TypeVar("R")


def folder(kind: str, chosen: PathLike | None = None) -> Path:
    """By default $WORKBENCH_KIND, or onnx-workbench/KIND in the user's data folder."""
    return user_path(chosen or os.environ.get(f"WORKBENCH_{kind.upper()}") or data_folder() / kind).absolute()


def write(path: Path, version: int, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"version": version, **content}))


def read(path: Path, version: int, build: Callable[[dict[str, Any]], R]) -> R | None:
    """None for a file that is missing, damaged or of another version. It is left as it is."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        return build(content) if content["version"] == version else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, WorkbenchError):
        return None
