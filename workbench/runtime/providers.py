"""Execution providers: their names, whether each really works here, and how to mend those that do not."""

import contextlib
import functools
import importlib.metadata
import io
import re
import shutil
from collections.abc import Mapping

import onnx
import onnxruntime as ort

from workbench.errors import WorkbenchError, unknown

PROVIDERS = {
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "rocm": "ROCMExecutionProvider",
    "cann": "CANNExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
# ONNX Runtime's other providers can be named too, but "auto" and `doctor` leave them alone.
_OTHERS = {
    full.removesuffix("ExecutionProvider").lower(): full
    for full in ort.get_all_providers()
    if full not in PROVIDERS.values()
}
FULL_NAMES = PROVIDERS | _OTHERS
LABELS = {
    "cuda": "CUDA",
    "tensorrt": "TensorRT",
    "migraphx": "MIGraphX",
    "rocm": "ROCm",
    "cann": "CANN",
    "cpu": "CPU",
    **{name: full.removesuffix("ExecutionProvider") for name, full in _OTHERS.items()},
}

_GET_GPU_BUILD = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
_WHERE_TO_GET = {
    "cuda": f"It needs an NVIDIA GPU and the GPU build: {_GET_GPU_BUILD} cuda-bindings",
    "tensorrt": f"It needs an NVIDIA GPU, TensorRT's libraries and the GPU build: {_GET_GPU_BUILD}",
    "migraphx": "It needs an AMD GPU, ROCm, and AMD's onnxruntime-migraphx in place of onnxruntime.",
    "rocm": "ONNX Runtime dropped it in 1.23; on an AMD GPU use the provider migraphx.",
    "cann": "It needs an Ascend device, the CANN toolkit, and onnxruntime-cann in place of onnxruntime.",
    **{name: f"It needs a build of ONNX Runtime with {full}." for name, full in _OTHERS.items()},
}
# These two refuse 1 and 0 for a switch, at least in some releases. The others take those.
_SWITCH = re.compile(
    r"(trt|migraphx)_(\w+_enable|\w*use_native_calibration_table|exhaustive_tune|dump_subgraphs|force_\w+"
    r"|layer_norm_fp32_fallback|detailed_build_log|dump_ep_context_model|engine_hw_compatible)"
)
# By default CUDA multiplies float32 as TF32, and CANN computes it in float16 by its fastest formulas.
_EXACT = {
    "cuda": {"use_tf32": "0"},
    "cann": {"precision_mode": "must_keep_origin_dtype", "op_select_impl_mode": "high_precision"},
}


class Unavailable(WorkbenchError):
    """The provider that was named does not work on this machine."""


def short_name(name: str) -> str:
    """A key of `FULL_NAMES` or "auto", from a short or a full name in any letter case."""
    key = str(name).strip().lower().removesuffix("executionprovider")
    if key != "auto" and key not in FULL_NAMES:
        raise unknown("provider", name, ["auto", *FULL_NAMES])
    return key


def installed() -> list[str]:
    """The providers that this build lists, best first. The GPU build lists CUDA even with no GPU."""
    return [name for name, full in PROVIDERS.items() if full in ort.get_available_providers()]


def resolve(name: str) -> str:
    """The provider to use: the one named, if it works, or for "auto" the best that does."""
    key = short_name(name)
    if key == "auto":
        return next(candidate for candidate in PROVIDERS if trouble(candidate) is None)
    if reason := trouble(key):
        raise Unavailable(f"The {LABELS[key]} provider is not available: {reason}")
    return key


def advice(provider: str) -> str:
    """What the provider needs, and how to install it."""
    return _WHERE_TO_GET.get(provider, "Install it again: pip install --force-reinstall onnxruntime")


def why_only_cpu() -> str:
    """A sentence for the user whom "auto" has left on the CPU."""
    if shutil.which("nvidia-smi"):
        return f"This ran on the CPU, because CUDA does not work here: {trouble('cuda')}"
    return "This ran on the CPU, because no GPU was found."


def chain(provider: str) -> list[str]:
    """The provider, and those that take the nodes it leaves."""
    names = [provider, *(["cuda"] if provider == "tensorrt" else []), "cpu"]
    return [FULL_NAMES[name] for name in dict.fromkeys(names)]


def chain_options(provider: str, options: Mapping[str, str]) -> list[dict[str, str]]:
    """The options for each provider of `chain`, as it spells them. TensorRT's CUDA uses the same card."""
    spelled = {
        key: {"1": "True", "0": "False"}.get(value, value) if _SWITCH.fullmatch(key) else value
        for key, value in options.items()
    }
    card = {key: value for key, value in options.items() if key == "device_id"}
    return [spelled, *(card if name == PROVIDERS["cuda"] else {} for name in chain(provider)[1:])]


def exact_options(provider: str) -> dict[str, str]:
    """The options under which it computes in the model's own types."""
    return dict(_EXACT.get(provider, {}))


def output_device(provider: str) -> str:
    """Where outputs are bound. AMD's builds differ in what they call their device, so theirs come back."""
    return {"cuda": "cuda", "tensorrt": "cuda", "cann": "cann"}.get(provider, "cpu")


@functools.cache
def trouble(provider: str) -> str | None:
    """Why the provider does not work here, or None where a live session runs on it."""
    if provider == "cpu":
        return None
    if FULL_NAMES[provider] not in ort.get_available_providers():
        if provider in ("cuda", "tensorrt") and _has_package("onnxruntime-gpu"):
            return f"onnxruntime has overwritten the files of onnxruntime-gpu. Mend it: {_GET_GPU_BUILD}"
        return f"this build of ONNX Runtime lacks it. {_WHERE_TO_GET[provider]}"
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said):  # where ONNX Runtime reports the libraries that it lacks
            if provider in ("cuda", "tensorrt"):
                ort.preload_dlls()
            started = starts(provider, {})
    except Exception as error:  # its exceptions share no base class
        return f"it fails to start ({runtime_message(error)}). {_WHERE_TO_GET[provider]}"
    if not started:
        detail = said.getvalue().partition("\n")[0] or "its libraries do not load"
        return f"it fails to start ({detail}). {_WHERE_TO_GET[provider]}"
    return None


def starts(provider: str, options: Mapping[str, str]) -> bool:
    """Whether a model that surely runs gets this provider. ONNX Runtime may raise instead."""
    probe = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'
    )
    names, spelled = chain(provider), chain_options(provider, options)
    session = ort.InferenceSession(probe.SerializeToString(), None, names, spelled, enable_fallback=0)
    return names[0] in session.get_providers()


def runtime_message(error: BaseException) -> str:
    """An ONNX Runtime error on one line, without its status code and C++ locations."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(
        r"Non-zero status code returned while running (\S+) node\. Name:(\S+) Status Message:",
        r"\1 \2:",
        text,
    )
    text = re.sub(r"Load model from .*? failed: ?", "", text)
    text = re.sub(
        r"/\S+\.(?:cc|h|cu|cpp):\d+ (?:[\w:<>*&, ]+\(.*?\)(?: const)?(?: \[with .*?\])? )?", "", text
    )
    return (text[:400] + "...") if len(text) > 400 else text.rstrip(". ") or type(error).__name__


def _has_package(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))
