"""Attention that is already one operator. No such operator is taken yet."""

OP_TYPES = ()


def is_fused(node: object) -> bool:
    return False
