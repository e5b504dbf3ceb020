"""The `fix-dims` pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.graph import formulas, walk
from workbench.graph.facts import Size
from workbench.interface.roles import axis_label
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.options import OptionValue


@dataclass(frozen=True, init=False)
class FixDims(Pass):
    """Give open dimensions a fixed size, with NAME=SIZE pairs.

    `FixDims(batch=2)`, or `FixDims({"any name": 2})`. An axis without a name is `INPUT[AXIS]`.
    """

    name = "fix-dims"
    recipe_order = 10

    sizes: tuple[tuple[str, int], ...]

    def __init__(
        self, sizes: Mapping[str, int] | None = None, /, *, skip: Sequence[str] = (), **named: int
    ) -> None:
        if not isinstance(sizes, Mapping | None):
            raise WorkbenchError(f"fix-dims takes names with sizes, such as FixDims(batch=2), not {sizes!r}.")
        given = {**(sizes or {}), **named}
        object.__setattr__(self, "sizes", tuple((str(key), _size(key, size)) for key, size in given.items()))
        object.__setattr__(self, "skip", skip)
        self.__post_init__()

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], skip: Sequence[str] = ()) -> Self:
        return cls(settings, skip=skip)

    def settings(self) -> dict[str, OptionValue]:
        return dict(self.sizes)

    def run(self, edit: Edit) -> None:
        graph, sizes = edit.model.graph, dict(self.sizes)
        free = dict.fromkeys(label for v in graph.inputs for label in _free_axes(v).values())
        positions = {f"{v.name}[{axis}]" for v in graph.inputs for axis in _free_axes(v)}
        for name in sizes:
            if name not in free and name not in positions:
                raise unknown("dimension", name, free, "among the model's inputs")
        if not sizes:
            edit.note(
                f"Name the dimensions to give a fixed size: {', '.join(free)}."
                if free
                else "No dimension is free."
            )
            return
        for value in graph.inputs:
            if not edit.declines_value(value, "Input") and _pin(value, sizes):
                _check_default(value)
                edit.record_value(value, "Input", f"Pinned to {value.shape}")
        edit.facts.forget()
        edit.facts.survey()
        for value in walk.values(graph):
            if not value.is_graph_input():
                _update(value, sizes, edit)


def _size(name: str, given: object) -> int:
    text = str(given).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise WorkbenchError(f"fix-dims: {name} must be a whole number from 0, not {given!r}.")
    return int(text)


def _free_axes(value: ir.Value) -> dict[int, str]:
    """The label of each axis that has no size."""
    labels = (axis_label(value.name or "", axis, dim) for axis, dim in enumerate(value.shape or ()))
    return {axis: label for axis, label in enumerate(labels) if isinstance(label, str)}


def _pin(value: ir.Value, sizes: Mapping[str, int]) -> bool:
    """Give each axis the size that its name stands for. True if one changed."""
    if value.shape is None:
        return False
    shape, free = value.shape.copy(), _free_axes(value)
    for axis, label in free.items():
        size = sizes.get(f"{value.name}[{axis}]", sizes.get(label))
        formula = formulas.parse(label)
        if size is None and formula and set(formulas.names(formula)) <= sizes.keys():
            size = formulas.evaluate(formula, sizes)
        if size is not None and 0 <= size < 2**63:
            shape[axis] = size
    value.shape = shape
    return _free_axes(value) != free


def _check_default(value: ir.Value) -> None:
    if value.const_value is None or value.shape is None:
        return
    stored = value.const_value.shape.numpy()
    if any(isinstance(dim, int) and 0 <= dim != size for dim, size in zip(value.shape, stored, strict=False)):
        raise WorkbenchError(
            f"fix-dims: the input {value.name} would be {value.shape}, but its default is {list(stored)}."
        )


def _update(value: ir.Value, sizes: Mapping[str, int], edit: Edit) -> None:
    """Write down what now follows. A name on an inner value is no proof: exporters reuse names."""
    proved, declared = edit.facts.shape(value), value.shape
    if declared is None or proved is None or len(proved) != len(declared):
        return
    shape, free, is_output = declared.copy(), _free_axes(value), value in edit.model.graph.outputs
    for axis, size in enumerate(proved):
        if isinstance(size, int):
            if size < 0:
                raise WorkbenchError(f"fix-dims: these sizes leave {value.name} with a size of {size}.")
            if axis in free and sizes.get(label := free[axis], size) != size and is_output:
                edit.note(f"{label} is pinned to {sizes[label]}, but comes to {size} in the outputs.")
            shape[axis] = size
        elif axis not in free and _follows_an_input(size, edit):  # a size from before the input was opened
            shape[axis] = None
    if is_output and any(shape[axis] != declared[axis] for axis in range(len(shape)) if axis not in free):
        edit.note(f"The output {value.name} was declared as {declared}, but is {shape}.")
    value.shape = shape


def _follows_an_input(size: Size, edit: Edit) -> bool:
    return any(size in (edit.facts.shape(value) or ()) for value in edit.model.graph.inputs)
