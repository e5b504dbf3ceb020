"""Where a figure was measured."""

import contextlib
import datetime
import importlib.metadata
import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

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
        with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError):
            device, versions["driver"] = _nvidia_card(device_id)
    return Environment(provider, device, versions, datetime.date.today().isoformat())


def _processor() -> str:
    name = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{name} ({os.cpu_count()} threads)"


def _nvidia_card(device_id: int) -> tuple[str, str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    card = visible[device_id] if device_id < len(visible) and visible[device_id] else device_id
    query = ["nvidia-smi", f"--id={card}", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = subprocess.check_output(query, text=True, timeout=30).strip().split(", ")
    return name, driver
