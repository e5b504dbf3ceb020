"""The user's own inputs: read, checked against the model, and cast to its types."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.files import PathLike, note_input, user_path
from workbench.interface import Input
from workbench.interface.roles import describe

UserInputs = Mapping[str, Any] | PathLike


def read(inputs: UserInputs, model: ir.Model) -> dict[str, Any]:
    if not isinstance(inputs, Mapping | str | os.PathLike):
        raise WorkbenchError(
            f"Inputs are an .npz file or a dict of arrays by name, not {type(inputs).__name__}."
        )
    given = inputs if isinstance(inputs, Mapping) else read_npz(inputs)
    values = {value.name or "": value for value in model.graph.inputs}
    if values and not given and not isinstance(inputs, Mapping):
        raise WorkbenchError(f"{inputs} holds no arrays. Leave it out to have all inputs generated.")
    for name in given.keys() - values.keys():
        raise unknown("input", name, values)
    return {name: _conformed(describe(values[name]), array) for name, array in given.items()}


def read_npz(source: PathLike) -> dict[str, npt.NDArray[Any]]:
    note_input(path := user_path(source))
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise WorkbenchError(f"Cannot read the inputs {path}: {error.strerror}.") from error
    except MemoryError as error:
        raise WorkbenchError(f"The inputs {path} do not fit in memory. {error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise WorkbenchError(
            f"{path} is not an .npz file of plain arrays. Write it with numpy.savez(path, NAME=array, ...)."
        ) from error


def _conformed(item: Input, given: Any) -> Any:
    """The user's array in the input's type. NumPy's defaults, float64 and int64, are taken where they fit."""
    if item.is_sequence:
        if not (isinstance(given, list | tuple) or np.ndim(given)):
            raise WorkbenchError(f"The input {item.name!r} is a sequence. Give it as a list of arrays.")
        return [_conformed(replace(item, is_sequence=False, axes=None), element) for element in given]
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise WorkbenchError(f"The input {item.name!r} has rows of different lengths. Pad them.") from error
    if item.axes is not None and (
        array.ndim != len(item.axes)
        or any(
            isinstance(want, int) and want != got for want, got in zip(item.axes, array.shape, strict=True)
        )
    ):
        raise WorkbenchError(f"The input {item.name!r} has shape {list(array.shape)}, not {list(item.axes)}.")
    fits = (array.dtype.kind in "OUS") == (item.dtype == ir.DataType.STRING)
    fits &= array.dtype.kind not in "VMmc" or array.dtype.kind == item.dtype.numpy().kind == "c"
    if fits and (item.dtype.is_integer() or item.dtype == ir.DataType.BOOL):
        fits = array.dtype.kind in "biu" and np.array_equal(cast(array, item.dtype), array)
    if not fits and array.dtype != item.dtype.numpy():
        raise WorkbenchError(
            f"The input {item.name!r} holds {array.dtype}, but the model takes {item.dtype.numpy()}."
        )
    return cast(array, item.dtype)


def cast(array: Any, dtype: ir.DataType | None) -> Any:
    if dtype is None or not isinstance(array, np.ndarray):
        return array
    if dtype == ir.DataType.STRING:
        return np.vectorize(_as_text, [object])(array)
    if dtype.is_floating_point() and array.dtype.kind == "f" and array.itemsize > dtype.itemsize:
        largest = float(ml_dtypes.finfo(dtype.numpy()).max)  # a finite mask stays finite
        array = np.where(np.isfinite(array), array.clip(-largest, largest), array)
    return np.asarray(array, dtype.numpy(), order="C")


def _as_text(element: object) -> str:
    return element.decode(errors="replace") if isinstance(element, bytes) else str(element)
