"""Why a decoder cannot have a static cache."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.interface import LENGTH_AXIS, Cache, ModelInterface, Role
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding import fused

OLDEST_OPSET = 11  # ScatterElements, CumSum, Range
NO_MASK = "The model has no attention_mask of [batch, length], which is what marks the cache's end."
NEEDS_MASK = f"{NO_MASK} Apply add-mask first, as llm-decode does."


def writers_of(cache: Cache) -> list[ir.Node]:
    return [node for present in cache.presents.values() if (node := present.producer())]


def lacks_mask(interface: ModelInterface) -> bool:
    """Whether it is the decoder of a pair with no mask of its own. It is never padded, so few have one."""
    roles = {(item.role, item.is_encoder_side) for item in interface.inputs}
    return (Role.CACHE, True) in roles and (Role.MASK, False) not in roles


def obstacle(edit: Edit, interface: ModelInterface, keep_in_place: bool) -> str | None:
    """It is `NEEDS_MASK` only where nothing else is in the way."""
    inputs, cache, writers = interface.inputs, interface.cache, writers_of(interface.cache)
    pasts = [item for item in inputs if item.role is Role.CACHE and not item.is_encoder_side]
    if cache.static_length:
        return f"The cache is static already, at {cache.static_length}. Resize it from the original."
    scatters = any(walk.is_op(node, "ScatterElements", "ScatterND", "TensorScatter") for node in writers)
    if keep_in_place and (scatters or any(map(fused.writes_in_place, walk.nodes(edit.model.graph)))):
        return "It already writes the cache in place, so the model keeps its contract."
    if any(map(edit.skips, writers)):
        return "A cache is listed in skip, and all must have one length."
    if lacks_mask(interface) and any(item.role is Role.USE_CACHE for item in inputs):
        return (
            "The first step of this merged decoder must move into its encoder. "
            "Optimize their folder with llm-decode."
        )
    if cache.mask is None and not lacks_mask(interface):
        return NO_MASK
    if len(writers) < len(pasts) or any(len(item.axes or ()) != 4 for item in pasts):
        return "Each past must be [batch, heads, length, head size], and have a present of its own."
    if any(isinstance((item.axes or ())[LENGTH_AXIS], int) for item in pasts):
        return "The past's length is fixed. Start from an export in which it is open."
    if not any(item.role in (Role.TOKENS, Role.EMBEDDINGS) for item in inputs):
        return "No input holds the new tokens, as input_ids or inputs_embeds would."
    if edit.opset < OLDEST_OPSET:
        return f"The model has opset {edit.opset}. Convert it to {OLDEST_OPSET} or later first."
    return NEEDS_MASK if cache.mask is None else None
