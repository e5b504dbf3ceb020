"""ONNX Runtime's MultiHeadAttention, and its Attention, which also holds the projection."""

from collections.abc import Sequence

import onnx_ir as ir

from workbench.passes.edit import Edit
from workbench.passes.flash_decoding.calls import CallOptions, write_call
from workbench.passes.flash_decoding.fused import common
from workbench.passes.flash_decoding.fused.common import INT32, FusedAttention
from workbench.passes.flash_decoding.narrowing import narrowed
from workbench.passes.flash_decoding.rewriting import as_bias
from workbench.passes.flash_decoding.sharing import SharingBuilder
from workbench.passes.record import Declined

DEFAULT_FILTER_VALUE = -10000.0


class _WithPaddingMask(FusedAttention):
    heads: int
    size: int
    value_size: int

    def check(self) -> None:
        self.needs_opset(11)
        self.heads, self.causal = self.count("num_heads"), self.node.attributes.get_int("unidirectional", 0)
        self.batch = self.shape(self.INPUTS[0], 3, 5)[0]
        if "mask" in self.given:
            shape = self.shape("mask", 1, 2, 3)
            if len(shape) == 1 and not self.facts.equal_by_name(shape[0], self.batch):
                raise Declined("Its mask has one axis, and cannot be shown to hold one length for each row.")

    def attend(
        self, b: SharingBuilder, query: ir.Value, key: ir.Value, value: ir.Value, past: ir.Value | None
    ) -> tuple[ir.Node, ir.Value]:
        attributes = self.node.attributes
        terms = [narrowed(b, self.given["attention_bias"])] if "attention_bias" in self.given else []
        if "mask" in self.given:  # it is added, so a row of padding alone still has a softmax
            hidden = attributes.get_float("mask_filter_value", DEFAULT_FILTER_VALUE)
            terms.append(as_bias(b, self._kept(b, key), hidden, self.dtype))
        if self.causal:
            terms.append(common.causal_limits(b, query, past))
        call = write_call(
            b, [query, key, value, *terms], CallOptions(attributes.get_float("scale") or self.size**-0.5)
        )
        return call, common.merge_heads(b, call.outputs[0], self.heads * self.value_size)

    def _kept(self, b: SharingBuilder, key: ir.Value) -> ir.Value:
        mask, rank = self.given["mask"], len(self.shape("mask", 1, 2, 3))
        if rank == 1:
            return b.op("Less", common.counting(b, 0, b.size(key, 2)), common.per_batch(b, mask))
        return b.unsqueeze(b.op("Greater", mask, b.constant(0, INT32)), [1, 2] if rank == 2 else [1])


class MultiHeadAttention(_WithPaddingMask):
    INPUTS = ("query", "key", "value", "bias", "mask", "attention_bias", "past_key", "past_value")
    OUTPUTS = 3
    ATTRIBUTES = frozenset({"mask_filter_value", "num_heads", "scale", "unidirectional"})

    def check(self) -> None:
        super().check()
        query = self.shape("query", 3, 5)
        key = query if len(query) == 5 else self.shape("key", 3, 4, 5)
        self.packed = len(key) == 5
        self.size = self.value_size = (
            self.fixed(query[4]) if len(query) == 5 else self.fixed(query[2], self.heads)
        )
        if self.packed and "bias" in self.given:
            raise Declined("It has both packed projections and a bias.")
        if not self.packed:
            self.value_size = self.fixed(
                self.shape("value", len(key))[-1], self.heads if len(key) == 3 else 1
            )
        if self.has_past() and len(key) == 4:
            raise Declined("It has both a cache and keys that are already split into heads.")
        if self.causal and (len(key) == 4 or not self.facts.equal_by_name(key[1], query[1])):
            raise Declined("It is unidirectional, but may have more or fewer new keys than queries.")

    def write(self, b: SharingBuilder, edit: Edit) -> tuple[ir.Node, Sequence[ir.Value]]:
        query, key, value = self._packed(b) if self.packed else self._separate(b)
        if self.has_past():
            key, value = (
                b.concat([self.given["past_key"], key], 2),
                b.concat([self.given["past_value"], value], 2),
            )
        call, output = self.attend(b, query, key, value, self.given.get("past_key"))
        return call, [output, key, value]

    def _packed(self, b: SharingBuilder) -> list[ir.Value]:
        """[B, S, heads, 3 or 2, size] holds Q, K and V, or K and V."""
        apart = (
            [common.split_heads(b, self.given["query"], self.heads, self.size)] if "key" in self.given else []
        )
        pack = b.transpose(self.given["key" if apart else "query"], [3, 0, 2, 1, 4])
        return [*apart, *(b.squeeze(part, [0]) for part in b.split(pack, [1] * (3 - len(apart)), 0))]

    def _separate(self, b: SharingBuilder) -> list[ir.Value]:
        sizes = {"query": self.size, "key": self.size, "value": self.value_size}
        operands, start = [], 0
        for name, size in sizes.items():
            x, end = self.given[name], start + self.heads * size
            if len(self.shape(name, 3, 4)) == 3:  # in four dimensions it is a cache, with its bias added
                if "bias" in self.given:
                    x = b.op("Add", x, self._bias(b, start, end))
                x = common.split_heads(b, x, self.heads, size)
            operands.append(x)
            start = end
        return operands

    def _bias(self, b: SharingBuilder, start: int, end: int) -> ir.Value:
        stored = self.facts.constant(self.given["bias"])
        return (
            b.slice(self.given["bias"], [start], [end], [0])
            if stored is None
            else b.constant(stored[start:end], label="bias")
        )


class PackedAttention(_WithPaddingMask):
    INPUTS = ("input", "weights", "bias", "mask", "past", "attention_bias")
    OUTPUTS = 2
    ATTRIBUTES = frozenset({"mask_filter_value", "num_heads", "qkv_hidden_sizes", "scale", "unidirectional"})

    def check(self) -> None:
        super().check()
        widths = self.node.attributes.get_ints("qkv_hidden_sizes") or [
            self.fixed(self.shape("weights", 2)[1], 3)
        ]
        self.size, self.value_size = self.fixed(widths[0], self.heads), self.fixed(widths[-1], self.heads)

    def write(self, b: SharingBuilder, edit: Edit) -> tuple[ir.Node, Sequence[ir.Value]]:
        projected = b.op("MatMul", self.given["input"], self.given["weights"])
        if "bias" in self.given:
            projected = b.op("Add", projected, self.given["bias"])
        sizes = (self.size, self.size, self.value_size)
        parts = b.split(projected, [self.heads * size for size in sizes], 2)
        query, key, value = (
            common.split_heads(b, x, self.heads, size) for x, size in zip(parts, sizes, strict=True)
        )
        past_key = None
        if "past" in self.given:
            past_key, past_value = (b.squeeze(half, [0]) for half in b.split(self.given["past"], [1, 1], 0))
            key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)
        call, output = self.attend(b, query, key, value, past_key)
        return call, [output, b.concat([b.unsqueeze(key, [0]), b.unsqueeze(value, [0])])]
