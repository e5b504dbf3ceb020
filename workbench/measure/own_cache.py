"""Filling a decoder's cache with keys and values that the decoder has made itself."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.interface import Kind, axes
from workbench.measure.inputs import Draw, InputMaker, InputSet
from workbench.model import Model

LONGEST_PROMPT, MOST_STEPS = 64, 8
_SINKS = 1  # attention treats the first token unlike any other, so that one is never repeated


def filled(
    model: Model, maker: InputMaker, inputs: InputSet, presents: Callable[[InputSet], Mapping[str, Any]]
) -> InputSet | None:
    """`inputs` with a real prompt in their cache, or None where they have no cache that can be filled.

    A long prompt would take minutes on a CPU. So a long cache repeats a short one, in random order.
    """
    cache, dimensions, sizes = model.interface.cache, maker.dimensions, inputs.sizes
    length_axes = {
        item.name: axis
        for item in dimensions.inputs
        for axis in range(len(item.axes or ()))
        if item.name in cache.names and axes.kind_by_role(item, axis, True) is Kind.PAST
    }
    if sizes is None or not sizes.past or length_axes.keys() != cache.names.keys():
        return None
    kept = {label: size for label, size in inputs.dims.items() if dimensions.kinds.get(label) not in _LENGTHS}
    kept = {label: size for label, size in kept.items() if label in dimensions.free_labels}
    wanted, length, pasts = min(sizes.past, LONGEST_PROMPT), 0, dict[str, Any]()
    for step in range(MOST_STEPS):  # more than one only for a model that takes a fixed number of tokens
        prompt = dimensions.solve(kept, {Kind.PAST: length, Kind.NEW: wanted - length})
        if prompt.past != length:
            return None
        given = dict(pasts)
        if (
            cache.mask is not None
            and (mask := inputs.arrays[name := cache.mask.name or ""]).shape[1] >= prompt.total
        ):
            given[name] = mask[:, : prompt.total]
        made, length = presents(maker.generate(prompt, Draw(seed=10 + 2 * step), given)), prompt.total
        if any(made[cache.names[past]].shape[axis] < length for past, axis in length_axes.items()):
            return None
        # A row of padding may attend to nothing, and give NaN.
        pasts = {
            past: np.nan_to_num(made[cache.names[past]].take(range(length), axis))
            for past, axis in length_axes.items()
        }
        if length >= wanted:
            break
    order = np.random.default_rng(0).integers(min(_SINKS, length - 1), length, sizes.past)
    order[:length] = np.arange(min(length, sizes.past))
    pasts = {past: array.take(order, length_axes[past]) for past, array in pasts.items()}
    if any(array.shape != inputs.arrays[past].shape for past, array in pasts.items()):
        return None
    return replace(inputs, arrays=inputs.arrays | pasts, fallback=None)


_LENGTHS = (Kind.NEW, Kind.PAST, Kind.TOTAL)
