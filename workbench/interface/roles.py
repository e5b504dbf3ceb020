"""What each input and output is for, as far as its name and its use tell."""

import enum
import re
from dataclasses import dataclass

import onnx_ir as ir

from workbench import ops
from workbench.errors import WorkbenchError
from workbench.graph import tables, walk
from workbench.interface import contents


class Role(enum.Enum):
    """What an input is for. The value is the word with which a user names it."""

    TOKENS = "tokens"
    TOKEN_TYPES = "token-types"
    EMBEDDINGS = "embeddings"  # of the new tokens
    POSITIONS = "positions"
    MASK = "mask"  # 1 keeps
    ADDITIVE_MASK = "additive-mask"  # 0 keeps
    CACHE = "cache"
    CACHE_SCALE = "cache-scale"  # of a quantised cache
    USE_CACHE = "use-cache"
    LENGTH = "length"  # of the whole sequence
    PAST_LENGTH = "past-length"
    LAST_POSITION = "last-position"
    FACTOR = "factor"  # a speed, a temperature
    SAMPLE_RATE = "sample-rate"
    SIZES = "sizes"  # the shape of something, such as an image's height and width
    DATA = "data"


@dataclass(frozen=True)
class Input:
    name: str
    dtype: ir.DataType
    axes: tuple[int | str, ...] | None  # a size or a label; None where not even the rank is declared
    role: Role
    is_sequence: bool
    value: ir.Value
    is_encoder_side: bool  # part of what cross-attention reads, which has a length of its own


def is_encoder_side(name: str) -> bool:
    return bool(re.search("encoder|cross", name.lower()))


def describe(value: ir.Value) -> Input:
    """The input with its guessed role."""
    name = value.name or ""
    if value.dtype is None:
        raise WorkbenchError(f"The input {name!r} has no tensor type, so it cannot be fed.")
    axes = None if value.shape is None else tuple(axis_label(name, *item) for item in enumerate(value.shape))
    is_sequence = isinstance(value.type, ir.SequenceType)
    return Input(
        name, value.dtype, axes, _role(value, value.dtype), is_sequence, value, is_encoder_side(name)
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
    if re.search("past|cache|key_values", name):
        if dtype.is_floating_point() and "scale" in name:
            return Role.CACHE_SCALE
        if rank >= 3 and (dtype.is_floating_point() or dtype in (ir.DataType.INT8, ir.DataType.UINT8)):
            return Role.CACHE
    if dtype.is_integer():
        role = next((role for pattern, role in _INTEGER_ROLES if re.search(pattern, name)), Role.DATA)
        if role is Role.DATA and 0 < rank < 3 and contents.holds_lengths(value):
            return Role.LENGTH if rank == 1 or list(value.shape or ())[1] == 1 else role
        if role is Role.DATA and contents.holds_sizes(value):
            return Role.SIZES
        is_per_token = role is Role.TOKENS or (role is Role.DATA and rank == 2)
        return Role.TOKEN_TYPES if is_per_token and re.search("type|segment", name) else role
    if rank == 3 and "inputs_embeds" in name:
        return Role.EMBEDDINGS
    if not dtype.is_floating_point():
        return Role.DATA
    if rank <= 1 and re.search("scale|speed|temperature", name):
        return Role.FACTOR
    return Role.SIZES if contents.holds_sizes(value) else Role.DATA


def _adds_to_scores(node: ir.Node, index: int) -> bool:
    if node.op_type == "Add":  # adding a constant is a step in making a mask of ones additive
        return not tables.comes_from_file(node.inputs[1 - index])
    if node.domain == "com.microsoft":  # their earlier mask input counts, and does not add
        return node.op_type in ("Attention", "MultiHeadAttention") and index == 5
    return node.op_type == "Attention" or ops.is_mask(node, index)


_INTEGER_ROLES = (
    ("^sr$|sampl.*rate", Role.SAMPLE_RATE),
    ("seqlens_k", Role.LAST_POSITION),
    ("past.*len", Role.PAST_LENGTH),
    ("len(gth)?s?$", Role.LENGTH),
    ("position|pos_ids", Role.POSITIONS),
    ("ids$|token|^input$", Role.TOKENS),
)
_LINEAR_LAYERS = ("Gemm", "MatMul", "MatMulNBits", "FusedMatMul", "FusedGemm")
_AFTER_A_LAYER = ("Add", "Cast", "Identity", "Flatten", "Reshape", "Squeeze")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def holds_scores(output: ir.Value) -> bool:
    """Whether the output seems to score classes or tokens along its last axis."""
    name, shape = (output.name or "").lower(), list(output.shape or ())
    is_float = isinstance(output.type, ir.TensorType) and output.type.dtype.is_floating_point()
    if not is_float or shape[-1:] == [1] or re.search("embed|hidden|feat|pool|box|state|atten|mask", name):
        return False
    if len(shape) > 3:  # a map of pixels, whose classes seldom come last
        return False
    if re.search("logit|prob", name):
        return True
    node = output.producer()
    while node and walk.is_op(node, *_AFTER_A_LAYER, *_QUANTIZERS):
        computed = [value for value in node.inputs if value and not tables.comes_from_file(value)]
        node = (
            computed[0].producer() if len(computed) == 1 or (node.op_type == "Reshape" and computed) else None
        )
    if node and walk.is_op(node, "Softmax", "LogSoftmax"):
        return node.attributes.get_int("axis", -1) in (-1, len(shape) - 1)
    return node is not None and node.op_type in _LINEAR_LAYERS and len(shape) == 2
