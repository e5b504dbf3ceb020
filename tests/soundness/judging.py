"""Running a model before and after, and saying how the two differ."""

import numpy as np
import onnx
import onnxruntime as ort

LOSSLESS = (
    "cleanup",
    "fuse:target=ort",
    "fuse:target=onnx",
    "gather-rewrite",
    "compile",
    *(f"flash-decoding:splits={count}" for count in ("auto", 2, 3, 64)),
    "flash-decoding:splits=3,inline=true",
    *(f"zero-point:dtype={dtype}" for dtype in ("uint8", "int8", "int32", "float16", "float32")),
)
# Of the largest finite number in the tensor.
ROUNDING = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-7}


def session(proto, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])


def difference(got, want, slack=1):
    """How a tensor, or a list or map of them, differs by more than `slack` times rounding; or None."""
    if isinstance(want, dict):
        return difference(sorted(got.items()), sorted(want.items()), slack)
    if isinstance(want, list | tuple):
        if len(got) != len(want):
            return f"{len(got)} items for {len(want)}"
        found = (difference(a, b, slack) for a, b in zip(got, want, strict=True))
        return next((f"[{index}] {words}" for index, words in enumerate(found) if words), None)
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} for {want.dtype}{list(want.shape)}"
    if want.dtype.name in ROUNDING:
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        room = slack * ROUNDING[want.dtype.name] * scale
        wrong = ~np.isclose(got.astype(float), want.astype(float), rtol=0, atol=room, equal_nan=True)
    else:
        wrong = got != want
    if not np.any(wrong):
        return None
    return f"{np.sum(wrong)} of {want.size} differ, such as {got[wrong][0]} for {want[wrong][0]}"


def fault_in_file(before, after):
    """How the rewritten model is invalid or has another interface, if it is or has."""

    def interface(graph):
        return [
            [(value.name, value.type.WhichOneof("value"), value.type.tensor_type.elem_type) for value in side]
            for side in (graph.input, graph.output)
        ]

    if interface(after.graph) != interface(before.graph):
        return f"its inputs and outputs are {interface(after.graph)}"
    return (complaint := _checked(after)) and not _checked(before) and complaint


def _checked(proto):
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"the checker says: {error}"
    return None
