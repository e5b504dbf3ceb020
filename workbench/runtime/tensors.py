"""Passing arrays in and out of a session, also of the types that NumPy lacks, such as bfloat16."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from workbench.errors import RunError
from workbench.runtime.providers import runtime_message

Feed = Mapping[str, Any]  # arrays; a list of arrays for a sequence


def run(session: ort.InferenceSession, feed: Feed) -> dict[str, Any]:
    names = [output.name for output in session.get_outputs()]
    exotic = any(
        "bfloat16" in v.type or "float8" in v.type for v in (*session.get_inputs(), *session.get_outputs())
    )
    try:
        if exotic:
            values = session.run_with_ort_values(names, {name: to_value(a) for name, a in feed.items()})
            return dict(zip(names, map(to_array, values), strict=True))
        return dict(zip(names, session.run(names, feed), strict=True))
    except Exception as error:  # its exceptions share no base class
        raise RunError(f"It fails to run: {runtime_message(error)}.") from error


def is_plain_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUS"


def as_bits(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.view(f"u{array.dtype.itemsize}") if array.dtype.kind == "V" else array


def to_value(array: np.ndarray[Any, Any]) -> ort.OrtValue:
    """A view of `array`, which must outlive it."""
    if array.dtype.kind == "V":
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            as_bits(array), int(ir.DataType.from_numpy(array.dtype))
        )
    return ort.OrtValue.ortvalue_from_numpy(array)


def to_array(value: ort.OrtValue) -> np.ndarray[Any, Any]:
    """A copy of a tensor that is on the CPU."""
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(raw, ir.DataType(value.element_type()).numpy()).reshape(value.shape())
