"""The library, built for a card that the CPU emulates."""

import ctypes
import shutil
import subprocess
from pathlib import Path

from tests.kernels.calls import Backend
from workbench.kernels import build
from workbench.kernels.images import images_for

EMULATOR = Path(__file__).with_name("emulator")
CARDS = {
    "hopper": {"architecture": 90, "shared_bytes": 227 << 10},
    "small ampere": {"architecture": 86, "shared_bytes": 32 << 10},
}


class Emulated(Backend):
    """The real launcher and kernel source, on the CPU provider and an emulated card."""

    def __init__(self, folder, variants, flags=()):
        super().__init__(str(folder / "libflashdecode.so"), "CPUExecutionProvider")
        shutil.copytree(build.DEVICE, folder, dirs_exist_ok=True)
        shutil.copytree(EMULATOR, folder, dirs_exist_ok=True)
        driver = folder / "libdriver.so"
        command = [
            "c++",
            "-std=c++17",
            "-O1",
            "-U_FORTIFY_SOURCE",
            "-fno-strict-aliasing",
            "-fno-gnu-unique",
            "-w",
        ]
        command += ["-shared", "-fPIC", "-Wl,-Bsymbolic", *flags]
        subprocess.run([*command, "driver.cpp", "-o", driver], cwd=folder, check=True)
        cubins = {}
        for image in images_for([80, 90], variants):
            compiled = folder / ("".join(image.defines) + ".so")
            if not compiled.exists():
                source = ["-xc++", "attend.cu", "-xnone", driver]
                subprocess.run([*command, *image.defines, *source, "-o", compiled], cwd=folder, check=True)
            cubins[image] = compiled.with_suffix(".cubin")
            cubins[image].write_text(str(compiled))
        defines = [f'-DPROVIDER="{self.provider}"', f'-DDRIVER="{driver}"']
        build.link(cubins, Path(self.library), [*defines, "-Wall", "-Werror", *flags])
        self.driver = ctypes.CDLL(driver)

    def set(self, **values):
        for name, value in values.items():
            ctypes.c_int.in_dll(self.driver, name).value = value

    def get(self, name):
        return ctypes.c_int.in_dll(self.driver, name).value
