"""The runs made so far, one JSON file each: they outlive the process, and many can write at once."""

import datetime
import functools
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.jobs import records
from workbench.measure.results import Comparison
from workbench.measure.stats import unpaired
from workbench.model import Model
from workbench.pipeline import total_weight_bytes

HISTORY_VERSION = 1


@dataclass(frozen=True)
class Run:
    id: str  # sorts by time
    when: datetime.datetime
    source: str  # what `load` takes to open the model again
    weight_bytes: tuple[int, int]  # before and after
    comparison: Comparison
    settings: dict[str, Any]  # the arguments that `compare` was given
    details: dict[str, Any] = field(default_factory=dict)  # what the widget needs to restore the run


class History:
    """The folder is by default $WORKBENCH_HISTORY, or onnx-workbench/history in the user's data folder."""

    def __init__(self, folder: PathLike | None = None) -> None:
        self.folder = records.folder("history", folder)

    def add(self, tuned: Model, comparison: Comparison, **settings: Any) -> Run:
        now = datetime.datetime.now(datetime.UTC)
        run = Run(
            id=f"{now:%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}",
            when=now,
            source=address(tuned),
            weight_bytes=(total_weight_bytes(tuned.original), total_weight_bytes(tuned)),
            comparison=comparison,
            settings=settings,
        )
        self.put(run)
        return run

    def put(self, run: Run) -> None:
        """Write a run again, after it was changed or removed."""
        stored = {
            "when": run.when.isoformat(),
            "source": run.source,
            "weight_bytes": run.weight_bytes,
            "comparison": run.comparison.to_dict(),
            "settings": run.settings,
            "details": run.details,
        }
        records.write(self._file(run), HISTORY_VERSION, stored)

    def runs(self, limit: int | None = None) -> list[Run]:
        """Newest first. A file that is damaged, or of another version, is passed over and left as it is."""
        found: list[Run] = []
        for path in sorted(self.folder.glob("*.json"), reverse=True):
            if len(found) == limit:
                break
            if run := records.read(path, HISTORY_VERSION, functools.partial(_run, path.stem)):
                found.append(run)
        return found

    def remove(self, run: Run) -> None:
        try:
            self._file(run).unlink(missing_ok=True)
        except OSError as error:
            raise WorkbenchError(f"Cannot remove {self._file(run)}: {error.strerror}.") from error

    def _file(self, run: Run) -> Path:
        return self.folder / f"{run.id}.json"


def address(model: Model) -> str:
    """What loads the model's original from any folder. One that came as a message has only its kind."""
    origin = model.origin
    if origin.path is None or origin.source.startswith("hf://"):
        return origin.source
    return str(origin.folder.root if origin.folder else origin.path)


def _run(name: str, stored: dict[str, Any]) -> Run:
    before, after = map(int, stored["weight_bytes"])
    when = datetime.datetime.fromisoformat(stored["when"])
    comparison = Comparison.from_dict(stored["comparison"])
    settings, details = dict(stored["settings"]), dict(stored.get("details", {}))
    return Run(name, when, stored["source"], (before, after), comparison, settings, details)


def contrast(older: Run, newer: Run) -> str:
    """How the latency of two runs differs, or why it cannot be compared."""
    one, other = older.comparison, newer.comparison
    if not (one.latency and other.latency):
        return "One of these runs has no latency."
    unlike = {
        "models": one.fingerprint != other.fingerprint,
        "sizes": one.dims != other.dims,
        "devices": (one.provider, one.environment.device) != (other.provider, other.environment.device),
    }
    old, new = one.latency, other.latency
    gain = unpaired(old.after_ms, old.after_interval, new.after_ms, new.after_interval)
    if gain.verdict == "same":
        said = "The two latencies are the same, within their intervals"
    else:
        said = f"The newer run is {max(gain.speedup, 1 / gain.speedup):.2f}× {gain.verdict}"
    if differing := [what for what, differs in unlike.items() if differs]:
        return f"{said}, but the {' and the '.join(differing)} differ, so the passes alone do not explain it."
    return f"{said}."
