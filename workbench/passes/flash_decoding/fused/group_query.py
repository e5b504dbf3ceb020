"""ONNX Runtime's GroupQueryAttention: each row of the batch has a length of its own in the cache."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from workbench.graph.padding import pad_end
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding.calls import CallOptions, write_call
from workbench.passes.flash_decoding.fused import common
from workbench.passes.flash_decoding.fused.common import INT32, INT64, FusedAttention
from workbench.passes.flash_decoding.sharing import SharingBuilder
from workbench.passes.record import Declined


class GroupQueryAttention(FusedAttention):
    INPUTS = (
        *("query", "key", "value", "past_key", "past_value", "last_positions", "total_length"),
        *("cos_cache", "sin_cache", "position_ids", "attention_bias"),
    )
    OUTPUTS = 3
    ATTRIBUTES = frozenset(
        {
            "causal",
            "do_rotary",
            "kv_num_heads",
            "local_window_size",
            "num_heads",
            "rotary_interleaved",
            "scale",
        }
        | {"softcap", "smooth_softmax", "qk_output", "k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"}
    )

    def check(self) -> None:
        attributes = self.node.attributes
        self.needs_opset(12)
        self.heads, self.kv_heads = self.count("num_heads"), self.count("kv_num_heads")
        query, packed = self.shape("query", 3), "key" not in self.given
        self.size = self.fixed(query[2], self.heads + 2 * self.kv_heads * packed)
        self.window, self.causal = (
            attributes.get_int("local_window_size", -1),
            attributes.get_int("causal", 1),
        )
        self.input("last_positions")
        self.input("total_length")
        if not packed and not self.facts.equal_by_name(self.shape("key", 3)[1], query[1]):
            raise Declined("It may have more or fewer new keys than queries.")
        if attributes.get_int("smooth_softmax") == 1:
            raise Declined("Its softmax has an extra 1 in the denominator (smooth_softmax).")
        if self.window == 0 or (self.window > 0 and not self.causal):
            raise Declined(
                f"Its window (local_window_size={self.window}, causal={self.causal}) is not understood."
            )
        if self.has_past() and self.facts.dtype(self.given["past_key"]) != self.dtype:
            raise Declined("Its cache is quantised.")
        if attributes.get_int("do_rotary"):
            self.input("sin_cache")
            self.rotated = 2 * self.fixed(self.shape("cos_cache", 2)[1])

    def write(self, b: SharingBuilder, edit: Edit) -> tuple[ir.Node, Sequence[ir.Value]]:
        attributes, counts = self.node.attributes, (self.heads, self.kv_heads, self.kv_heads)
        if "key" in self.given:
            parts: Sequence[ir.Value] = [self.given[name] for name in ("query", "key", "value")]
        else:
            parts = b.split(self.given["query"], [count * self.size for count in counts], 2)
        query, key, value = (
            common.split_heads(b, x, n, self.size) for x, n in zip(parts, counts, strict=True)
        )

        # New tokens end at their row's length, except in a first prompt, which is padded on the right.
        one = b.constant(1, INT32)
        lengths = b.op("Add", common.per_batch(b, self.given["last_positions"]), one)
        ends = b.op("Max", common.limits_ending_at(b, query, lengths), common.causal_limits(b, query, None))
        positions = b.cast(b.op("Sub", ends, one), INT64)
        if attributes.get_int("do_rotary"):
            ids = self._given_ids(b, query) if "position_ids" in self.given else b.squeeze(positions, [1, 3])
            query, key = self._rotate(b, query, ids, self.heads), self._rotate(b, key, ids, self.kv_heads)
        if self.has_past():
            key, value = (
                self._cached(b, "past_key", key, positions),
                self._cached(b, "past_value", value, positions),
            )
            edit.note(
                "GroupQueryAttention can update its cache in place, and its replacement copies the cache at "
                "each step. If you run the model with past and present in one buffer, leave this pass out."
            )

        terms = []
        if bias := self.given.get("attention_bias"):
            missing = b.unsqueeze(b.op("Sub", b.size(key, 2), b.size(bias, 3)), [0])
            terms.append(pad_end(b, bias, 4, 3, missing, b.constant(-math.inf, self.dtype)))
        if self.window > 0:
            terms.append(common.within_window(b, key, ends, self.window))
        terms.append(b.op("Min", ends, lengths) if self.causal else lengths)
        scale = attributes.get_float("scale") or self.size**-0.5
        settings = CallOptions(
            scale, max(attributes.get_float("softcap", 0.0), 0.0), zero_masked_rows=self.window > 0
        )
        call = write_call(b, [query, key, value, *terms], settings)
        return call, [common.merge_heads(b, call.outputs[0], self.heads * self.size), key, value]

    def _total(self, b: SharingBuilder) -> ir.Value:
        return b.reshape(b.cast(self.given["total_length"], INT64), [])

    def _given_ids(self, b: SharingBuilder, query: ir.Value) -> ir.Value:
        """In a first prompt only the first id is read, and the others count on from it."""
        ids, rows = self.given["position_ids"], b.size(query, 2)
        past = common.counting(b, b.op("Sub", self._total(b), rows), b.constant(1, INT64))
        counted = b.op(
            "Add", b.slice(ids, [0, 0], [1, 1], [0, 1]), b.cast(common.counting(b, 0, rows), INT64)
        )
        return b.op("Where", b.op("Equal", past, b.constant(0, INT32)), counted, ids)

    def _rotate(self, b: SharingBuilder, x: ir.Value, ids: ir.Value, heads: int) -> ir.Value:
        return b.op(
            "RotaryEmbedding",
            *(x, ids, self.given["cos_cache"], self.given["sin_cache"]),
            domain="com.microsoft",
            interleaved=self.node.attributes.get_int("rotary_interleaved", 0),
            num_heads=heads,
            rotary_embedding_dim=self.rotated,
        )

    def _cached(self, b: SharingBuilder, name: str, new: ir.Value, positions: ir.Value) -> ir.Value:
        """Each row's past, then its new tokens, then zeros. A buffer with room left keeps its length."""
        past = self.given[name]
        ended = pad_end(b, new, 4, 2, b.ints([1]), b.constant(0, self.dtype))
        table = b.reshape(b.concat([past, ended], 2), [-1, self.size])
        return b.op("Gather", table, self._table_rows(b, past, new, positions))

    def _table_rows(self, b: SharingBuilder, past: ir.Value, new: ir.Value, positions: ir.Value) -> ir.Value:
        """[B, kv_heads, length]. For each head the table has the old buffer, the new tokens and a zero."""
        held, one = b.size(past, 2), b.constant(1, INT64)
        length, zero_row = b.op("Max", held, self._total(b)), b.op("Add", held, b.size(new, 2))
        kept = b.cast(b.reshape(b.slice(positions, [0], [1], [2]), [-1, 1, 1]), INT32)
        slots = common.counting(b, 0, length)
        after_past = b.op("Sub", common.counting(b, held, length), kept)
        rows = b.op(
            "Where",
            b.op("Less", slots, kept),
            slots,
            b.op("Min", after_past, common.counting(b, zero_row, one)),
        )
        heads = common.counting(b, 0, b.op("Mul", b.size(new, 0), b.constant(self.kv_heads, INT64)))
        starts = b.op("Mul", heads, common.counting(b, b.op("Add", zero_row, one), one))
        return b.op("Add", b.reshape(starts, [-1, self.kv_heads, 1]), rows)
