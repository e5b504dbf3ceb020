"""A model's inputs, and what each is for, as far as its name and its use tell."""

import enum
import re
from dataclasses import dataclass

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import tables


class Role(enum.Enum):
    TOKENS = enum.auto()
    EMBEDDINGS = enum.auto()  # of the new tokens
    POSITIONS = enum.auto()
    MASK = enum.auto()  # 1 keeps
    ADDITIVE_MASK = enum.auto()  # 0 keeps
    CACHE = enum.auto()
    USE_CACHE = enum.auto()
    LENGTH = enum.auto()  # of the whole sequence
    PAST_LENGTH = enum.auto()
    LAST_POSITION = enum.auto()
    FACTOR = enum.auto()  # a speed, a temperature
    SAMPLE_RATE = enum.auto()
    DATA = enum.auto()


@dataclass(frozen=True)
class Input:
    name: str
    dtype: ir.DataType
    axes: tuple[int | str, ...] | None  # a size or a label; None where not even the rank is declared
    role: Role
    is_sequence: bool
    value: ir.Value

    @property
    def is_encoder_side(self) -> bool:
        return is_encoder_side(self.name)


def is_encoder_side(name: str) -> bool:
    """Whether the tensor belongs to what cross-attention reads, which has a length of its own."""
    return bool(re.search("encoder|cross", name.lower()))


def required_inputs(model: ir.Model) -> list[Input]:
    """The inputs that have no default."""
    return [describe(value) for value in model.graph.inputs if not value.is_initializer()]


def describe(value: ir.Value) -> Input:
    name = value.name or ""
    if value.dtype is None:
        raise WorkbenchError(f"The input {name!r} has no tensor type, so it cannot be fed.")
    axes = None if value.shape is None else tuple(axis_label(name, *item) for item in enumerate(value.shape))
    return Input(
        name, value.dtype, axes, _role(value, value.dtype), isinstance(value.type, ir.SequenceType), value
    )


def axis_label(name: str, axis: int, dim: int | ir.SymbolicDim) -> int | str:
    """The size, the exporter's name for it, or else `NAME[AXIS]`."""
    if isinstance(dim, int):
        return dim if dim >= 0 else f"{name}[{axis}]"
    return f"{name}[{axis}]" if dim.value in (None, "", "?", "None", "-1") else str(dim.value)


def _role(value: ir.Value, dtype: ir.DataType) -> Role:
    name, rank = (value.name or "").lower(), len(value.shape or ())
    if "mask" in name:
        added = dtype.is_floating_point() and any(_adds_to_scores(*use) for use in tables.readers(value))
        return Role.ADDITIVE_MASK if added else Role.MASK
    if dtype == ir.DataType.BOOL:
        return Role.USE_CACHE if "cache" in name else Role.DATA
    if dtype.is_integer():
        return next((role for pattern, role in _INTEGER_ROLES if re.search(pattern, name)), Role.DATA)
    if rank >= 3 and re.search("past|cache|key_values", name):
        return Role.CACHE
    if rank == 3 and "inputs_embeds" in name:
        return Role.EMBEDDINGS
    return Role.FACTOR if rank <= 1 and re.search("scale|speed|temperature", name) else Role.DATA


def _adds_to_scores(node: ir.Node, index: int) -> bool:
    if node.op_type == "Add":  # adding a constant is a step in making a mask of ones additive
        return not tables.comes_from_file(node.inputs[1 - index])
    if node.domain == "com.microsoft":  # their earlier mask input counts, and does not add
        return node.op_type in ("Attention", "MultiHeadAttention") and index == 5
    return node.op_type in ("Attention", "FlashDecode")


_INTEGER_ROLES = (
    ("^sr$|sampl.*rate", Role.SAMPLE_RATE),
    ("seqlens_k", Role.LAST_POSITION),
    ("past.*len", Role.PAST_LENGTH),
    ("len(gth)?s?$", Role.LENGTH),
    ("position|pos_ids", Role.POSITIONS),
    ("ids$|token|^input$", Role.TOKENS),
)
