"""The trials measured so far: a folder for each, with a file for each device that has run it."""

from dataclasses import replace
from pathlib import Path

from workbench.jobs import records
from workbench.jobs.trials import digests
from workbench.jobs.trials.executor import Device
from workbench.measure.results import Comparison

STORE_VERSION = 1


class Store:
    """The folder is $WORKBENCH_TRIALS, or onnx-workbench/trials in the user's data folder."""

    def __init__(self) -> None:
        self.folder = records.folder("trials")

    def find(self, trial: str, device: Device) -> Comparison | None:
        return _read(self._file(trial, device))

    def on_every_device(self, trial: str) -> dict[str, Comparison]:
        """By a name that is the same for all of a device's trials."""
        found = {path.stem: _read(path) for path in sorted((self.folder / trial).glob("*.json"))}
        return {device: comparison for device, comparison in found.items() if comparison}

    def add(self, trial: str, device: Device, comparison: Comparison) -> None:
        records.write(self._file(trial, device), STORE_VERSION, {"comparison": comparison.to_dict()})

    def _file(self, trial: str, device: Device) -> Path:
        return self.folder / trial / f"{digests.of_json(device.identity)}.json"


def _read(path: Path) -> Comparison | None:
    return records.read(
        path, STORE_VERSION, lambda content: replace(Comparison.from_dict(content["comparison"]), stored=True)
    )
