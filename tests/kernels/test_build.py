"""Compiling the library, and its cache."""

import ctypes
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx_ir as ir
import onnxruntime
import pytest

from tests.kernels.calls import attention
from workbench import kernels
from workbench.errors import WorkbenchError
from workbench.kernels import build, toolchain
from workbench.ops import FLASH_DECODE

FLOAT16, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
SMALL = [attention(FLOAT16, 16, 16)]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the library is built on Linux only")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / 'a "cache" folder'))
    return build.cache_folder()


@pytest.fixture
def compiled(monkeypatch):
    """The architectures that NVRTC was asked for, with NVRTC itself left out."""
    asked = []
    monkeypatch.setattr(
        toolchain, "compile_cuda", lambda _, number, options: asked.append(number) or b"cubin"
    )
    return asked


def test_it_compiles_for_ampere_and_hopper_into_one_file_that_needs_no_cuda_to_load(cache):
    path = kernels.library([80, 90], variants=SMALL)
    cubins = [cubin.read_bytes() for cubin in cache.glob("*.cubin")]
    assert len(cubins) == 5
    assert all(cubin.startswith(b"\x7fELF") and cubin in path.read_bytes() for cubin in cubins)
    needed = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
    assert not any(name in needed for name in ("cuda", "nvrtc", "python", "onnx"))
    onnxruntime.SessionOptions().register_custom_ops_library(str(path))
    assert not hasattr(ctypes.CDLL(path), "launch")  # a second library in the process would call the first's


def test_the_float32_code_compiles():
    for image in list(FLASH_DECODE.images([attention(FLOAT, 16, 16)], 80))[:2]:
        assert b"attend_plain" in build.cubin(image).read_bytes()


def test_only_what_is_new_is_compiled(compiled):
    first = kernels.library([80], variants=SMALL)
    written = first.stat().st_mtime_ns
    assert kernels.library([80, 80], variants=[attention(FLOAT16, 9, 12)]).stat().st_mtime_ns == written
    assert kernels.library([80, 90], variants=SMALL) != first
    assert compiled == [80, 80, 90, 90, 90]


@pytest.mark.parametrize(
    ("folder", "name", "compilations"), [("DEVICE", "ptx.cuh", 4), ("LAUNCHER", "driver.c", 2)]
)
def test_a_changed_source_makes_a_new_library(compiled, tmp_path, monkeypatch, folder, name, compilations):
    copy = Path(shutil.copytree(getattr(build, folder), tmp_path / folder))
    monkeypatch.setattr(build, folder, copy)
    first = kernels.library([80], variants=SMALL)
    (copy / name).write_bytes((copy / name).read_bytes() + b"\n")
    assert kernels.library([80], variants=SMALL) != first
    assert len(compiled) == compilations


def test_racing_first_uses_all_get_a_whole_library(compiled, cache):
    with ThreadPoolExecutor(3) as pool:
        entries = pool.map(lambda _: ctypes.CDLL(kernels.library([80], variants=SMALL)), range(3))
        assert all(hasattr(library, "RegisterCustomOps") for library in entries)
    assert sorted(path.suffix for path in cache.iterdir()) == [".cubin", ".cubin", ".so"]


@pytest.mark.parametrize(
    ("sizes", "compiled_sizes"),
    [
        ((80, 80), [(80, 80)]),
        ((192, 100), [(192, 112)]),
        ((None, 64), [(64, 64), (256, 256)]),
        ((None, None), [(64, 64), (128, 128), (256, 256)]),
    ],
)
def test_the_sizes_that_a_variant_compiles(sizes, compiled_sizes):
    images = [dict(image.settings) for image in FLASH_DECODE.images([attention(FLOAT16, *sizes)], 90)]
    assert [(i["KEY_SIZE"], i["VALUE_SIZE"]) for i in images if i["TEAM_WARPS"] == 1] == compiled_sizes


@pytest.mark.parametrize("variant", [attention(FLOAT16, 257, 64), attention(ir.DataType.DOUBLE, 64, 64)])
def test_a_variant_outside_the_contract(variant):
    with pytest.raises(WorkbenchError, match="heads of up to 256"):
        kernels.library([90], variants=[variant])


@pytest.mark.parametrize(
    ("architectures", "message"),
    [([70, 90], "Turing"), ([81], "does not compile for sm_81"), ([], "at least one")],
)
def test_an_architecture_that_cannot_be_built(architectures, message):
    with pytest.raises(kernels.KernelUnavailable, match=message):
        kernels.library(architectures, variants=SMALL)


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-cc", "needs a C compiler"), ("false", "cannot build")]
)
def test_without_a_working_c_compiler(compiled, cache, monkeypatch, compiler, message):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(kernels.KernelUnavailable, match=message):
        kernels.library([80], variants=SMALL)
    assert all(path.suffix == ".cubin" for path in cache.iterdir())


@pytest.mark.parametrize("architectures", [[80], None])
def test_without_the_cuda_bindings(monkeypatch, architectures):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(kernels.KernelUnavailable, match="doctor --fix"):
        kernels.library(architectures, variants=SMALL)


def test_a_cache_that_cannot_be_written(cache):
    cache.parent.write_text("a file")
    with pytest.raises(kernels.KernelUnavailable, match="Set WORKBENCH_CACHE"):
        kernels.library([80], variants=SMALL)


def test_importing_loads_no_cuda():
    script = "import sys, workbench.kernels; sys.exit(any(name.startswith('cuda.') for name in sys.modules))"
    subprocess.run([sys.executable, "-c", script], check=True)
