"""What a build needs from the machine: NVRTC, a C compiler, and the driver's word on the card."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ops.spec import HOPPER, TURING

INSTALL_ADVICE = "Install it with `workbench doctor --fix --provider cuda`."


class KernelUnavailable(WorkbenchError):
    """The fused kernel cannot be built here. A tuned model still runs, through its portable body."""


def card_architecture(device: int) -> int:
    """The compute capability of a GPU, as in 90 for 9.0."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise KernelUnavailable(f"The fused kernel needs cuda-bindings. {INSTALL_ADVICE}") from error
    names = driver.CUdevice_attribute
    try:
        _value(driver.cuInit(0))
        card = _value(driver.cuDeviceGet(device))
        major = _value(driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card))
        minor = _value(driver.cuDeviceGetAttribute(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card))
    except RuntimeError as error:
        raise KernelUnavailable(
            f"The NVIDIA driver finds no GPU {device} to build the fused kernel for: {_first_line(error)}"
        ) from error
    return int(10 * major + minor)


def compile_cuda(source: str, architecture: int, options: Sequence[str]) -> bytes:
    """The cubin of CUDA C++. It needs no GPU."""
    nvrtc = _nvrtc()
    if architecture not in (known := _value(nvrtc.nvrtcGetSupportedArchs())):
        choices = ", ".join(str(number) for number in known if number >= TURING)
        raise KernelUnavailable(
            f"The installed NVRTC does not compile for sm_{architecture}. It knows {choices}."
        )
    target = "90a" if architecture == HOPPER else architecture  # with the instructions that only it has
    flags = [f"-arch=sm_{target}", "-std=c++17", *options]
    program = _value(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(flags), [os.fsencode(flag) for flag in flags])
        if failed:
            log = bytes(_value(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise KernelUnavailable(f"NVRTC cannot compile the fused kernel: {log[:-1].decode().strip()}")
        cubin = bytes(_value(nvrtc.nvrtcGetCUBINSize(program)))
        _value(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def c_compiler() -> list[str]:
    """The command in $CC, or else the first usual compiler on the PATH."""
    if sys.platform != "linux":
        raise KernelUnavailable("The fused kernel is built on Linux only.")
    chosen = shlex.split(os.environ.get("CC", ""))
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if shutil.which(command[0]):
            return command
    raise KernelUnavailable(
        "The fused kernel's launcher needs a C compiler. Install gcc or clang, or name one in CC."
    )


def compile_c(arguments: Sequence[str], folder: Path) -> None:
    done = subprocess.run(
        [*c_compiler(), *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise KernelUnavailable(
            f"The C compiler cannot build the fused kernel's launcher: {done.stderr.strip()}"
        )


def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except (ImportError, RuntimeError) as error:
        raise KernelUnavailable(
            f"The fused kernel is compiled by NVRTC, which is missing. {INSTALL_ADVICE}"
        ) from error
    return nvrtc


def _value(result: tuple[Any, ...]) -> Any:
    """cuda.bindings returns a status and then the value, if there is one."""
    if result[0]:
        raise RuntimeError(result[0].name)
    return result[-1]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
