"""Exports that are made on the way, when a checkpoint is loaded. They are kept in the cache folder."""

import hashlib
import importlib.metadata
from pathlib import Path

from workbench.checkpoints import MAIN_FILE, export
from workbench.errors import WorkbenchError
from workbench.files.folders import cache_folder
from workbench.progress import Progress

LAYOUT_VERSION = 1  # raise it when the exported graphs change


def exported(checkpoint: Path, name: str, progress: Progress | None) -> Path:
    """The folder with the export of this checkpoint as it is now."""
    files = sorted(file for pattern in ("*", "*/*") for file in checkpoint.glob(pattern) if file.is_file())
    state = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    key = repr([LAYOUT_VERSION, importlib.metadata.version("onnx-workbench"), state])
    folder = cache_folder() / "exports" / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not all((folder / file).is_file() for file in (MAIN_FILE, "config.json")):
        for file in export(checkpoint, folder, progress=progress).files:
            if file.problem:
                raise WorkbenchError(f"The export of {name} disagrees with PyTorch: {file.problem}")
    return folder
