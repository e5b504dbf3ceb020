"""Execution providers: their names, whether each really works here, and how to mend those that do not."""

import contextlib
import functools
import io
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from workbench.errors import WorkbenchError, unknown
from workbench.runtime import builds, old_releases, plugins

PROVIDERS = {
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "rocm": "ROCMExecutionProvider",
    "cann": "CANNExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
# Other providers can be named too, but "auto" leaves them alone. A plugin's is added when it is loaded.
FULL_NAMES = dict(PROVIDERS)


class _Labels(dict[str, str]):
    def __missing__(self, name: str) -> str:
        """A stored result may come from a provider that this machine does not know."""
        return name


LABELS = _Labels(cuda="CUDA", tensorrt="TensorRT", migraphx="MIGraphX", rocm="ROCm", cann="CANN", cpu="CPU")
_RUN_ON_HARDWARE = ("cpu", "cuda", "openvino")


def _learn(full_names: Iterable[str]) -> None:
    for full in full_names:
        label = full.replace("ExecutionProvider", "")
        FULL_NAMES.setdefault(label.lower(), full)
        LABELS.setdefault(label.lower(), label)


_learn([*ort.get_all_providers(), "NvTensorRTRTXExecutionProvider"])

_NEEDS = {
    "cuda": f"It needs an NVIDIA GPU and the GPU build, which `{builds.FIX}` installs.",
    "tensorrt": (
        f"It needs an NVIDIA GPU, the GPU build from `{builds.FIX}`, "
        "and the libraries of TensorRT 10, not 11, on the library path."
    ),
    "migraphx": f"It needs an AMD GPU, ROCm and onnxruntime-migraphx: `{builds.FIX} --provider migraphx`.",
    "rocm": "ONNX Runtime dropped it in 1.23; on an AMD GPU use the provider migraphx.",
    "cann": f"It needs an Ascend device, CANN and onnxruntime-cann: `{builds.FIX} --provider cann`.",
    "openvino": f"It needs onnxruntime-openvino: `{builds.FIX} --provider openvino`.",
    "dml": f"It needs Windows and onnxruntime-directml: `{builds.FIX} --provider dml`.",
    "nvtensorrtrtx": "It needs an NVIDIA RTX card and the plugin onnxruntime-ep-nv-tensorrt-rtx.",
    "cpu": f"Install it again with `{builds.FIX} --provider cpu`.",
}
# These refuse 1 and 0 for a switch, at least in some releases. The others take those.
_SWITCH = re.compile(
    r"(trt|migraphx)_(\w+_enable|\w*use_native_calibration_table|exhaustive_tune|dump_subgraphs|force_\w+"
    r"|layer_norm_fp32_fallback|detailed_build_log|dump_ep_context_model|engine_hw_compatible)"
)
_OPENVINO_SWITCH = re.compile(r"(enable|disable)_\w+")
# By default CUDA multiplies float32 as TF32, CANN computes it in float16 by its fastest formulas,
# and OpenVINO in float16 on a GPU.
_EXACT = {
    "cuda": {"use_tf32": "0"},
    "cann": {"precision_mode": "must_keep_origin_dtype", "op_select_impl_mode": "high_precision"},
    "openvino": {"precision": "ACCURACY"},
}
_TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
_PROBE = '<ir_version: 8, opset_import: ["": 17]> probe (float[4] x) => (float[4] y) { y = Mul(x, x) }'


class Unavailable(WorkbenchError):
    """The provider that was named does not work on this machine."""


def short_name(name: str) -> str:
    """A key of `FULL_NAMES` or "auto", from a short or a full name in any letter case."""
    key = str(name).strip().lower().replace("executionprovider", "")
    if key != "auto" and key not in FULL_NAMES:
        _load_plugins()
        if key not in FULL_NAMES:
            raise WorkbenchError(f"{unknown('provider', name, ['auto', *FULL_NAMES])}{_plugin_failures()}")
    return key


def _load_plugins() -> None:
    plugins.load()
    _learn(plugins.DEVICES)


def _plugin_failures() -> str:
    return "".join(
        f" The plugin {source} does not work: {runtime_message(why)}."
        for source, why in plugins.FAILURES.items()
    )


def others_installed() -> list[str]:
    """What this build and the plugins have beyond `PROVIDERS`. Every build lists Azure, which is a client."""
    _load_plugins()
    found = dict.fromkeys(map(short_name, (*ort.get_available_providers(), *plugins.DEVICES)))
    return [name for name in found if name not in (*PROVIDERS, "azure")]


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
    if provider in ("cuda", "tensorrt") and (misfit := builds.cuda_misfit()):
        return misfit
    return _NEEDS.get(
        provider, f"It needs a build of ONNX Runtime, or a plugin, with {FULL_NAMES[provider]}."
    )


def prepare_worker(provider: str) -> None:
    """TensorRT has no option against TF32. It reads this variable, as CUDA's libraries do."""
    if provider == "tensorrt":
        os.environ.setdefault(_TF32_OVERRIDE, "0")


def remarks(provider: str) -> list[str]:
    """What a reader of any result from this provider should know."""
    found = [f"ONNX Workbench has never been tested on hardware with {LABELS[provider]}."]
    if provider == "tensorrt" and _TF32_OVERRIDE not in os.environ:
        found.append(f"TensorRT ran without TF32, also while it was timed. {_TF32_OVERRIDE}=1 allows it.")
    return [] if provider in _RUN_ON_HARDWARE else found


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
    switch, on, off = (
        (_OPENVINO_SWITCH, "true", "false") if provider == "openvino" else (_SWITCH, "True", "False")
    )
    spelled = {
        key: {"1": on, "0": off}.get(value, value) if switch.fullmatch(key) else value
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


def open_session(
    model: Path | bytes, provider: str, options: Mapping[str, str], settings: ort.SessionOptions | None = None
) -> ort.InferenceSession:
    """It raises whatever ONNX Runtime does, and that may also leave the provider out without a word."""
    spelled = chain_options(provider, options)
    if not (devices := plugins.DEVICES.get(FULL_NAMES[provider])):
        return ort.InferenceSession(model, settings, chain(provider), spelled, enable_fallback=0)
    settings = settings or ort.SessionOptions()
    if (number := int(spelled[0].pop("device_id", 0))) >= len(devices):
        raise ValueError(f"the plugin lists {len(devices)} devices, counted from 0")
    if not settings.has_providers():  # the caller may have used them for an earlier session
        settings.add_provider_for_devices([devices[number]], spelled[0])
    return ort.InferenceSession(model, settings, enable_fallback=0)


@functools.cache
def trouble(provider: str) -> str | None:
    """Why the provider does not work here, or None where a model has run on it."""
    if provider == "cpu":
        return None
    if FULL_NAMES[provider] not in ort.get_available_providers() and (absence := _absence(provider)):
        return absence
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said):  # where ONNX Runtime reports the libraries that it lacks
            if provider in ("cuda", "tensorrt"):
                ort.preload_dlls()
            session = _probe(provider, {})
    except Exception as error:  # its exceptions share no base class
        return f"it fails to start ({runtime_message(error)}). {advice(provider)}"
    if session is None:
        detail = said.getvalue().partition("\n")[0] or "its libraries do not load"
        return f"it fails to start ({detail}). {advice(provider)}"
    try:  # a session starts even on a card for which the build has no code
        session.run(None, {"x": np.ones(4, np.float32)})
    except Exception as error:
        return f"it starts, but cannot run a model ({runtime_message(error)}). {advice(provider)}"
    return None


def _absence(provider: str) -> str | None:
    """For a provider that the build lacks: why no plugin stands in for it, or None if one does."""
    if (package := builds.PACKAGES.get(provider)) and builds.is_overwritten(package):
        return (
            f"another build has overwritten {package}. Repair it with `{builds.FIX} --provider {provider}`."
        )
    _load_plugins()
    if (devices := plugins.DEVICES.get(FULL_NAMES[provider])) is None:
        return f"this build of ONNX Runtime lacks it. {advice(provider)}"
    return None if devices else f"it has no device.{_plugin_failures()}"


def starts(provider: str, options: Mapping[str, str]) -> bool:
    """Whether a model that surely runs gets this provider. ONNX Runtime may raise instead."""
    return _probe(provider, options) is not None


def _probe(provider: str, options: Mapping[str, str]) -> ort.InferenceSession | None:
    quiet = ort.SessionOptions()
    quiet.log_severity_level = 3  # a provider need not take the probe's node
    session = open_session(onnx.parser.parse_model(_PROBE).SerializeToString(), provider, options, quiet)
    return session if FULL_NAMES[provider] in session.get_providers() else None


def runtime_message(error: BaseException | str) -> str:
    """An ONNX Runtime error on one line, without its status code and C++ locations.

    If a later release would run the model, it says which.
    """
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
    short = (text[:400] + "...") if len(text) > 400 else text.rstrip(". ") or type(error).__name__
    fault = old_releases.behind(text)
    return f"{short}. {fault.sentence.removesuffix('.')}" if fault else short
