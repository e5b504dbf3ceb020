import onnx_ir as ir
import onnxruntime
import pytest

from tests.kernels.calls import Backend, attention
from tests.kernels.emulated import CARDS, Emulated
from workbench import kernels
from workbench.ops import APPEND_HEADS, SWIGLU

EMULATED_VARIANTS = [
    attention(ir.DataType.FLOAT16, 32, 32),
    attention(ir.DataType.BFLOAT16, 48, 64),
    attention(ir.DataType.FLOAT, 32, 32),
    *APPEND_HEADS.usual_variants(),
    *SWIGLU.usual_variants(),
]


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
