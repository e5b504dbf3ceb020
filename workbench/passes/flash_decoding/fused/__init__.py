"""Attention that is already one operator, taken apart into views, its cache and a call."""

from collections.abc import Callable

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.passes.flash_decoding.fused.common import FusedAttention
from workbench.passes.flash_decoding.fused.group_query import GroupQueryAttention
from workbench.passes.flash_decoding.fused.multi_head import MultiHeadAttention, PackedAttention
from workbench.passes.flash_decoding.fused.standard import StandardAttention
from workbench.passes.record import Declined

_READERS: dict[tuple[str, str], Callable[[ir.Node, Facts, int], FusedAttention]] = {
    ("", "Attention"): StandardAttention,
    ("com.microsoft", "Attention"): PackedAttention,
    ("com.microsoft", "GroupQueryAttention"): GroupQueryAttention,
    ("com.microsoft", "MultiHeadAttention"): MultiHeadAttention,
}
OP_TYPES = frozenset(op_type for _, op_type in _READERS)


def is_fused(node: ir.Node) -> bool:
    return walk.is_op(node, "Attention") or (
        node.domain == "com.microsoft" and node.op_type.endswith("Attention")
    )


def writes_in_place(node: ir.Node) -> bool:
    """Whether the node appends to its cache without a copy, where past and present are one buffer."""
    if node.domain != "com.microsoft":
        return False
    has_buffer = node.op_type == "GroupQueryAttention" and walk.optional_input(node, 3) is not None
    return has_buffer or bool(node.attributes.get_int("past_present_share_buffer"))


def read(node: ir.Node, facts: Facts, opset: int) -> FusedAttention:
    if (node.domain, node.op_type) not in _READERS:
        raise Declined(
            f"{node.op_type} is a fused kernel of its own, which a FlashDecode call cannot replace."
        )
    return _READERS[node.domain, node.op_type](node, facts, opset)
