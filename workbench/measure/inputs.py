"""Inputs to measure with: the user's, completed by generated ones that the model can really take."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx_ir as ir
import psutil

from workbench.errors import WorkbenchError, unknown
from workbench.files import PathLike, user_path
from workbench.graph import kv_cache, signature, tables
from workbench.graph.facts import Facts
from workbench.graph.signature import Input, Role
from workbench.measure.dimensions import Dimensions, Kind, Sizes
from workbench.model import Model, ModelSource, load

Array = npt.NDArray[Any]
UserInputs = Mapping[str, Any] | PathLike

# Small odd sizes, since a rewrite that is right for one token and one row can be wrong for several.
_PADDED_BATCH = {Kind.BATCH: 2, Kind.NEW: 7, Kind.PAST: 6}
_EMPTY_CACHE = {Kind.BATCH: 1, Kind.NEW: 5, Kind.PAST: 0}
_SHORT = {Kind.TOTAL: 16}  # for a model with a limit that does not show in its graph


@dataclass(frozen=True, eq=False)
class InputSet:
    dims: dict[str, int]
    arrays: dict[str, Any]
    total: int  # past plus new tokens

    def for_model(self, model: Model) -> dict[str, Any]:
        """The arrays as this model takes them: `fp16` may have changed types, and `static-cache` lengths."""
        inputs = [(value.name or "", value) for value in model.ir.graph.inputs]
        arrays = {
            name: _cast(self.arrays[name], value.dtype) for name, value in inputs if name in self.arrays
        }
        cache = kv_cache.find(model.ir)
        if capacity := cache.static_length:
            for name, value in inputs:
                if value is cache.mask or value in cache.presents:
                    arrays[name] = _padded(
                        arrays[name], 1 if value is cache.mask else kv_cache.LENGTH_AXIS, capacity
                    )
        return arrays


def open_dimensions(model: ModelSource, dims: Mapping[str, int] | None = None) -> dict[str, int]:
    """The dimensions that can be chosen, each with the size that a measurement would use."""
    maker = InputMaker(load(model))
    sizes = maker.sizes(maker.dimensions.check(dims or {})).by_label
    return {label: sizes[label] for label in maker.dimensions.free_labels}


def make_inputs(model: ModelSource, dims: Mapping[str, int] | None = None, seed: int = 0) -> dict[str, Any]:
    """Valid random inputs for the model, by name."""
    maker = InputMaker(loaded := load(model))
    return maker.generate(maker.sizes(maker.dimensions.check(dims or {})), seed).for_model(loaded)


class InputMaker:
    def __init__(self, model: Model) -> None:
        self._model, self._facts = model, Facts(model.ir)
        self.dimensions = Dimensions(model.ir, self._facts)

    def sizes(self, given: Mapping[str, int]) -> Sizes:
        return self.dimensions.solve(given, self.dimensions.kinds_of(self._model.origin.dims))

    def sets(
        self, after: Model, dims: Mapping[str, int], inputs: UserInputs | None, short: bool = False
    ) -> list[InputSet]:
        """The set to time and judge with and, unless the user gave inputs, others to judge with."""
        pinned = self._pinned_by(after)
        capacities = (self.dimensions.capacity, kv_cache.find(after.ir).static_length)
        self.dimensions.capacity = min(filter(None, capacities), default=None)
        chosen = _agreeing(self.dimensions.check(dims), pinned, "the second model")
        if inputs is not None:
            arrays = self._checked(inputs if isinstance(inputs, Mapping) else read_npz(inputs))
            shapes = {name: array.shape for name, array in arrays.items() if isinstance(array, np.ndarray)}
            sizes = self.sizes(_agreeing(chosen, self._labelled(shapes), "the inputs"))
            return [self.generate(sizes, seed=0, given=arrays)]
        unrelated = {
            label: size for label, size in chosen.items() if not self.dimensions.kinds_of({label: size})
        }
        others = [_PADDED_BATCH, *([_EMPTY_CACHE] if self.dimensions.has_cache else [])]
        return [
            self.generate(self.dimensions.solve(chosen, _SHORT) if short else self.sizes(chosen), seed=0),
            *(
                self.generate(self.dimensions.solve(unrelated | pinned, wishes), seed, padded=True)
                for seed, wishes in enumerate(others, start=1)
            ),
        ]

    def generate(
        self, sizes: Sizes, seed: int, given: Mapping[str, Any] | None = None, padded: bool = False
    ) -> InputSet:
        missing = [item for item in self.dimensions.inputs if item.name not in (given or {})]
        for item in missing:
            if item.axes is None and not item.is_sequence:
                raise WorkbenchError(f"The input {item.name!r} declares no shape. Give it in an .npz file.")
        needed = sum(
            math.prod(sizes.shapes[item.name]) * np.dtype(item.dtype.numpy()).itemsize for item in missing
        )
        if needed * 4 > (memory := psutil.virtual_memory().total):  # they are held here and in the worker
            raise WorkbenchError(
                f"Inputs of these sizes take {needed / 1e9:,.1f} GB, too much for {memory / 1e9:.0f} GB "
                "of memory. Choose smaller dimensions."
            )
        random, arrays = np.random.default_rng(seed), dict(given or {})
        for item in missing:
            shape = sizes.shapes[item.name]
            if item.is_sequence:
                arrays[item.name] = [self._values(item, shape or (4,), sizes, random) for _ in range(3)]
            else:
                arrays[item.name] = self._values(item, shape, sizes, random)
                if padded and item.role in (Role.MASK, Role.ADDITIVE_MASK):
                    _pad_last_row(arrays[item.name], item, sizes)
        return InputSet(sizes.by_label, arrays, sizes.total)

    def _values(
        self, item: Input, shape: tuple[int, ...], sizes: Sizes, random: np.random.Generator
    ) -> Array:
        dtype = item.dtype.numpy()
        if (constant := constant_for(item.role, sizes.past, sizes.total)) is not None:
            return np.full(shape, constant, dtype)
        if item.role is Role.POSITIONS and shape:
            return np.broadcast_to(np.arange(shape[-1]) + sizes.past, shape).astype(dtype, order="C")
        if item.dtype == ir.DataType.STRING:
            return np.asarray(random.choice(["one", "small", "model", "runs"], shape), dtype=object)
        if item.dtype == ir.DataType.BOOL:
            return np.asarray(random.random(shape) < 0.5)
        if not item.dtype.is_integer():
            return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype, copy=False)
        rows = tables.rows_indexed_by(item.value, self._facts, self._model.ir)
        if rows is None:  # small and positive suits a count, a size and a divisor alike
            low, high = (0, 128) if item.dtype.bitwidth == 8 else (1, 2 if "type" in item.name else 8)
        else:
            low, high = 0, min(rows, int(ml_dtypes.iinfo(dtype).max))
        values = np.asarray(random.integers(low, high, shape)).astype(dtype)
        if values.size and not values.any():
            values.flat[0] = high - 1
        return values

    def _checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        values = {value.name or "": value for value in self._model.ir.graph.inputs}
        for name in given.keys() - values.keys():
            raise unknown("input", name, values)
        return {name: _conformed(signature.describe(values[name]), array) for name, array in given.items()}

    def _pinned_by(self, after: Model) -> dict[str, int]:
        """The sizes that the second model has fixed, as `fix-dims` does."""
        known = {value.name for value in self._model.ir.graph.inputs}
        inputs = kv_cache.inputs_as_growing(after.ir)
        if extra := [item.name for item in inputs if item.name not in known]:
            raise WorkbenchError(
                f"The models cannot be compared: only the second has the input {extra[0]!r}."
            )
        return self._labelled({item.name: item.axes or () for item in inputs})

    def _labelled(self, shapes: Mapping[str, tuple[int | str, ...]]) -> dict[str, int]:
        found: dict[str, int] = {}
        for item in sorted(self.dimensions.inputs, key=lambda item: item.role is Role.MASK):
            for label, size in zip(item.axes or (), shapes.get(item.name, ()), strict=False):
                if isinstance(label, str) and isinstance(size, int):
                    found.setdefault(label, size)
        return found


def constant_for(role: Role, past: int, total: int) -> int | None:
    """What fills an input of this role, where the lengths alone decide that."""
    return {
        Role.MASK: 1,
        Role.ADDITIVE_MASK: 0,
        Role.FACTOR: 1,
        Role.USE_CACHE: int(past > 0),
        Role.LENGTH: total,
        Role.PAST_LENGTH: past,
        Role.LAST_POSITION: total - 1,
    }.get(role)


def read_npz(source: PathLike) -> dict[str, Array]:
    path = user_path(source)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise WorkbenchError(f"Cannot read the inputs {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, ValueError) as error:
        raise WorkbenchError(
            f"{path} is no .npz of plain arrays. Write it with numpy.savez(path, NAME=array, ...)."
        ) from error


def _conformed(item: Input, given: Any) -> Any:
    """The user's array in the input's type. NumPy's defaults, float64 and int64, are taken where they fit."""
    if item.is_sequence:
        return [_cast(np.asarray(element), item.dtype) for element in given]
    array = np.asarray(given)
    if item.axes is not None and (
        array.ndim != len(item.axes)
        or any(
            isinstance(want, int) and want != got for want, got in zip(item.axes, array.shape, strict=True)
        )
    ):
        raise WorkbenchError(f"The input {item.name!r} has shape {list(array.shape)}, not {list(item.axes)}.")
    fits = (array.dtype.kind in "OUS") == (item.dtype == ir.DataType.STRING)
    fits &= array.dtype.kind != "V" or array.dtype == item.dtype.numpy()
    if fits and (item.dtype.is_integer() or item.dtype == ir.DataType.BOOL):
        fits = array.dtype.kind in "biu" and np.array_equal(_cast(array, item.dtype), array)
    if not fits:
        raise WorkbenchError(
            f"The input {item.name!r} holds {array.dtype}, but the model takes {item.dtype.numpy()}."
        )
    return _cast(array, item.dtype)


