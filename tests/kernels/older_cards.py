"""A newer GPU in the place of an older one. This checks the older card's results, and not its speed.

The kernels are compiled to that card's PTX, which the driver translates. The launcher is told that card's
compute capability and shared memory.
"""

import ctypes
import subprocess
from pathlib import Path

import onnxruntime
from cuda.bindings import nvrtc

from tests.kernels.calls import Backend
from workbench.kernels import build
from workbench.kernels.images import registrations_for

SHARED_BYTES = {75: 64 << 10, 80: 163 << 10}

# The launcher finds every other function in the driver, which this library depends on.
DRIVER = r"""
#include <dlfcn.h>
int cuDeviceGetAttribute(int *value, int which, int device) {
  int (*real)(int *, int, int) = dlsym(dlopen(REAL, RTLD_NOW), "cuDeviceGetAttribute");
  if (which != 75 && which != 76 && which != 97) return real(value, which, device);
  *value = which == 75 ? ARCHITECTURE / 10 : which == 76 ? ARCHITECTURE % 10 : SHARED_BYTES;
  return 0;
}
"""


def ptx(image):
    source = image.source.read_text() + image.generated
    flags = [f"-arch=compute_{image.architecture}", "-std=c++17", *image.defines]
    flags += [f"-I{image.source.parent}", f"-I{build.DEVICE}"]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    assert not failed, image
    text = bytes(nvrtc.nvrtcGetPTXSize(program)[1])  # with the zero that ends it
    nvrtc.nvrtcGetPTX(program, text)
    return text


def driver_of(architecture, folder, real="libcuda.so.1"):
    ctypes.CDLL(real)  # the linker does not look where the loader does
    maps = Path("/proc/self/maps").read_text().split()
    real = next(word for word in maps if Path(word).name.startswith(Path(real).name.removesuffix(".1")))
    settings = {"REAL": f'"{real}"', "ARCHITECTURE": architecture, "SHARED_BYTES": SHARED_BYTES[architecture]}
    command = ["cc", "-shared", "-fPIC", *(f"-D{name}={value}" for name, value in settings.items())]
    command += ["-x", "c", "-", "-o", folder / "libolder.so", "-Wl,--no-as-needed", "-ldl", f"-Wl,{real}"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return folder / "libolder.so"


def older_card(architecture, folder, variants):
    onnxruntime.preload_dlls()
    registered, files = registrations_for([architecture], variants), {}
    for number, image in enumerate(build.images_of(registered)):
        files[image] = folder / f"{number}.ptx"
        files[image].write_bytes(ptx(image))
    driver = driver_of(architecture, folder)
    build.link(registered, files, folder / "libkernels.so", [f'-DDRIVER="{driver}"'])
    return Backend(str(folder / "libkernels.so"), "CUDAExecutionProvider")
