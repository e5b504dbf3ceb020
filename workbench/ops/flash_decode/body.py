"""The portable body of a FlashDecode call: split-KV attention in standard operators.

The keys are cut into parts. Each part has a softmax of its own, and gives an output and a log-sum-exp.
The result is the sum of the outputs, weighted by the softmax of the log-sum-exps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from workbench.graph.builder import Builder
from workbench.graph.padding import pad_end
from workbench.ops.flash_decode.quantized import write_dequantize

FLOAT, INT32, INT64 = ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def where_type(dtype: ir.DataType, opset: int) -> ir.DataType:
    """Where takes bfloat16 only from opset 16 on."""
    return ir.DataType.FLOAT if dtype == ir.DataType.BFLOAT16 and opset < 16 else dtype


@dataclass(frozen=True)
class Signature:
    """All that a body depends on. Calls that agree in this share a function."""

    dtype: ir.DataType
    terms: tuple[ir.DataType, ...]
    heads: tuple[int | None, int | None] | None  # of Q and of K, unless they are sure to be the same
    splits: int
    even: bool  # whether the count is sure to divide the length
    scale: float | None  # None where the body reads it from the call, as it can from opset 12 on
    softcap: float
    fill: float
    zero_masked_rows: bool
    upcast_scores: bool
    log_sum_exp: bool
    quantized: bool = False  # K and V have 8 bits
    span: int = 0
    span_adds: bool = False
    trimmed: tuple[int, ...] = ()  # the inputs that are cut at the last term, which is one limit for all rows

    @property
    def product_type(self) -> ir.DataType:
        return FLOAT if self.upcast_scores and self.dtype in HALVES else self.dtype

    @property
    def summary(self) -> str:
        if self.splits == 1:
            return "softmax(scale Q Kᵀ, masked) V, in one piece. Only the fused kernel splits it."
        return (
            f"softmax(scale Q Kᵀ, masked) V, with the keys cut into {self.splits} parts. The parts' outputs "
            "are summed, weighted by the softmax of their log-sum-exps."
        )


def write_body(
    b: Builder, fresh: Callable[[str], str], signature: Signature, inputs: Sequence[ir.Value], scale: ir.Value
) -> list[ir.Value]:
    """The call's outputs. `fresh` turns the name of a step into one that is free."""
    return _Body(b, fresh, signature, inputs).write(scale)


