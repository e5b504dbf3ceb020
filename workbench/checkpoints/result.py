"""What an export wrote, and how close it came to PyTorch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from workbench.display import Result

TOLERANCE = 1e-3  # relative L2; rounding gives about 1e-6, and a size baked into the graph about 1


@dataclass(frozen=True)
class ExportedFile:
    name: str
    nodes: int
    size_bytes: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    checked_at: tuple[dict[str, int], ...]  # the sizes of each run
    rel_l2: float | None  # the worst output of the worst run; None where the two cannot be compared
    problem: str | None  # why the check failed


@dataclass(frozen=True, repr=False)
class CheckpointExport(Result):
    source: str
    architecture: str
    directory: Path
    files: tuple[ExportedFile, ...]

    @property
    def verdict(self) -> Literal["pass", "fail"]:
        """After "fail", nothing was written."""
        return "fail" if any(file.problem for file in self.files) else "pass"

    @property
    def path(self) -> Path:
        """The main graph: of an encoder and a decoder, the decoder."""
        return self.directory / self.files[-1].name

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "architecture": self.architecture,
            "directory": str(self.directory),
            "verdict": self.verdict,
            "files": [asdict(file) for file in self.files],
        }
