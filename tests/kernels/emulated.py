"""The library, built for a card that the CPU emulates."""

import ctypes
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from tests.kernels.calls import Backend
from workbench.kernels import build
from workbench.kernels.images import registrations_for
from workbench.ops.spec import AMPERE

EMULATOR = Path(__file__).with_name("emulator")
CARDS = {
    "hopper": {"architecture": 90, "shared_bytes": 227 << 10},
    "small ampere": {"architecture": 86, "shared_bytes": 32 << 10},
}


def sanitizer_environment():
    """For a Python process that loads a library which was built with AddressSanitizer."""
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}


class Emulated(Backend):
    """The real launcher and kernel source, on the CPU provider and an emulated card."""

    def __init__(self, folder, variants, flags=(), architectures=(80, 90)):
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
            "-fwrapv",
            "-w",
        ]
        command += ["-shared", "-fPIC", "-Wl,-Bsymbolic", *flags]
        subprocess.run([*command, "driver.cpp", "-o", driver], cwd=folder, check=True)
        registered, cubins, compiled = registrations_for(architectures, variants), {}, {}
        for image in build.images_of(registered):
            key = replace(image, architecture=min(image.architecture, AMPERE))
            if key not in compiled:
                source = folder / f"image{len(compiled)}.cpp"
                source.write_text(image.source.read_text() + image.generated)
                compiled[key] = source.with_suffix(".so")
                flags_of_image = [*image.defines, "-I.", f"-I{image.source.parent}"]
                flags_of_image += ["-DTURING"] * (image.architecture < AMPERE)
                subprocess.run(
                    [*command, *flags_of_image, source, driver, "-o", compiled[key]], cwd=folder, check=True
                )
            cubins[image] = compiled[key].with_suffix(".cubin")
            cubins[image].write_text(str(compiled[key]))
        defines = [f'-DPROVIDER="{self.provider}"', f'-DDRIVER="{driver}"', f'-DBLAS="{driver}"']
        build.link(registered, cubins, Path(self.library), [*defines, "-Wall", "-Werror", *flags])
        self.driver = ctypes.CDLL(driver)

    def set(self, **values):
        for name, value in values.items():
            ctypes.c_int.in_dll(self.driver, name).value = value

    def get(self, name):
        return ctypes.c_int.in_dll(self.driver, name).value
