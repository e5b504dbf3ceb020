"""The builds of ONNX Runtime. This module imports none of them, since it must work where they are broken.

Each build is a package of its own, but all write the same files, so the one that was installed last works.
The CPU build stays on pip's list beside any other. Then no later `pip install` sees a reason to put it back.
"""

import importlib.metadata
import re
from dataclasses import dataclass
from pathlib import Path

from workbench.runtime import nvidia

FIX = "workbench doctor --fix"
CPU = "onnxruntime"
FIRST_WITH_CUDA_13 = (1, 27)
# onnxruntime-gpu 1.30 and 1.32 hold code for these architectures, and no PTX that others could compile.
CUDA_13_ARCHITECTURES = (75, 80, 86, 89, 90, 120)


@dataclass(frozen=True)
class Build:
    package: str
    requirements: tuple[str, ...]


CUDA = {
    13: Build(
        "onnxruntime-gpu",
        ("onnxruntime-gpu[cuda,cudnn]>=1.30", "cuda-bindings>=13,<14", "nvidia-cuda-cupti>=13,<14"),
    ),
    12: Build("onnxruntime-gpu", ("onnxruntime-gpu[cuda,cudnn]>=1.24,<1.27", "cuda-bindings>=12.6,<13")),
}
OTHERS = {
    provider: Build(package, (f"{package}>=1.24",))
    for provider, package in {
        "cpu": CPU,
        "migraphx": "onnxruntime-migraphx",
        "cann": "onnxruntime-cann",
        "openvino": "onnxruntime-openvino",
        "dml": "onnxruntime-directml",
    }.items()
}
PACKAGES = {"cuda": "onnxruntime-gpu", "tensorrt": "onnxruntime-gpu"}
PACKAGES |= {provider: build.package for provider, build in OTHERS.items()}


def version(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def release(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def is_in_place(package: str) -> bool:
    """Whether the native module on the disk is this package's, by the size that its record gives."""
    for found in importlib.metadata.distributions(name=package):
        for file in found.files or ():
            if re.fullmatch(r"onnxruntime_pybind11_state.*\.(so|pyd)", file.name):
                path = Path(file.locate())
                return path.is_file() and path.stat().st_size == file.size
    return False


def is_overwritten(package: str) -> bool:
    return version(package) is not None and not is_in_place(package)


def cuda_misfit() -> str | None:
    """Why the installed GPU build does not suit this machine's driver or card, where that is known."""
    installed, cuda = version(PACKAGES["cuda"]), nvidia.cuda_release()
    if installed is None or cuda is None:
        return None
    needed = 13 if release(installed) >= FIRST_WITH_CUDA_13 else 12
    if cuda < needed:
        other = f", or run `{FIX}` to get the build for CUDA {cuda}" * (cuda in CUDA)
        return (
            f"This build needs CUDA {needed}, and so driver {nvidia.FIRST_DRIVERS[needed]} or later, "
            f"but the driver has CUDA {cuda}. Update the driver{other}."
        )
    if needed == 13 and (card := nvidia.card(0)) and card.architecture not in CUDA_13_ARCHITECTURES:
        return (
            f"The published build has no code for the {card.name} (sm_{card.architecture}). "
            "That card needs ONNX Runtime built from source for it."
        )
    return None