class _Body:
    def __init__(
        self, b: Builder, fresh: Callable[[str], str], signature: Signature, inputs: Sequence[ir.Value]
    ) -> None:
        self.b, self.fresh, self.signature = b, fresh, signature
        self._made: dict[object, ir.Value] = {}
        self.query, self.key, self.value, *self.terms = self.trimmed(inputs) if signature.trimmed else inputs
        dtype = signature.dtype
        if signature.quantized:
            self.key = self.named("dequantize_key", write_dequantize(b, self.key, dtype))
            self.value = self.named("dequantize_value", write_dequantize(b, self.value, dtype))
        # A log-sum-exp in 16 bits is off by whole percents.
        wide = signature.splits > 1 or signature.log_sum_exp or FLOAT in signature.terms
        wide |= signature.span_adds and signature.fill < float(dtype.min)
        self.work = FLOAT if wide and dtype in HALVES else where_type(signature.product_type, b.opset)
        self.lowest = float(self.work.min)

    def trimmed(self, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        """One key always stays, so that a term which broadcasts along the keys is left as it is."""
        b, cut = self.b, list(inputs)
        limit = self.cast("limit_int64", inputs[-1], INT32, INT64)
        end = self.op("used_length", "Where", self.has_keys(inputs[-1]), limit, b.ints([1]))
        for at in self.signature.trimmed:
            name = {1: "used_keys", 2: "used_values"}.get(at, "used_part_of_term")
            cut[at] = self.named(name, b.slice(inputs[at], [0], end, [2 if at < 3 else -1]))
        return cut

    def has_keys(self, limit: ir.Value) -> ir.Value:
        if "has_keys" not in self._made:
            self._made["has_keys"] = self.op("has_keys", "Greater", limit, self.b.constant(0, INT32))
        return self._made["has_keys"]

    def write(self, scale: ir.Value) -> list[ir.Value]:
        attend = self.in_one_piece if self.signature.splits == 1 else self.in_parts
        results = attend(self.masked(self.scores(scale)))
        names = ("unfold_query_heads", "unfold_log_sum_exp")
        return [self.with_heads(name, x, of_key=False) for name, x in zip(names, results, strict=False)]

    def scores(self, scale: ir.Value) -> ir.Value:
        """[B, Hkv, R, N], where the R rows are those of all the query heads that share a KV head."""
        signature, dtype = self.signature, self.signature.product_type
        query = self.with_heads("fold_query_heads_into_rows", self.query, of_key=True)
        query = self.op("scale_query", "Mul", self.cast("widen_query", query, signature.dtype, dtype), scale)
        key = self.cast("widen_key", self.key, signature.dtype, dtype)
        scores = self.op(
            "scores", "MatMul", query, self.op("transpose_key", "Transpose", key, perm=[0, 1, 3, 2])
        )
        scores = self.cast("widen_scores", scores, dtype, self.work)
        if signature.softcap:
            cap = self.number("softcap", signature.softcap)
            squashed = self.op("squash_scores", "Tanh", self.op("scores_over_cap", "Div", scores, cap))
            scores = self.op("capped_scores", "Mul", squashed, cap)
        return scores

    def masked(self, scores: ir.Value) -> ir.Value:
        if not self.terms:
            return scores
        scores = self.with_heads("scores_by_query_head", scores, of_key=False)
        span = self.signature.span
        for index, (term, dtype) in enumerate(zip(self.terms, self.signature.terms, strict=True), start=3):
            if index == span:
                continue
            if dtype == ir.DataType.BOOL:
                fill = self.signature.fill
                fill = fill if math.isinf(fill) else min(max(fill, self.lowest), -self.lowest)
                keep = self.within_span(term, self.terms[span - 3]) if index + 1 == span else term
                if index + 1 == span and self.signature.span_adds:
                    bias = self.op(
                        "mask_as_bias", "Where", keep, self.number("zero", 0), self.number("fill", fill)
                    )
                    scores = self.op("add_mask", "Add", scores, bias)
                else:
                    scores = self.op("apply_mask", "Where", keep, scores, self.number("fill", fill))
            elif self.signature.trimmed and index == 2 + len(self.terms):  # it can hide only that one key
                zero, hidden = self.number("zero", 0), self.minus_infinity()
                bias = self.op("limit_as_bias", "Where", self.has_keys(term), zero, hidden)
                scores = self.op("apply_limit", "Add", scores, bias)
            elif dtype == INT32:
                visible = self.op("within_limit", "Less", self.key_positions(self.key_count()), term)
                scores = self.op("apply_limit", "Where", visible, scores, self.minus_infinity())
            else:
                scores = self.op("add_bias", "Add", scores, self.cast("widen_bias", term, dtype, self.work))
        return (
            scores
            if self.signature.splits == 1
            else self.with_heads("scores_by_kv_head", scores, of_key=True)
        )

    def key_positions(self, count: ir.Value) -> ir.Value:
        count = self.named("key_count_scalar", self.b.squeeze(count, [0]))
        count = self.cast("key_count_int32", count, INT64, INT32)
        return self.op("key_positions", "Range", self.b.constant(0, INT32), count, self.b.constant(1, INT32))

    def within_span(self, keep: ir.Value, span: ir.Value) -> ir.Value:
        """Nothing here depends on K, so a runtime can build the mask once for all the layers."""
        positions = self.key_positions(self.size("mask_length", keep, -1))
        first, end = (
            self.op(name, "Gather", span, self.b.ints([index]), axis=-1)
            for index, name in enumerate(("span_first", "span_end"))
        )
        after = self.op("from_first", "GreaterOrEqual", positions, first)
        inside = self.op("within_span", "And", after, self.op("before_end", "Less", positions, end))
        return self.op("kept_within_span", "And", inside, keep)

    def in_one_piece(self, scores: ir.Value) -> list[ir.Value]:
        weights = self.op("softmax", "Softmax", scores, axis=3)
        total = [self.log_sum_exp(scores, weights)] if self.signature.log_sum_exp else []
        weights = self.cast("narrow_probabilities", weights, self.work, self.signature.dtype)
        if self.terms:
            weights = self.with_heads("probabilities_by_kv_head", weights, of_key=True)
        output = self.op("weigh_values", "MatMul", weights, self.value)
        return [
            self.without_masked_rows(output, weights) if self.signature.zero_masked_rows else output,
            *total,
        ]

    def without_masked_rows(self, output: ir.Value, weights: ir.Value) -> ir.Value:
        """Such a row is NaN throughout, so one column tells. Summing it covers the case of no key at all."""
        b, dtype = self.b, self.signature.dtype
        work = where_type(dtype, b.opset)
        column = self.named("first_probability", b.slice(weights, [0], [1], [3]))
        hidden = self.op(
            "row_is_masked", "IsNaN", self.named("one_per_row", b.reduce("ReduceSum", column, [3]))
        )
        output = self.cast("widen_output", output, dtype, work)
        output = self.op("zero_masked_rows", "Where", hidden, self.number("zero", 0, work), output)
        return self.cast("narrow_output", output, work, dtype)

    def in_parts(self, scores: ir.Value) -> list[ir.Value]:
        b, dtype = self.b, self.signature.dtype
        scores, values = self.cut(scores)  # [B, Hkv, R, parts, length] and [B, Hkv, parts, length, Dv]
        within = self.op("softmax_within_part", "Softmax", scores, axis=4)
        narrow = self.cast("narrow_probabilities", within, self.work, dtype)
        by_part = self.op("probabilities_by_part", "Transpose", narrow, perm=[0, 1, 3, 2, 4])
        outputs = self.op("output_of_part", "MatMul", by_part, values)
        outputs = self.op("outputs_by_row", "Transpose", outputs, perm=[0, 1, 3, 2, 4])
        outputs = self.cast("widen_outputs", outputs, dtype, self.work)

        peak, log_top = self.top("part", scores, within, axis=4)
        peak, log_top = (
            self.named("peaks", b.squeeze(peak, [4])),
            self.named("log_tops", b.squeeze(log_top, [4])),
        )
        empty = self.op("part_is_masked", "Less", peak, self.number("lowest", self.lowest))
        # Beside a peak of -3e38 the rest of a log-sum-exp would be rounded away: shift the peaks first.
        shifted = self.op("peak_relative_to_row", "LogSoftmax", peak, axis=3)
        totals = self.op("log_sum_exp_of_part", "Sub", shifted, log_top)
        totals = self.op("ignore_masked_parts", "Where", empty, self.minus_infinity(), totals)
        shares = self.op("weight_of_part", "Softmax", totals, axis=3)
        total = []
        if self.signature.log_sum_exp:
            unshifted = self.op("unshifted_log_sum_exp", "Sub", peak, log_top)
            unshifted = self.op("ignore_masked_parts", "Where", empty, self.minus_infinity(), unshifted)
            total = [self.log_sum_exp(unshifted, shares)]

        zero = self.number("zero", 0)
        if self.signature.zero_masked_rows:
            shares = self.op("zero_masked_rows", "Where", empty, zero, shares)
        outputs = self.op(
            "zero_masked_parts", "Where", self.named("masked_parts", b.unsqueeze(empty, [4])), zero, outputs
        )
        weighted = self.op("weigh_parts", "Mul", outputs, self.named("weights", b.unsqueeze(shares, [4])))
        merged = self.named("merge_parts", b.reduce("ReduceSum", weighted, [3], keepdims=False))
        return [self.cast("narrow_output", merged, self.work, dtype), *total]

    def cut(self, scores: ir.Value) -> tuple[ir.Value, ir.Value]:
        """K is never padded: its scores are, with -inf. Parts that would be all padding are left out."""
        b, count, one = self.b, self.key_count(), self.b.ints([1])
        values, parts = self.value, b.ints([min(self.signature.splits, 2**31)])
        if self.signature.even:
            length = self.op("part_length", "Div", count, parts)
        else:
            last = self.op("last_key", "Sub", count, one)
            length = self.op("part_length", "Add", self.op("last_place_in_part", "Div", last, parts), one)
            parts = self.op("part_count", "Add", self.op("last_part", "Div", last, length), one)
            missing = self.op("padding_length", "Sub", self.op("padded_length", "Mul", parts, length), count)
            scores = self.named("pad_scores", pad_end(b, scores, 4, 3, missing, self.minus_infinity()))
            zero = self.number("zero", 0, self.signature.dtype)
            values = self.named("pad_values", pad_end(b, values, 4, 2, missing, zero))
        score_shape = self.named("shape_of_score_parts", b.concat([b.ints([0, 0, 0]), parts, length]))
        value_shape = b.concat([b.ints([0, 0]), parts, length, self.size("value_size", self.value, 3)])
        return (
            self.op("split_scores", "Reshape", scores, score_shape),
            self.op("split_values", "Reshape", values, self.named("shape_of_value_parts", value_shape)),
        )

    def top(self, of: str, scores: ir.Value, weights: ir.Value, axis: int) -> tuple[ir.Value, ir.Value]:
        """The largest score and the logarithm of its probability. Their difference is the log-sum-exp."""
        if self.b.opset >= 11:  # ReduceMax is many times slower on CUDA
            where = self.op(f"best_in_{of}", "ArgMax", scores, axis=axis)
            peak, top = (self.b.op("GatherElements", x, where, axis=axis) for x in (scores, weights))
        else:
            peak, top = (self.b.reduce("ReduceMax", x, [axis]) for x in (scores, weights))
        top = self.named(f"top_probability_of_{of}", top)
        return self.named(f"peak_of_{of}", peak), self.op(f"log_top_probability_of_{of}", "Log", top)

    def log_sum_exp(self, scores: ir.Value, weights: ir.Value) -> ir.Value:
        peak, log_top = self.top("row", scores, weights, axis=3)
        empty = self.op("row_has_no_key", "Less", peak, self.number("lowest", self.lowest))
        total = self.op(
            "log_sum_exp", "Where", empty, peak, self.op("peak_minus_log_top", "Sub", peak, log_top)
        )
        return self.cast("narrow_log_sum_exp", total, self.work, self.signature.dtype)

    def with_heads(self, name: str, x: ir.Value, of_key: bool) -> ir.Value:
        """`x` with the head count of K or of Q. Only the rows change with it, so nothing moves."""
        if self.signature.heads is None:
            return x
        which = "shape_by_kv_head" if of_key else "shape_by_query_head"
        if which not in self._made:  # a -1 for the rows would fail on an empty batch
            b, (query_heads, kv_heads) = self.b, self.signature.heads
            heads = b.ints([query_heads]) if query_heads else self.size("query_heads", self.query, 1)
            rows = self.size("query_count", self.query, 2)
            if of_key:
                everyone = self.op("rows_of_all_heads", "Mul", heads, rows)
                heads = b.ints([kv_heads]) if kv_heads else self.size("kv_heads", self.key, 1)
                rows = self.op("rows_of_kv_head", "Div", everyone, heads)
            self._made[which] = self.named(which, b.concat([b.ints([0]), heads, rows, b.ints([0])]))
        return self.op(name, "Reshape", x, self._made[which])

    def key_count(self) -> ir.Value:
        return self.size("key_count", self.key, 2)

    def size(self, name: str, x: ir.Value, axis: int) -> ir.Value:
        if name not in self._made:
            self._made[name] = self.op(
                name, "Gather", self.op(f"shape_for_{name}", "Shape", x), self.b.ints([axis])
            )
        return self._made[name]

    def minus_infinity(self) -> ir.Value:
        return self.number("minus_infinity", -math.inf)

    def number(self, name: str, number: float, dtype: ir.DataType | None = None) -> ir.Value:
        key = name, dtype or self.work
        if key not in self._made:
            value = self._made[key] = self.b.constant(number, key[1], name)
            if value.producer() is not None:
                self.named(name, value)
        return self._made[key]

    def cast(self, name: str, x: ir.Value, source: ir.DataType, target: ir.DataType) -> ir.Value:
        return x if source == target else self.named(name, self.b.cast(x, target))

    def op(self, name: str, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.named(name, self.b.op(op_type, *inputs, **attributes))

    def named(self, name: str, value: ir.Value) -> ir.Value:
        node = value.producer()
        assert node is not None
        node.name = value.name = self.fresh(name)
        return value
