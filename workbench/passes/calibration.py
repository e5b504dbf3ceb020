"""What a calibration measured, as a file that a pass names. The pass reads it, and so runs nothing itself.

The file is an .npz. Its entry `header` is JSON, and the others are the arrays of quantised weights.
"""

import hashlib
import json
import re
import zipfile
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.files import note_input, staged, user_path
from workbench.graph.arrays import Array
from workbench.passes.base import Pass
from workbench.passes.options import OptionValue, as_text

VERSION = 1


@dataclass(frozen=True)
class Measurements:
    made_for: Mapping[str, OptionValue]  # the pass, and those of its options that the numbers depend on
    source: str  # in words: the data that the model ran on
    numbers: Mapping[str, Any]  # what JSON can hold
    arrays: Mapping[str, Array] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        """The numbers include each matrix's error, so they stand for the arrays too."""
        return hashlib.sha256(self._header).hexdigest()[:8]

    @property
    def _header(self) -> bytes:
        content = {"made_for": self.made_for, "source": self.source, "numbers": self.numbers}
        return json.dumps({"version": VERSION, **content}, sort_keys=True).encode()

    def reference(self, path: Path) -> str:
        """How a recipe names the file. A saved model holds this text, so it leaves out the user's name."""
        short = Path("~", path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else path
        return f"{short.as_posix()}@{self.digest}"

    def save(self, path: Path) -> None:
        with staged(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, header=np.frombuffer(self._header, np.uint8), **self.arrays)

    @classmethod
    def load(cls, path: Path) -> "Measurements":
        try:
            with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as file:
                header = json.loads(file["header"].tobytes())
                if (version := header["version"]) > VERSION:
                    raise WorkbenchError(f"{path} has format version {version}. Upgrade ONNX Workbench.")
                arrays = {name: file[name] for name in file.files if name != "header"}
                return cls(dict(header["made_for"]), str(header["source"]), dict(header["numbers"]), arrays)
        except OSError as error:
            raise WorkbenchError(
                f"Cannot read the calibration {path}: {error.strerror or error}. "
                "Copy the file there, or leave the option out to calibrate again."
            ) from error
        except (zipfile.BadZipFile, ValueError, LookupError, TypeError, EOFError) as error:
            raise WorkbenchError(f"{path} is not a calibration file, or it is damaged.") from error


@dataclass(frozen=True)
class CalibratedPass(Pass):
    """A pass that, with some options, needs to know how the model behaves on data."""

    @property
    @abstractmethod
    def measures(self) -> Mapping[str, OptionValue]:
        """What its calibration must have been made for. It is empty where the pass needs none."""

    @property
    def needs_calibration(self) -> bool:
        return bool(self.measures) and not self.settings()["calibration"]

    def measurements(self) -> Measurements:
        """From the file that the option `calibration` names, as PATH or as PATH@DIGEST."""
        if not (named := str(self.settings()["calibration"])):
            raise WorkbenchError(
                f"With these options, {self.name} needs a calibration, but apply never runs a model. Use "
                "optimize or calibrate, which make one."
            )
        parts = re.fullmatch(r"(.*)@([0-9a-f]{8})", named)
        found = Measurements.load(file := user_path(parts[1] if parts else named))
        if parts and parts[2] != found.digest:
            raise WorkbenchError(f"{file} has changed since the recipe was made, so it cannot be replayed.")
        note_input(file)
        for key, wanted in self.measures.items():
            if (has := found.made_for.get(key)) != wanted:
                raise WorkbenchError(
                    f"{file} was made for {key}={as_text(has)}, not {as_text(wanted)}. "
                    "Leave the option calibration out, to calibrate again."
                )
        return found
