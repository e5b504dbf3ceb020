"""Models as files for a runtime to open, with each weight written once however many of them hold it.

ONNX Runtime reads external data only from the model's own folder, so the source's file cannot serve.
"""

from pathlib import Path

import onnx_ir as ir

from workbench.files import NO_SCRATCH_ROOM, as_write_error
from workbench.graph.swapping import data_file
from workbench.graph.writing import WrittenTensor, write_pair


class ScratchModels:
    """The files lie in one temporary folder, and need not survive a crash."""

    def __init__(self) -> None:
        self._places: dict[Path, dict[int, WrittenTensor]] = {}

    def write(self, model: ir.Model, path: Path) -> Path:
        written = {key: place for places in self._places.values() for key, place in places.items()}
        with as_write_error(path, NO_SCRATCH_ROOM):
            self._places[path] = write_pair(model, path, written)
        return path

    def remove(self, path: Path) -> None:
        """Remove the model, and the data files that no other reads."""
        read = {place.file for place in self._places.pop(path).values()}
        still_read = {place.file for places in self._places.values() for place in places.values()}
        for file in {path, data_file(path), *read} - still_read:
            file.unlink(missing_ok=True)
