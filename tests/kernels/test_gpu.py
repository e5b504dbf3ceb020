"""What only a real card can show."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxruntime import OrtValue

from tests.kernels.calls import (
    BFLOAT16,
    TOLERANCES,
    Backend,
    assert_matches,
    attention,
    random_call,
    spread_call,
)
from workbench import kernels

pytestmark = pytest.mark.gpu

SIZES = [(64, 64), (80, 80), (96, 96), (128, 128), (128, 128), (256, 256), (192, 128), (40, 72), (100, 250)]


@pytest.mark.parametrize(
    ("dtype", "use_tf32"), [(np.float16, 1), (BFLOAT16, 1), (np.float32, 0), (np.float32, 1)]
)
def test_a_spread_of_large_calls(gpu, dtype, use_tf32):
    for seed in range(40):
        gpu.check(spread_call(1000 + seed + 40 * use_tf32, dtype, SIZES, longest=6000), use_tf32=use_tf32)


def test_use_tf32_is_obeyed(gpu):
    call = random_call(np.float32, 1, 2, 2, 100, 300, 64)
    expected, _ = call.expected()
    errors = [
        np.linalg.norm(gpu.run(call, use_tf32=flag)[0] - expected) / np.linalg.norm(expected)
        for flag in (0, 1)
    ]
    assert errors[0] < TOLERANCES["float32"] < errors[1]


@pytest.mark.parametrize(("queries", "splits"), [(1, 0), (1, 4), (1, 13), (1, 400), (50, 7)])
def test_threads_that_share_a_session_all_get_the_same_bits(gpu, queries, splits):
    calls = [
        random_call(np.float16, 1, 8, 2, queries, 9001, 64, seed=seed, splits=splits) for seed in range(4)
    ]
    session = gpu.session(calls[0].model())

    def repeat(call):
        first, *others = (session.run(None, call.feeds) for _ in range(20))
        assert_matches(first, call)
        assert all(other[0].tobytes() == first[0].tobytes() for other in others)

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(repeat, calls))


@pytest.mark.parametrize("splits", [1, 4, 13, 400])
def test_a_cuda_graph_replays_on_new_inputs(gpu, splits):
    def make_call(seed):
        limit = np.array([30_001 - 7000 * seed], np.int32)
        return random_call(np.float16, 1, 8, 1, 1, 30_001, 64, seed=seed, terms=[limit], splits=splits)

    session = gpu.session(make_call(0).model(), enable_cuda_graph=1)
    binding = session.io_binding()
    inputs = {name: OrtValue.ortvalue_from_numpy(array, "cuda") for name, array in make_call(0).feeds.items()}
    output = OrtValue.ortvalue_from_shape_and_type([1, 8, 1, 64], np.float16, "cuda")
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("o", output)
    for call in map(make_call, range(4)):
        for name, array in call.feeds.items():
            inputs[name].update_inplace(array)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert_matches([output.numpy()], call)


def test_more_than_2_to_the_31_elements(gpu):
    """Each head repeats its keys 6000 times, which changes no result. The last starts past 2^31."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or torch.cuda.mem_get_info()[0] < 16 << 30:
        pytest.skip("needs a CUDA build of PyTorch and 16 GiB on the card")
    call = random_call(np.float16, 1, 4, 4, 1, 1024, 128)
    session = gpu.session(call.model())
    binding = session.io_binding()
    binding.bind_cpu_input("q", call.q)
    long = {name: torch.from_numpy(call.feeds[name]).cuda().repeat(1, 1, 6000, 1) for name in "kv"}
    for name, tensor in long.items():
        binding.bind_input(name, "cuda", 0, np.float16, tensor.shape, tensor.data_ptr())
    binding.bind_output("o")
    torch.cuda.synchronize()
    session.run_with_iobinding(binding)
    assert_matches(binding.copy_outputs_to_cpu(), call, tolerance=1e-3)


def test_two_libraries_in_one_process(gpu):
    small = Backend(str(kernels.library(variants=[attention(ir.DataType.FLOAT16, 64, 64)])), gpu.provider)
    call = random_call(np.float16, 1, 2, 1, 1, 999, 64)
    sessions = [backend.session(call.model()) for backend in (small, gpu, small)]
    del sessions[0]
    for session in sessions:
        assert_matches(session.run(None, call.feeds), call)


def test_a_library_for_several_cards_picks_this_ones_code(gpu):
    both = kernels.library(
        [80, kernels.toolchain.card_architecture(0)], variants=[attention(ir.DataType.FLOAT16, 64, 64)]
    )
    Backend(str(both), gpu.provider).check(random_call(np.float16, 1, 2, 1, 1, 999, 64))


PLAIN_SCRIPT = """
import sys
sys.modules["workbench"] = sys.modules["cuda"] = sys.modules["triton"] = None  # importing one now fails
import numpy, onnxruntime

onnxruntime.preload_dlls()
options = onnxruntime.SessionOptions()
options.register_custom_ops_library("./libflashdecode.so")
session = onnxruntime.InferenceSession("model.onnx", options, ["CUDAExecutionProvider"])
numpy.save("output.npy", session.run(None, dict(numpy.load("inputs.npz")))[0])
"""


def test_a_plain_script_needs_only_the_library(gpu, tmp_path):
    call = random_call(np.float16, 1, 8, 2, 1, 5000, 128)
    onnx.save(call.model(), tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", **call.feeds)
    (tmp_path / "libflashdecode.so").write_bytes(kernels.library().read_bytes())
    subprocess.run([sys.executable, "-c", PLAIN_SCRIPT], cwd=tmp_path, check=True)
    assert_matches([np.load(tmp_path / "output.npy")], call)
