"""What an input's axis stands for and how long it usually is, going by how models are exported."""

import enum
import re

import onnx_ir as ir

from workbench.graph import tables, walk
from workbench.graph.facts import Dim, Facts
from workbench.interface.roles import Input, Role


class Kind(enum.Enum):
    """Dimensions of one kind have one size, whatever they are called."""

    BATCH = "batch"
    NEW = "new-tokens"  # in this step
    PAST = "past-tokens"
    TOTAL = "all-tokens"
    ENCODED = "encoder-length"  # of what cross-attention reads


_LABELS = (
    ("batch", Kind.BATCH),
    ("encoder", Kind.ENCODED),
    ("past", Kind.PAST),
    ("total", Kind.TOTAL),
    ("^seq(uence)?_?(len|length)?$", Kind.NEW),
)
_SAMPLES = 16000
_WHISPER_FRAMES = 3000


def is_mask(item: Input) -> bool:
    return item.role in (Role.MASK, Role.ADDITIVE_MASK)


def kind_by_role(item: Input, axis: int, has_cache: bool) -> Kind | None:
    rank = len(item.axes or ())
    if item.role is Role.CACHE or (item.role is Role.CACHE_SCALE and rank >= 4):
        if axis == _length_axis(item):
            return Kind.ENCODED if item.is_encoder_side else Kind.PAST
        return Kind.BATCH if axis == rank - 4 else None
    if item.role in (Role.LENGTH, Role.PAST_LENGTH, Role.LAST_POSITION):
        return Kind.BATCH if axis == 0 else None
    if not (item.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS, Role.EMBEDDINGS) or is_mask(item)):
        return Kind.ENCODED if item.is_encoder_side and rank == 3 and axis == 1 else None
    if axis == 0 and rank > 1:
        return None if item.role is Role.POSITIONS and rank == 3 else Kind.BATCH
    if axis != (1 if item.role is Role.EMBEDDINGS else rank - 1) or axis < 0:
        return None
    if item.is_encoder_side or (has_cache and _label(item, axis).startswith("encoder")):
        return Kind.ENCODED
    if not is_mask(item):
        return Kind.NEW
    if has_cache:
        return Kind.TOTAL
    return Kind.NEW if rank == 2 and "attention" in item.name else None


def _length_axis(cache: Input) -> int | None:
    """Usually the last but one. Bloom's keys have it last, and ChatGLM's first."""
    sizes = cache.axes or ()
    for axis in range(len(sizes)):
        if re.search("past|seq", _label(cache, axis)):
            return axis
    if len(sizes) != 3:
        return len(sizes) - 2
    return next((axis for axis in (1, 2) if isinstance(sizes[axis], str)), None)


def kind_by_label(label: str, axis: int, rank: int) -> Kind | None:
    for pattern, kind in _LABELS:
        if "[" not in label and re.search(pattern, label.lower()):
            return kind
    return Kind.BATCH if axis == 0 and rank > 1 else None


def needed_size(item: Input, axis: int, facts: Facts) -> int | None:
    """The size of an axis that is declared open though the model takes only one, or none that is short."""
    rank = len(item.axes or ())
    for node, index in tables.readers(item.value, {"Cast", "Identity"}):
        if index == 0 and isinstance(size := _size_by_weights(node, axis, rank, facts), int):
            return size
        if index in (3, 4) and axis == 3 and walk.is_op(node, "GroupQueryAttention", domain="com.microsoft"):
            return _head_size(node, facts)
    if item.name == "input_features" and (axis, rank) == (2, 3):
        return _WHISPER_FRAMES
    is_sound = item.dtype.is_floating_point() and re.search("input_values|audio|wave", item.name.lower())
    return _SAMPLES if is_sound and rank <= 2 and axis == rank - 1 else None


def _size_by_weights(node: ir.Node, axis: int, rank: int, facts: Facts) -> Dim | None:
    if walk.is_op(node, "Conv") and axis == 1 and (weights := facts.shape(walk.required_input(node, 1))):
        return weights[1] * node.attributes.get_int("group", 1)
    if walk.is_op(node, "MatMul") and axis == rank - 1:
        weights = facts.shape(walk.required_input(node, 1))
        return weights[0] if weights and len(weights) == 2 else None
    return None


def _head_size(attention: ir.Node, facts: Facts) -> int | None:
    """GenAI's builder labels it kv_cache_dim."""
    query, heads = (
        facts.shape(walk.required_input(attention, 0)),
        attention.attributes.get_int("num_heads", 0),
    )
    if walk.optional_input(attention, 1) is None:  # query, key and value are packed
        heads += 2 * attention.attributes.get_int("kv_num_heads", 0)
    return query[-1] // heads if query and heads and isinstance(query[-1], int) else None


def usual_size(item: Input, axis: int, label: str, position_limit: int | None) -> int:
    name, sizes = label.lower() if "[" not in label else "", item.axes or ()
    is_image = len(sizes) == 4 and (
        sizes[1] in (1, 3) or sizes[3] in (1, 3) or re.search("pixel|image", item.name)
    )
    if "channel" in name or (is_image and axis == 1 and sizes[3] not in (1, 3)):
        return 3
    if is_image or re.search("height|width", name):
        return 224
    if "sample" in name or re.search("input_values|audio|wave", item.name.lower()):
        return _SAMPLES
    if "head" in name:
        return 8
    if item.dtype.is_integer() and item.dtype.bitwidth > 16 and 0 < axis < len(sizes) - 1:
        return 2  # choices or beams, each a whole sequence
    length = 128 if sum(isinstance(size, str) for size in sizes[1:]) <= 2 else 16
    return min(length, position_limit or length)


def _label(item: Input, axis: int) -> str:
    """The label that the exporter gave, if any."""
    size = (item.axes or ())[axis]
    return size.lower() if isinstance(size, str) and "[" not in size else ""
