"""Where a figure was measured."""

import contextlib
import datetime
import importlib.metadata
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from workbench.runtime import nvidia
from workbench.runtime.providers import LABELS


@dataclass(frozen=True)
class Environment:
    provider: str
    device: str
    versions: dict[str, str]
    date: str

    def __str__(self) -> str:
        return f"{self.device}, {LABELS[self.provider]} provider, ONNX Runtime {self.versions['onnxruntime']}"


def describe(provider: str, device_id: int = 0) -> Environment:
    versions = {"onnxruntime": ort.__version__, "workbench": importlib.metadata.version("onnx-workbench")}
    device = _processor() if provider == "cpu" else f"{LABELS[provider]} device {device_id}"
    if provider in ("cuda", "tensorrt"):
        device = card.name if (card := nvidia.card(device_id)) else device
        versions |= {"driver": driver} if (driver := nvidia.driver_version()) else {}
    return Environment(provider, device, versions, datetime.date.today().isoformat())


def _processor() -> str:
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{name} ({os.cpu_count()} threads)"
