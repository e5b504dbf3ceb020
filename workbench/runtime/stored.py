"""Large values that the worker needs again and again. They travel once, as a file in the job's own folder."""

import functools
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.files import NO_SCRATCH_ROOM, as_write_error


@dataclass(frozen=True)
class Stored:
    """Arrays by name. A worker that starts after a crash finds them still there."""

    path: Path

    def write(self, arrays: dict[str, Any]) -> None:
        with as_write_error(self.path, NO_SCRATCH_ROOM), self.path.open("wb") as file:
            pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)

    def read(self) -> dict[str, Any]:
        return _read(self.path)


@functools.cache
def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        arrays: dict[str, Any] = pickle.load(file)
    return arrays
