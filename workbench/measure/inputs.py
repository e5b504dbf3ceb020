"""Inputs to measure with: the user's, completed by generated ones that the model can really take."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph.arrays import Array
from workbench.graph.facts import Facts
from workbench.graph.writing import weight_bytes
from workbench.interface import LENGTH_AXIS, Kind, Role
from workbench.interface.dimensions import Sizes
from workbench.measure import memory, user_inputs
from workbench.measure.input_values import Draw, Values, constant_for, flag_values
from workbench.measure.user_inputs import UserInputs, cast
from workbench.model import Model, ModelSource, load
from workbench.ops.flash_decode.quantized import TRAILER, dequantize, quantize

__all__ = ["Draw", "InputMaker", "InputSet", "constant_for", "make_inputs", "open_dimensions"]

# Small odd sizes, since a rewrite that is right for one token and one row can be wrong for several.
_PADDED_BATCH = {Kind.BATCH: 2, Kind.NEW: 7, Kind.PAST: 6, Kind.ENCODED: 11}
_EMPTY_CACHE = {Kind.BATCH: 1, Kind.NEW: 5, Kind.PAST: 0}
_SHORT = {Kind.TOTAL: 16}  # for a model with a limit that does not show in its graph
_MANY_ROWS, _CHEAP_ELEMENTS, _CHEAP_WEIGHT_BYTES = 64, 1 << 16, 2_000_000
_MOST_UNEQUAL_SETS = 3
_VARYING = (Role.MASK, Role.ADDITIVE_MASK, Role.POSITIONS, Role.LENGTH, Role.FACTOR)


@dataclass(frozen=True, eq=False)
class InputSet:
    dims: dict[str, int]
    arrays: dict[str, Any]
    total: int  # past plus new tokens
    sizes: Sizes | None = None
    fallback: "Callable[[], InputSet] | None" = None  # makes a set to try if the original rejects this one

    @property
    def namesakes(self) -> tuple[tuple[str, int], ...]:
        """Two axes that have one name and yet different sizes here, if there are such."""
        return self.sizes.namesakes if self.sizes else ()

    def for_model(self, model: Model) -> dict[str, Any]:
        """The arrays as this model takes them: `fp16` and `static-cache` may have changed types and sizes."""
        inputs = [(value.name or "", value) for value in model.interface.plain.graph.inputs]
        cache, given = model.interface.cache, dict(self.arrays)
        for past in cache.presents:
            if (name := past.name or "") in given:
                given[name] = _in_format(given[name], past, cache.has_quantized_rows)
        arrays = {name: cast(given[name], value.dtype) for name, value in inputs if name in given}
        if cache.presents and cache.mask and cache.mask.name not in arrays:  # `add-mask` has added it
            ones = np.ones((len(arrays[next(iter(cache.names))]), self.total), np.int64)
            arrays[cache.mask.name or ""] = cast(ones, cache.mask.dtype)
        if (capacity := cache.static_length) and cache.mask:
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


class InputMaker:
    def __init__(self, model: Model) -> None:
        self._model, self._facts = model, Facts(model.interface.plain)
        self.dimensions = model.interface.dimensions

    def sizes(self, given: Mapping[str, int]) -> Sizes:
        return self.dimensions.solve(given, self.dimensions.kinds_of(self._model.origin.dims))

    def sets(
        self,
        after: Model,
        dims: Mapping[str, int],
        inputs: UserInputs | None,
        cautious: bool = False,
        longer: int = 1,
    ) -> list[InputSet]:
        """The set to time and judge with, and then others to judge with.

        For a model that rejects the usual ones, `cautious` gives short sets of positive numbers, and `longer`
        multiplies the length of signals.
        """
        self.dimensions = dimensions = self.dimensions.within(after.interface.cache.static_length)
        pinned = self.pinned_by(after)
        chosen = _agreeing(dimensions.check(dims), pinned, "the second model")
        if inputs is not None and (arrays := user_inputs.read(inputs, self._model.ir)):
            return [*self._completed(arrays, chosen), *self._with_unequal_namesakes(pinned)]
        kept = {label: size for label, size in chosen.items() if not dimensions.kinds_of({label: size})}
        lengths = dimensions.longer(longer) if longer > 1 else {}
        chosen, kept = lengths | chosen, lengths | kept | pinned
        first = dimensions.solve(chosen, _SHORT) if cautious else self.sizes(chosen)
        memory.check_results(self._model.ir.graph, self._facts, first.shapes)
        small, draw = dimensions.solve(kept, _PADDED_BATCH), Draw(positive=cautious)
        found = [self.generate(first, draw), self._padded_batch(first, kept, draw)]
        if dimensions.has_cache:
            found.append(self.generate(dimensions.solve(kept, _EMPTY_CACHE), replace(draw, seed=2)))
        elif other := {label: size for label, size in dimensions.other_sizes().items() if label not in kept}:
            found.append(self.generate(dimensions.solve(other | kept, _SHORT), replace(draw, seed=2)))
        if (many := dimensions.solve(kept, {Kind.BATCH: _MANY_ROWS})) != first and self._is_cheap(many):
            found.append(self.generate(many, replace(draw, seed=4)))
        unequal = dimensions.unequal(small, pinned)[:_MOST_UNEQUAL_SETS]
        found += (self.generate(sizes, replace(draw, seed=6)) for sizes in unequal)
        for on in self._flag_patterns():
            found.append(self._first_taken([(s, replace(draw, seed=8, flags_on=on)) for s in (small, first)]))
        return found

    def generate(self, sizes: Sizes, draw: Draw, given: Mapping[str, Any] | None = None) -> InputSet:
        missing = [item for item in self.dimensions.inputs if item.name not in (given or {})]
        for item in missing:
            if item.axes is None and not item.is_sequence:
                raise WorkbenchError(f"The input {item.name!r} declares no shape. Give it in an .npz file.")
        memory.check_inputs(
            ((sizes.shapes[item.name], item.dtype.numpy().itemsize) for item in missing),
            "Choose smaller dimensions.",
        )
        values, arrays = Values(self._model, self._facts, sizes, draw), dict(given or {})
        for item in sorted(missing, key=lambda item: item.role is Role.POSITIONS):
            arrays[item.name] = values.of(item, arrays)
        ordered = {name: arrays[name] for name in (*(given or ()), *(item.name for item in missing))}
        return InputSet(sizes.by_label, ordered, sizes.total, sizes)

    def _completed(self, arrays: Mapping[str, Any], chosen: Mapping[str, int]) -> list[InputSet]:
        """The user's inputs with plain values in the rest, and again with masks and such that vary."""
        shapes = {name: array.shape for name, array in arrays.items() if isinstance(array, np.ndarray)}
        sizes = self.sizes(_agreeing(chosen, self._labelled(shapes), "the inputs"))
        sizes = replace(sizes, shapes=sizes.shapes | shapes)
        memory.check_results(self._model.ir.graph, self._facts, sizes.shapes)
        missing = [item for item in self.dimensions.inputs if item.name not in arrays]
        varies = any(item.role in _VARYING or flag_values(item, self._facts) for item in missing)
        draws = [Draw(), Draw(seed=1, padded=True, varied=True)][: 1 + varies]
        return [self.generate(sizes, draw, arrays) for draw in draws]

    def _with_unequal_namesakes(self, pinned: Mapping[str, int]) -> list[InputSet]:
        """The user's own inputs do not show whether a rewrite relies on a name that two axes share."""
        unequal = self.dimensions.unequal(self.dimensions.solve(pinned, _PADDED_BATCH), pinned)
        try:
            return [self.generate(s, Draw(seed=6)) for s in unequal[:_MOST_UNEQUAL_SETS] if s.namesakes]
        except WorkbenchError:  # an input that only the user can fill
            return []

    def _padded_batch(self, first: Sizes, kept: Mapping[str, int], draw: Draw) -> InputSet:
        """Not every model takes a batch, several tokens on a cache, or a length that is not full."""
        varied = replace(draw, seed=1, padded=True, varied=True)
        small = self.dimensions.solve(kept, _PADDED_BATCH)
        one_token = self.dimensions.solve(kept, _PADDED_BATCH | {Kind.NEW: 1})
        simpler = [one_token, self.dimensions.solve(kept, _SHORT)] if self.dimensions.has_cache else [first]
        choices = [(sizes, varied) for sizes in (small, *simpler)]
        return self._first_taken([*choices, (small, replace(varied, varied=False))])

    def _first_taken(self, choices: Sequence[tuple[Sizes, Draw]]) -> InputSet:
        """The first choice, with the others to fall back on."""
        rest = [choice for choice in choices if choice != choices[0]]
        return replace(
            self.generate(*choices[0]), fallback=(lambda: self._first_taken(rest)) if rest else None
        )

    def _is_cheap(self, sizes: Sizes) -> bool:
        """Whether it is a small model of plain rows. Few rows would reach few of its experts or classes."""
        if any(item.role in (Role.TOKENS, Role.CACHE) for item in self.dimensions.inputs):
            return False
        elements = sum(map(math.prod, sizes.shapes.values()))
        return elements <= _CHEAP_ELEMENTS and weight_bytes(self._model.ir) <= _CHEAP_WEIGHT_BYTES

    def _flag_patterns(self) -> list[frozenset[str]]:
        """Beside all on and all off, settings in which each flag is once on while each other one is off."""
        flags = [item.name for item in self.dimensions.inputs if flag_values(item, self._facts)]
        bits = range(min(3, max(0, len(flags) - 1).bit_length()))
        return [
            frozenset(name for place, name in enumerate(flags) if (place >> bit) % 2 == side)
            for bit in bits
            for side in (0, 1)
        ]

    def pinned_by(self, after: Model) -> dict[str, int]:
        """The sizes that the second model has fixed, as `fix-dims` does."""
        known = {value.name for value in self._model.ir.graph.inputs}
        inputs = after.interface.growing_inputs
        if after.interface.is_decoder and not self._model.interface.cache.mask:
            inputs = tuple(item for item in inputs if item.value is not after.interface.cache.mask)
        if extra := [item.name for item in inputs if item.name not in known]:
            raise WorkbenchError(
                f"The models cannot be compared: only the second has the input {extra[0]!r}."
            )
        shapes = {item.name: item.axes or () for item in inputs}
        for name in after.interface.cache.quantized:
            *leading, row = shapes[name]
            shapes[name] = (*leading, int(row) - TRAILER)
        return self._labelled(shapes)

    def _labelled(self, shapes: Mapping[str, tuple[int | str, ...]]) -> dict[str, int]:
        found: dict[str, int] = {}
        for item in sorted(self.dimensions.inputs, key=lambda item: item.role is Role.MASK):
            for label, size in zip(item.axes or (), shapes.get(item.name, ()), strict=False):
                if isinstance(label, str) and isinstance(size, int):
                    found.setdefault(label, size)
        return found


def _in_format(array: Array, past: ir.Value, has_quantized_rows: bool) -> Array:
    """Keys or values that were made for another model, of which only one may have an 8-bit cache."""
    if has_quantized_rows:
        return array if array.dtype == np.int8 else quantize(array)
    takes_floats = past.dtype is not None and past.dtype.is_floating_point()
    return dequantize(array) if takes_floats and array.dtype == np.int8 else array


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
