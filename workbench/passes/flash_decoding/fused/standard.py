"""ONNX's own Attention operator."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from workbench.graph.padding import pad_end
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding.bands import read_bias
from workbench.passes.flash_decoding.calls import CallOptions, write_call
from workbench.passes.flash_decoding.fused import common
from workbench.passes.flash_decoding.fused.common import INT32, FusedAttention
from workbench.passes.flash_decoding.masks import changes_nothing
from workbench.passes.flash_decoding.moving import write_moves
from workbench.passes.flash_decoding.narrowing import narrowed
from workbench.passes.flash_decoding.operators import FLOATS
from workbench.passes.flash_decoding.planning import without_repeated_heads
from workbench.passes.flash_decoding.rewriting import release_bypassed
from workbench.passes.flash_decoding.sharing import SharingBuilder
from workbench.passes.record import Declined

BOOL = ir.DataType.BOOL


class StandardAttention(FusedAttention):
    INPUTS = ("query", "key", "value", "mask", "past_key", "past_value", "lengths")
    OUTPUTS = 3
    ATTRIBUTES = frozenset(
        {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap"}
        | {"softmax_precision", "left_window_size", "right_window_size"}
    )

    def check(self) -> None:
        self.rank = len(self.shape("query", 3, 4))
        query, _, value = (self.shape(name, self.rank) for name in ("query", "key", "value"))
        if self.rank == 3:
            self.heads, self.kv_heads = self.count("q_num_heads"), self.count("kv_num_heads")
            self.size, self.value_size = self.fixed(query[2], self.heads), self.fixed(value[2], self.kv_heads)
        elif "scale" not in self.node.attributes:
            self.size = self.fixed(query[3])
        if self.facts.dtype(self.input("value")) != self.dtype:
            raise Declined("Its values have another type than its keys.")
        if "mask" in self.given:
            self.shape("mask", 1, 2, 3, 4)
            if self.facts.dtype(self.input("mask")) not in (BOOL, *FLOATS):
                raise Declined("Its mask is neither boolean nor floating-point.")
        self.has_past()

    def write(self, b: SharingBuilder, edit: Edit) -> tuple[ir.Node, Sequence[ir.Value]]:
        query, key, value = (self.given[name] for name in ("query", "key", "value"))
        if self.rank == 3:
            query = common.split_heads(b, query, self.heads, self.size)
            key = common.split_heads(b, key, self.kv_heads, self.size)
            value = common.split_heads(b, value, self.kv_heads, self.value_size)
        if self.has_past():
            key, value = (
                b.concat([self.given["past_key"], key], 2),
                b.concat([self.given["past_value"], value], 2),
            )
        present = key, value
        if routes := without_repeated_heads(key, value, self.facts):
            key, value = (b.as_type(write_moves(b, r.source.value, r.moves), self.dtype) for r in routes)
            for route in routes:
                release_bypassed(route, b, edit)
        attributes, mask = self.node.attributes, self._mask(b, key)
        settings = CallOptions(
            scale=attributes.get_float("scale", 0.0) if "scale" in attributes else self.size**-0.5,
            softcap=max(attributes.get_float("softcap", 0.0), 0.0),
            zero_masked_rows=any(map(self._may_hide_all, mask))
            or "lengths" in self.given
            or "left_window_size" in attributes,
        )
        call = write_call(b, [query, key, value, *mask, *self._by_position(b, query, key)], settings)
        output = call.outputs[0]
        return call, [
            output if self.rank == 4 else common.merge_heads(b, output, self.heads * self.value_size),
            *present,
        ]

    def _mask(self, b: SharingBuilder, key: ir.Value) -> list[ir.Value]:
        if "mask" not in self.given:
            return []
        mask = self.given["mask"]
        dtype = BOOL if self.facts.dtype(mask) == BOOL else self.dtype
        shape, key_shape = self.shape("mask", 1, 2, 3, 4), self.facts.shape(key)
        if key_shape is not None and shape[-1] != 1:  # each layer's past has a length of its own
            self.facts.equal_by_name(shape[-1], key_shape[2])
        if self.opset >= 24 and (
            key_shape is None or shape[-1] != key_shape[2]
        ):  # a short mask hides the rest
            missing = b.unsqueeze(b.op("Sub", b.size(key, 2), b.size(mask, len(shape) - 1)), [0])
            hidden = b.constant(False if dtype == BOOL else -math.inf, dtype)
            mask = pad_end(b, b.as_type(mask, dtype), len(shape), len(shape) - 1, missing, hidden)
        mask = b.as_type(narrowed(b, mask), dtype)
        if changes_nothing(mask, self.facts):
            return []
        if dtype == BOOL or self.opset > 24 or not self._may_hide_all(mask):
            return [mask]
        # For these opsets ONNX Runtime has a kernel, which takes the lowest finite number for -inf.
        return [b.op("Where", b.exceeds(mask, float(dtype.min)), mask, b.constant(-math.inf, dtype))]

    def _may_hide_all(self, mask: ir.Value) -> bool:
        """A row still has a softmax where only a moderate number is added to its scores."""
        found = read_bias(mask, self.facts)
        return found is None or found[2] <= float(self.dtype.min)

    def _by_position(self, b: SharingBuilder, query: ir.Value, key: ir.Value) -> list[ir.Value]:
        attributes = self.node.attributes
        left, right = (attributes.get_int(f"{side}_window_size", -1) for side in ("left", "right"))
        causal = attributes.get_int("is_causal", 0)
        lengths = common.per_batch(b, self.given["lengths"]) if "lengths" in self.given else None
        terms = [] if lengths is None or causal else [lengths]
        if not causal and left < 0 and right < 0:
            return terms
        if lengths is None:
            limits = common.causal_limits(b, query, self.given.get("past_key"))
        else:
            limits = common.limits_ending_at(b, query, lengths)
        if left >= 0:
            terms.append(common.within_window(b, key, limits, left + 1))
        if causal or right >= 0:
            terms.append(limits if causal else b.op("Add", limits, b.constant(min(right, 2**30), INT32)))
        return terms
