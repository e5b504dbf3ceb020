"""Inputs to measure with: the user's, completed by generated ones that the model can really take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import tables
from workbench.graph.facts import Facts
from workbench.interface import LENGTH_AXIS, Cache, Input, Kind, Role
from workbench.interface.dimensions import Sizes
from workbench.measure import memory, user_inputs
from workbench.measure.user_inputs import UserInputs, cast
from workbench.model import Model, ModelSource, load

Array = npt.NDArray[Any]

# Small odd sizes, since a rewrite that is right for one token and one row can be wrong for several.
_PADDED_BATCH = {Kind.BATCH: 2, Kind.NEW: 7, Kind.PAST: 6, Kind.ENCODED: 11}
_EMPTY_CACHE = {Kind.BATCH: 1, Kind.NEW: 5, Kind.PAST: 0}
_SHORT = {Kind.TOTAL: 16}  # for a model with a limit that does not show in its graph


@dataclass(frozen=True, eq=False)
class InputSet:
    dims: dict[str, int]
    arrays: dict[str, Any]
    total: int  # past plus new tokens

    def has_empty(self, cache: Cache) -> bool:
        return not any(self.arrays[name].size for name in cache.names)

    def for_model(self, model: Model) -> dict[str, Any]:
        """The arrays as this model takes them: `fp16` may have changed types, and `static-cache` lengths."""
        inputs = [(value.name or "", value) for value in model.ir.graph.inputs]
        arrays = {name: cast(self.arrays[name], value.dtype) for name, value in inputs if name in self.arrays}
        cache = model.interface.cache
        if capacity := cache.static_length:
            axes = {
                name: 1 if value is cache.mask else LENGTH_AXIS
                for name, value in inputs
                if value is cache.mask or value in cache.presents
            }
            memory.check_inputs(
                (
                    ((*np.delete(arrays[name].shape, axis).tolist(), capacity), arrays[name].itemsize)
                    for name, axis in axes.items()
                ),
                "Choose a smaller max_length for the static cache.",
            )
            arrays |= {name: _padded(arrays[name], axis, capacity) for name, axis in axes.items()}
        return arrays


def open_dimensions(model: ModelSource, dims: Mapping[str, int] | None = None) -> dict[str, int]:
    """The dimensions that can be chosen, each with the size that a measurement would use."""
    maker = InputMaker(load(model))
    sizes = maker.sizes(maker.dimensions.check(dims or {})).by_label
    return {label: sizes[label] for label in maker.dimensions.free_labels}


def make_inputs(model: ModelSource, dims: Mapping[str, int] | None = None, seed: int = 0) -> dict[str, Any]:
    """Valid random inputs for the model, by name."""
    maker = InputMaker(loaded := load(model))
    return maker.generate(maker.sizes(maker.dimensions.check(dims or {})), Draw(seed)).for_model(loaded)


@dataclass(frozen=True)
class Draw:
    """How the values of one set are drawn."""

    seed: int = 0
    padded: bool = False
    positive: bool = False  # for a model that takes roots or logarithms of its inputs


class InputMaker:
    def __init__(self, model: Model) -> None:
        self._model, self._facts = model, Facts(model.ir)
        self.dimensions = model.interface.dimensions

    def sizes(self, given: Mapping[str, int]) -> Sizes:
        return self.dimensions.solve(given, self.dimensions.kinds_of(self._model.origin.dims))

    def sets(
        self, after: Model, dims: Mapping[str, int], inputs: UserInputs | None, cautious: bool = False
    ) -> list[InputSet]:
        """The set to time and judge with and, unless the user gave inputs, others to judge with."""
        self.dimensions = dimensions = self.dimensions.within(after.interface.cache.static_length)
        pinned = self._pinned_by(after)
        chosen = _agreeing(dimensions.check(dims), pinned, "the second model")
        if inputs is not None:
            arrays = user_inputs.read(inputs, self._model.ir)
            shapes = {name: array.shape for name, array in arrays.items() if isinstance(array, np.ndarray)}
            sizes = self.sizes(_agreeing(chosen, self._labelled(shapes), "the inputs"))
            memory.check_results(self._model.ir.graph, self._facts, sizes.shapes | shapes)
            return [self.generate(sizes, Draw(), given=arrays)]
        kept = {
            label: size for label, size in chosen.items() if not dimensions.kinds_of({label: size})
        } | pinned
        sized = [
            dimensions.solve(chosen, _SHORT) if cautious else self.sizes(chosen),
            dimensions.solve(kept, _PADDED_BATCH),
        ]
        memory.check_results(self._model.ir.graph, self._facts, sized[0].shapes)
        other_sizes = {label: size for label, size in dimensions.other_sizes().items() if label not in kept}
        if dimensions.has_cache:
            sized.append(dimensions.solve(kept, _EMPTY_CACHE))
        elif other_sizes:
            sized.append(dimensions.solve(other_sizes | kept, _SHORT))
        return [self.generate(sizes, Draw(seed, seed == 1, cautious)) for seed, sizes in enumerate(sized)]

    def next_step(self, prompt: InputSet, pasts: Mapping[str, Any]) -> InputSet:
        """One more token after `prompt`, whose presents are these pasts."""
        wishes = self.dimensions.kinds_of(prompt.dims) | {Kind.NEW: 1, Kind.PAST: prompt.total}
        return self.generate(self.dimensions.solve({}, wishes), Draw(seed=3), given=pasts)

    def generate(self, sizes: Sizes, draw: Draw, given: Mapping[str, Any] | None = None) -> InputSet:
        missing = [item for item in self.dimensions.inputs if item.name not in (given or {})]
        for item in missing:
            if item.axes is None and not item.is_sequence:
                raise WorkbenchError(f"The input {item.name!r} declares no shape. Give it in an .npz file.")
        memory.check_inputs(
            ((sizes.shapes[item.name], item.dtype.numpy().itemsize) for item in missing),
            "Choose smaller dimensions.",
        )
        random, arrays = np.random.default_rng(draw.seed), dict(given or {})
        for item in missing:
            shape = sizes.shapes[item.name]
            if item.is_sequence:
                arrays[item.name] = [self._random(item, shape or (4,), draw, random) for _ in range(3)]
            elif (constant := constant_for(item.role, sizes.past, sizes.total)) is not None:
                arrays[item.name] = np.full(shape, constant, item.dtype.numpy())
                if draw.padded:
                    self._vary(arrays[item.name], item.role, sizes)
            elif item.role is Role.POSITIONS and shape:
                counted = np.broadcast_to(np.arange(shape[-1]) + sizes.past, shape)
                arrays[item.name] = counted.astype(item.dtype.numpy(), order="C")
            else:
                arrays[item.name] = self._random(item, shape, draw, random)
        return InputSet(sizes.by_label, arrays, sizes.total)

    def _vary(self, array: Array, role: Role, sizes: Sizes) -> None:
        """Ones would hide that a factor or a mask is ignored.

        Two keys of the last row are hidden, on the side that leaves every query something to see.
        """
        if role is Role.FACTOR and array.size == 1:
            array[...] = 0.75
        if role not in (Role.MASK, Role.ADDITIVE_MASK) or array.ndim < 2 or array.shape[-1] < 4:
            return
        on_the_left = sizes.past > 2
        whole_rows = int(self.dimensions.has_cache and not on_the_left)  # one must mark the cache's end
        if len(array) > whole_rows:
            columns = slice(0, 2) if on_the_left else slice(-2, None)
            array[-1, ..., columns] = 0 if role is Role.MASK else ml_dtypes.finfo(array.dtype).min

    def _random(self, item: Input, shape: tuple[int, ...], draw: Draw, random: np.random.Generator) -> Array:
        dtype = item.dtype.numpy()
        if item.dtype == ir.DataType.STRING:
            return np.asarray(random.choice(["one", "small", "model", "runs"], shape), dtype=object)
        if item.dtype == ir.DataType.BOOL:  # a single flag takes each branch in turn
            is_flag = math.prod(shape) == 1
            return np.full(shape, draw.seed % 2 == 0) if is_flag else np.asarray(random.random(shape) < 0.5)
        if not item.dtype.is_integer():
            floats = (
                random.uniform(0.1, 0.9, shape)
                if draw.positive or item.role is Role.CACHE_SCALE
                else random.standard_normal(shape, np.float32)
            )
            return np.asarray(floats).astype(dtype, copy=False)
        limits = ml_dtypes.iinfo(dtype)
        if rows := tables.rows_indexed_by(item.value, self._facts, self._model.ir):
            low, high = 0, min(rows, int(limits.max))
        elif item.dtype.bitwidth <= 8:  # pixels, or quantised values
            low, high = int(limits.min), int(limits.max) + 1
        else:  # small and positive suits a count, a size and a divisor alike
            low, high = 1, 2 if item.role is Role.TOKEN_TYPES else 8
        values = np.asarray(random.integers(low, high, shape)).astype(dtype)
        if values.size and not values.any():
            values.flat[0] = high - 1
        return values

    def _pinned_by(self, after: Model) -> dict[str, int]:
        """The sizes that the second model has fixed, as `fix-dims` does."""
        known = {value.name for value in self._model.ir.graph.inputs}
        inputs = after.interface.growing_inputs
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
        Role.SAMPLE_RATE: 16000,
        Role.USE_CACHE: int(past > 0),
        Role.LENGTH: total,
        Role.PAST_LENGTH: past,
        Role.LAST_POSITION: total - 1,
    }.get(role)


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
