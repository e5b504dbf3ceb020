"""What the NVIDIA driver says of itself and of its cards. This needs no package to be installed."""

import ctypes
import re
import subprocess
import sys
from typing import NamedTuple

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
FIRST_DRIVERS = {13: 580, 12: 525}  # for each major release of CUDA
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


class Card(NamedTuple):
    name: str
    architecture: int  # as in 90 for compute capability 9.0


def cuda_release() -> int | None:
    """The newest major release of CUDA that the driver runs, or None where there is no driver."""
    version = ctypes.c_int()
    if _call("cuDriverGetVersion", ctypes.byref(version)) and version.value:
        return version.value // 1000
    if (driver := driver_version()) is None:
        return None
    return max(
        (cuda for cuda, first in FIRST_DRIVERS.items() if int(driver.split(".")[0]) >= first), default=11
    )


def driver_version() -> str | None:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        printed = subprocess.check_output(query, text=True, timeout=30, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return None
    return found[0] if (found := re.search(r"\d+(\.\d+)+", printed)) else None


def card(ordinal: int) -> Card | None:
    """CUDA counts the fastest card first, but nvidia-smi counts by the bus. So only CUDA can name it."""
    device, major, minor, name = (
        ctypes.c_int(),
        ctypes.c_int(),
        ctypes.c_int(),
        ctypes.create_string_buffer(256),
    )
    is_known = (
        ordinal < 2**31
        and _call("cuInit", 0)
        and _call("cuDeviceGet", ctypes.byref(device), ordinal)
        and _call("cuDeviceGetName", name, len(name), device)
        and _call("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
        and _call("cuDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    )
    return Card(name.value.decode(), 10 * major.value + minor.value) if is_known else None


def _call(function: str, *arguments: object) -> bool:
    try:
        return not getattr(ctypes.CDLL(LIBRARY), function)(*arguments)
    except (OSError, AttributeError):
        return False
