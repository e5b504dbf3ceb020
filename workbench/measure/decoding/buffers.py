"""Generating in place with a growing cache, which GroupQueryAttention allows.

It takes one long buffer as both past and present, and appends after as many tokens as the mask has ones.
So no step copies the cache, and all steps have the same shapes, as a CUDA graph needs.
"""

from dataclasses import replace

import onnx_ir as ir

from workbench.graph import tables, walk
from workbench.interface import Cache, ModelInterface
from workbench.measure import memory
from workbench.measure.decoding.planning import Plan

# With any other type, ONNX Runtime would convert or move the whole buffer in each step.
CACHE_TYPES = {"cpu": (ir.DataType.FLOAT,), "cuda": (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)}
SHORTEST = 256  # tokens. Lengths are powers of two, so that most calls find the buffers of the last
_PAST_KEY, _PAST_VALUE, _TOTAL_LENGTH, _BIAS = 3, 4, 6, 10  # its inputs
_PASS_A_SIZE_ON = ("Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Cast")


def is_appended_in_place(cache: Cache) -> bool:
    """Whether GroupQueryAttention writes all of the cache, and no other node reads it or its shape."""
    return all(_is_appended_to(past, present) for past, present in cache.presents.items())


def takes_buffers(interface: ModelInterface, provider: str) -> bool:
    """Whether nothing in the model depends on how long its cache and its mask are."""
    cache, types = interface.cache, CACHE_TYPES.get(provider, ())
    if not cache.presents or cache.mask is None or any(past.dtype not in types for past in cache.presents):
        return False
    return (
        is_appended_in_place(cache)
        and all(_is_attention(node) for past in cache.presents for node in past.consumers())
        and all(_only_counts(node) for node, _ in _ends(cache.mask, ("Cast",)))
    )


def with_buffers(plan: Plan, interface: ModelInterface, length: int) -> Plan:
    """The plan for a cache that comes to hold `length` tokens."""
    capacity = max(SHORTEST, 1 << (length - 1).bit_length())
    capacity = max(length, min(capacity, interface.dimensions.position_table.safe or capacity))
    caches = tuple(replace(one, shape=tuple(size or capacity for size in one.shape)) for one in plan.caches)
    memory.check_inputs(((one.shape, one.dtype.numpy().itemsize) for one in caches), "Ask for fewer tokens.")
    return replace(plan, caches=caches, capacity=capacity, pads_prompt_mask=False)


def _is_group_query(node: ir.Node) -> bool:
    return walk.is_op(node, "GroupQueryAttention", domain="com.microsoft")


def _is_attention(node: ir.Node) -> bool:
    """A bias, the scores and a cache that holds only a window all have lengths of their own."""
    return (
        _is_group_query(node)
        and walk.optional_input(node, _BIAS) is None
        and not any(map(walk.is_used, node.outputs[3:]))
        and not node.attributes.get_int("sliding_window_cache")
    )


def _is_appended_to(past: ir.Value, present: ir.Value) -> bool:
    node = present.producer()
    if node is None or not _is_group_query(node) or present.uses():
        return False
    index = {1: _PAST_KEY, 2: _PAST_VALUE}.get(present.index() or 0)
    return list(past.uses()) == [(node, index)]


def _only_counts(reader: ir.Node) -> bool:
    """Of the mask's length, the attention needs only an upper bound."""
    if not walk.is_op(reader, "Shape"):
        return walk.is_op(reader, "ReduceSum")
    return all(
        _is_attention(n) and at == _TOTAL_LENGTH for n, at in _ends(reader.outputs[0], _PASS_A_SIZE_ON)
    )


def _ends(value: ir.Value, through: tuple[str, ...]) -> list[tuple[ir.Node, int]]:
    return [(n, at) for n, at in tables.readers(value, through) if at or not walk.is_op(n, *through)]
