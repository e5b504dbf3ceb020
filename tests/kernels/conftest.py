import ctypes
import shutil
import subprocess
from pathlib import Path

import onnx_ir as ir
import onnxruntime
import pytest

from tests.kernels.calls import Backend
from workbench import kernels
from workbench.kernels import build
from workbench.kernels.images import images_for

EMULATOR = Path(__file__).with_name("emulator")
EMULATED_VARIANTS = [
    (ir.DataType.FLOAT16, 32, 32),
    (ir.DataType.BFLOAT16, 48, 64),
    (ir.DataType.FLOAT, 32, 32),
]
CARDS = {
    "hopper": {"architecture": 90, "shared_bytes": 227 << 10},
    "small ampere": {"architecture": 86, "shared_bytes": 32 << 10},
}


class Emulated(Backend):
    """The real launcher and kernel source, on the CPU provider and an emulated card."""

    def __init__(self, folder, variants):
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
        command += ["-shared", "-fPIC", "-Wl,-Bsymbolic"]
        subprocess.run([*command, "driver.cpp", "-o", driver], cwd=folder, check=True)
        cubins = {}
        for image in images_for([80, 90], variants):
            compiled = folder / ("".join(image.defines) + ".so")
            if not compiled.exists():
                source = ["-xc++", "attend.cu", "-xnone", driver]
                subprocess.run([*command, *image.defines, *source, "-o", compiled], cwd=folder, check=True)
            cubins[image] = compiled.with_suffix(".cubin")
            cubins[image].write_text(str(compiled))
        flags = [f'-DPROVIDER="{self.provider}"', f'-DDRIVER="{driver}"', "-Wall", "-Werror"]
        build.link(cubins, Path(self.library), flags)
        self.driver = ctypes.CDLL(driver)

    def set(self, **values):
        for name, value in values.items():
            ctypes.c_int.in_dll(self.driver, name).value = value

    def get(self, name):
        return ctypes.c_int.in_dll(self.driver, name).value


@pytest.fixture(scope="session")
def built_emulator(tmp_path_factory):
    return Emulated(tmp_path_factory.mktemp("emulator"), EMULATED_VARIANTS)


@pytest.fixture
def emulator(built_emulator):
    built_emulator.set(
        **CARDS["hopper"], multiprocessors=6, capturing=0, launches=0, memsets=0, memcpys=0, copied_bytes=0
    )
    return built_emulator


@pytest.fixture(scope="session")
def gpu():
    onnxruntime.preload_dlls()
    return Backend(str(kernels.library()), "CUDAExecutionProvider")


@pytest.fixture(params=[*CARDS, pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    emulator = request.getfixturevalue("emulator")
    emulator.set(**CARDS[request.param])
    return emulator
