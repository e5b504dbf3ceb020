"""`doctor --fix`: installing the build of ONNX Runtime that suits this machine."""

import importlib
import importlib.metadata
import importlib.util
import json
import shlex
import shutil
import subprocess
import sys

from workbench.errors import RunError, WorkbenchError, unknown
from workbench.runtime import builds, nvidia
from workbench.runtime.builds import Build


def choose(provider: str = "auto") -> Build:
    """For "auto": a vendor's build that is installed, or else that of NVIDIA's driver, or else the CPU's."""
    key = str(provider).strip().lower().removesuffix("executionprovider")
    if key not in ("auto", *builds.PACKAGES):
        raise unknown("provider", provider, builds.PACKAGES, "for --fix")
    if key == "auto":
        installed = [
            name for name, package in builds.PACKAGES.items() if name != "cpu" and builds.version(package)
        ]
        working = [name for name in installed if builds.is_in_place(builds.PACKAGES[name])]
        key = next(iter(working or installed), "cpu" if nvidia.cuda_release() is None else "cuda")
    if key in builds.OTHERS:
        return builds.OTHERS[key]
    if (cuda := nvidia.cuda_release()) is None:  # as while an image is built: keep what is there
        gpu = builds.version(builds.PACKAGES["cuda"])
        cuda = 12 if gpu and builds.release(gpu) < builds.FIRST_WITH_CUDA_13 else 13
    if cuda < min(builds.CUDA):
        raise WorkbenchError(
            f"The NVIDIA driver has CUDA {cuda}, and ONNX Runtime needs CUDA 12 or 13. "
            f"Update the driver to {nvidia.FIRST_DRIVERS[12]} or later."
        )
    return builds.CUDA[min(cuda, max(builds.CUDA))]


def install(build: Build) -> str:
    """Gives the package and its version. What is already right is left as it is."""
    _install(*build.requirements)
    if not builds.is_in_place(build.package):
        _install("--force-reinstall", "--no-deps", _as_installed(build.package))
    return f"{build.package} {builds.version(build.package)}"


def _as_installed(package: str) -> str:
    """A vendor's wheel may have come from a file or from an address, and be on no index."""
    found = importlib.metadata.distribution(package)
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    return f"{package} @ {origin['url']}" if "archive_info" in origin else f"{package}=={found.version}"


def _install(*arguments: str) -> None:
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    elif uv := shutil.which("uv"):
        installer = [uv, "pip", "install", "--python", sys.executable]
    else:
        raise WorkbenchError(f"There is neither pip nor uv here. Run {sys.executable} -m ensurepip first.")
    command = [*installer, *arguments]
    print(shlex.join(command), file=sys.stderr, flush=True)
    status = subprocess.run(command, stdout=2, check=False).returncode  # standard output may be for JSON
    importlib.invalidate_caches()
    if status:
        raise RunError(
            f"The installer failed, and its message is above. The command was: {shlex.join(command)}"
        )
