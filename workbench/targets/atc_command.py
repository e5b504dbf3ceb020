"""The `atc` command for a model, quoted for a POSIX shell."""

import re
import shlex
from collections.abc import Mapping

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.measure.inputs import InputMaker
from workbench.model import Model

DEFAULT_CHIP = "Ascend310B1"
Shapes = Mapping[str, tuple[int, ...]]


def input_shapes(model: Model, dims: Mapping[str, int]) -> Shapes:
    """The declared sizes, then those in `dims`, then those that a measurement would take."""
    maker = InputMaker(model)
    chosen = maker.sizes(maker.dimensions.check(dims)).shapes
    return {
        value.name: tuple(
            own if isinstance(own, int) and own >= 0 else size
            for own, size in zip(value.shape, chosen[value.name], strict=True)
        )
        for value in model.ir.graph.inputs
        if value.name
        and value.name in chosen
        and value.shape is not None
        and isinstance(value.type, ir.TensorType)
    }


def shape_option(shapes: Shapes) -> str | None:
    items = [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items() if _can_be_named(name)]
    return f"--input_shape={shlex.quote(';'.join(items))}" if items else None


def command(model: Model, dims: Mapping[str, int], chip: str | None) -> tuple[str, list[str]]:
    """The command, and what to know before running it."""
    if chip is not None and not re.fullmatch(r"[A-Za-z][\w-]*", chip, re.ASCII):
        raise WorkbenchError(f"A chip is named like {DEFAULT_CHIP}, not {chip!r}.")
    shapes, stem = input_shapes(model, dims), re.sub(r"[^\w.-]", "_", model.name, flags=re.ASCII) or "model"
    saved = model.origin.path if not model.steps and str(model.origin.path).isprintable() else None
    ranks = {len(shape) for shape in shapes.values()}
    options = {
        "model": str(saved or f"{stem}.onnx"),
        "framework": "5",
        "output": stem,
        "soc_version": chip or DEFAULT_CHIP,
        "input_format": "NCHW" if ranks == {4} else "NCDHW" if ranks == {5} else "ND",
    }
    words = [
        "atc",
        *(f"--{key}={shlex.quote(value)}" for key, value in options.items()),
        shape_option(shapes),
    ]
    notes = [] if saved else [f"Save the model as {stem}.onnx first."]
    if chip is None:
        notes.append(f"{DEFAULT_CHIP} is an example. `npu-smi info` names your chip; put Ascend before that.")
    for name in shapes:
        if not _can_be_named(name):
            notes.append(
                f"--input_shape cannot name the input {name!r}, so it is left out. Rename the input."
            )
    if empty := [name for name, shape in shapes.items() if 0 in shape]:
        notes.append(f"ATC takes no size of 0, which {empty[0]} has.")
    return " ".join(filter(None, words)), notes


def _can_be_named(name: str) -> bool:
    """ATC splits at semicolons and trims spaces, and a control character does not survive a paste."""
    return ";" not in name and name == name.strip() and name.isprintable()