def _cast(array: Any, dtype: ir.DataType | None) -> Any:
    if dtype is None or not isinstance(array, np.ndarray):
        return array
    if dtype == ir.DataType.STRING:
        return array.astype(str).astype(object)
    if dtype.is_floating_point() and array.dtype.kind == "f" and array.itemsize > dtype.itemsize:
        largest = float(ml_dtypes.finfo(dtype.numpy()).max)  # a finite mask stays finite
        array = np.where(np.isfinite(array), array.clip(-largest, largest), array)
    return np.asarray(array, dtype.numpy(), order="C")


def _padded(array: Array, axis: int, capacity: int) -> Array:
    if (room := capacity - array.shape[axis]) < 0:
        raise WorkbenchError(
            f"{array.shape[axis]} tokens do not fit the static cache, which holds {capacity}."
        )
    return np.pad(array, [(0, room * (at == axis)) for at in range(array.ndim)])


def _agreeing(chosen: Mapping[str, int], fixed: Mapping[str, int], source: str) -> dict[str, int]:
    for label in chosen.keys() & fixed.keys():
        if chosen[label] != fixed[label]:
            raise WorkbenchError(f"{label} is {fixed[label]} in {source}, so it cannot be {chosen[label]}.")
    return {**chosen, **fixed}


def _pad_last_row(mask: Array, item: Input, sizes: Sizes) -> None:
    """Hide two keys of the last row, on the side that leaves every query something to see."""
    if mask.ndim < 2 or mask.shape[0] < 2 or mask.shape[-1] < 4:
        return
    columns = slice(0, 2) if sizes.past > 2 else slice(-2, None)
    mask[-1, ..., columns] = 0 if item.role is Role.MASK else ml_dtypes.finfo(mask.dtype).min
