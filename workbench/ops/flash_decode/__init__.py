"""The contract of a `workbench.FlashDecode` call, which the pass writes and the fused kernel runs.

Inputs
    Q [B, Hq, M, D], K [B, Hkv, N, D] and V [B, Hkv, N, Dv], of one floating type T. Query head h reads
    KV head h // (Hq / Hkv). Any of the three may have a batch of 1 in place of B. K and V may instead both be
    int8, with rows that are 4 bytes longer, in the format of `quantized.py`.

    Then up to `MAX_TERMS` terms. Each has a rank of at most 4, broadcasts to the scores [B, Hq, M, N] as
    in NumPy, and acts on them in the order given. Its type says how:

    T or float32   is added
    bool           where it is false, the score becomes `fill`
    int32          a limit, with a last dimension of 1: keys from that index on get -inf

    One bool term, whose last dimension is N, may be followed by a span, which is no term itself. That is an
    int32 with a last dimension of 2: for each row, the first key and the end. The term counts as false
    outside that range. So a causal mask or a window with padding needs no tensor of M × N.

Attributes
    scale              float, multiplies Q Kᵀ
    softcap            float; unless 0, a scaled score s becomes softcap * tanh(s / softcap), before the terms
    fill               float, may be -inf
    zero_masked_rows   int; a row whose scores are all -inf gives zeros if 1, and NaN as Softmax does if 0
    splits             int, the number of parts along N; 0 chooses at run time
    span               int, the index of the input that is a span; left out or 0 where there is none
    span_adds          int; if 1, the term with the span adds `fill` to a score instead of replacing it
    trim_keys          int, optional; whether the body cuts K and V at a last term that is a limit of shape
                       [1]. It changes no result. The kernel does not read it, and always stops at a limit.

Outputs
    O [B, Hq, M, Dv] and, as an optional second, the log-sum-exp of the scores, [B, Hq, M, 1]; both of type T.

The function's body computes the same in standard operators. Calls that need different bodies need different
names, so the kernel answers to `FlashDecode` and `FlashDecode_2` to `_32`. A call that it cannot run is a
`FlashDecodePortable`, since ONNX Runtime does not fall back from a registered operator to the body.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.calls import DOMAIN
from workbench.graph.facts import Facts, Shape
from workbench.graph.facts.site import Site, rule
from workbench.ops.emit import Body
from workbench.ops.flash_decode.body import Signature, write_body
from workbench.ops.flash_decode.images import (
    COMMON_HEAD_SIZES,
    KERNEL_TYPES,
    MAX_HEAD_SIZE,
    PromptTiling,
    Tiling,
    compiled_sizes,
    prompt_tilings,
    quantized_tilings,
    tilings,
)
from workbench.ops.flash_decode.quantized import INT8, TRAILER
from workbench.ops.spec import Example, Image, Slot, Use, Variant, WrittenOp

MAX_TERMS = 3
UPCAST = "upcast_scores"  # an attribute for the body alone: the kernel's scores are always float32
TRIM = "trim_keys"
ATTRIBUTES = {
    "scale": ir.AttributeType.FLOAT,
    "softcap": ir.AttributeType.FLOAT,
    "fill": ir.AttributeType.FLOAT,
    "zero_masked_rows": ir.AttributeType.INT,
    "splits": ir.AttributeType.INT,
}


class FlashDecode(WrittenOp):
    name = "FlashDecode"
    types = KERNEL_TYPES
    inputs = (
        Slot("Q"),
        Slot("K", "stored"),
        Slot("V", "stored"),
        *[Slot("term", "any", optional=True, use=Use.MASK)] * (MAX_TERMS + 1),
    )
    outputs = (Slot("O"), Slot("log_sum_exp", optional=True))
    entries = ("attend", "attend_plain", "merge_all")
    most_bodies = 32

    def signature(self, call: ir.Node, facts: Facts, opset: int) -> Signature | None:
        """None where the type of an input is unknown."""
        inputs = [value for value in call.inputs if value is not None]
        dtypes = [dtype for dtype in map(facts.dtype, inputs) if dtype is not None]
        if len(dtypes) < max(3, len(call.inputs)):
            return None
        query, key = (facts.shape(value) or (None,) * 4 for value in inputs[:2])
        heads = tuple(size if isinstance(size, int) else None for size in (query[1], key[1]))
        attributes = call.attributes
        splits = max(1, attributes.get_int("splits", 0))
        trimmed = self.trimmed_inputs(call, facts)
        return Signature(
            dtype=dtypes[0],
            terms=tuple(dtypes[3:]),
            heads=None if query[1] == key[1] is not None else (heads[0], heads[1]),
            splits=splits,
            even=splits > 1
            and not trimmed
            and isinstance(key[2], int)
            and key[2] > 0
            and key[2] % splits == 0,
            scale=None if opset >= 12 else attributes.get_float("scale", 1.0),
            softcap=attributes.get_float("softcap", 0.0),
            fill=attributes.get_float("fill", -math.inf),
            zero_masked_rows=bool(attributes.get_int("zero_masked_rows")),
            upcast_scores=bool(attributes.get_int(UPCAST)),
            log_sum_exp=len(call.outputs) > 1,
            quantized=dtypes[1] == INT8,
            span=attributes.get_int("span", 0),
            span_adds=bool(attributes.get_int("span_adds")),
            trimmed=trimmed,
        )

    def trimmed_inputs(self, call: ir.Node, facts: Facts) -> tuple[int, ...]:
        """Those that the body cuts at a static cache's used length."""
        if not (call.attributes.get_int(TRIM) and reads_static_cache(call, facts)):
            return ()
        inputs = [walk.required_input(call, at) for at in range(len(call.inputs))]
        shapes = {at: facts.shape(x) for at, x in enumerate(inputs) if facts.dtype(x) != ir.DataType.INT32}
        if None in shapes.values():
            return ()
        return tuple(at for at, shape in shapes.items() if at and shape)

    def obstacle(self, call: ir.Node, facts: Facts) -> str | None:
        if wrong_type := super().obstacle(call, facts):
            return wrong_type
        if len(call.inputs) - 3 - bool(call.attributes.get_int("span")) > MAX_TERMS:
            return f"the kernel takes at most {MAX_TERMS} masks and biases"
        sizes = [size for index in (1, 2) if (size := _head_size(call, index, facts)) is not None]
        if len(sizes) < 2:
            return "its head size is not fixed (fix-dims can pin it)"
        if _is_quantized(call, facts) and any(size % 4 or size < 4 for size in sizes):
            return "the kernel takes an 8-bit cache only where the head size is a multiple of 4"
        return f"the kernel takes head sizes up to {MAX_HEAD_SIZE}" if max(sizes) > MAX_HEAD_SIZE else None

    def body(self, name: str, signature: Signature, opset: int) -> ir.Function:
        kinds = {ir.DataType.BOOL: "keep", ir.DataType.INT32: "limit"}
        labels = ["Q", "K", "V", *(kinds.get(dtype, "bias") for dtype in signature.terms)]
        if signature.span:
            labels[signature.span] = "span"
        body = Body(name, labels, opset, signature.summary)
        b, names = body.build, body.names
        if signature.scale is None:
            given = b.node("Constant")
            given.attributes["value_float"] = ir.RefAttr("value_float", "scale", ir.AttributeType.FLOAT)
            scale = given.outputs[0]
            given.name = scale.name = names.fresh("scale")
            if signature.product_type != ir.DataType.FLOAT:
                cast = b.node("Cast", scale, to=int(signature.product_type))
                scale = cast.outputs[0]
                cast.name = scale.name = names.fresh("typed_scale")
        else:
            scale = b.constant(signature.scale, signature.product_type)
        rare = {UPCAST: signature.upcast_scores, "span": signature.span, "span_adds": signature.span_adds}
        rare[TRIM] = bool(signature.trimmed)
        declared = ATTRIBUTES | {name: ir.AttributeType.INT for name, is_set in rare.items() if is_set}
        return body.finish(write_body(b, names.fresh, signature, body.inputs, scale), declared)

    def variants(self, call: ir.Node, facts: Facts, model: ir.Model) -> Iterable[Variant]:
        """The details are the head sizes of keys and values, or None if unknown; then INT8 for 8 bits."""
        query, key, value = (_head_size(call, index, facts) for index in range(3))
        details = (query or key, value, *[INT8] * _is_quantized(call, facts))
        return [Variant(self.name, v.dtype, details) for v in super().variants(call, facts, model)]

    def usual_variants(self) -> Iterable[Variant]:
        return [
            *(Variant(self.name, dtype, (size, size)) for dtype in self.types for size in COMMON_HEAD_SIZES),
            *(Variant(self.name, ir.DataType.FLOAT16, (size, size, INT8)) for size in (64, 128)),
        ]

    def images(self, variants: Sequence[Variant], architecture: int) -> Iterable[Image]:
        """The smallest heads come first, since the launcher takes the first image that holds a call's."""
        for source, entries, tilings_of in (
            ("attend.cu", self.entries, _tilings),
            ("prompt.cu", ("attend_prompt",), _prompt_tilings),
        ):
            forms = {(v.dtype, tiling) for v in variants for tiling in tilings_of(v, architecture)}
            for dtype, tiling in sorted(
                forms, key=lambda form: (form[1].key_size + form[1].value_size, form)
            ):
                settings = tuple((name.upper(), value) for name, value in tiling._asdict().items())
                yield Image(self.folder / source, entries, architecture, dtype, settings)

    def example(self, dtype: ir.DataType) -> Example:
        random = np.random.default_rng(0)
        shapes = [(2, 6, 3, 12), (2, 2, 37, 12), (2, 2, 37, 10), (2, 1, 3, 37)]
        inputs = [random.standard_normal(shape).astype(dtype.numpy()) for shape in shapes]
        return Example(inputs, attributes={"scale": 0.3, "splits": 2})


FLASH_DECODE = FlashDecode()


def reads_static_cache(call: ir.Node, facts: Facts) -> bool:
    """Whether its last term is one limit for all rows, as `static-cache` writes it."""
    last = walk.required_input(call, len(call.inputs) - 1)
    return facts.dtype(last) == ir.DataType.INT32 and facts.shape(last) == (1,)


def _tilings(variant: Variant, architecture: int) -> list[Tiling]:
    key_size, value_size, *quantized = variant.details
    if quantized:
        return quantized_tilings(key_size, value_size) if key_size and value_size else []
    sizes = compiled_sizes(variant.dtype, key_size, value_size)
    return [tiling for pair in sizes for tiling in tilings(architecture, variant.dtype, *pair)]


def _is_quantized(call: ir.Node, facts: Facts) -> bool:
    return facts.dtype(walk.required_input(call, 1)) == INT8


def _prompt_tilings(variant: Variant, architecture: int) -> list[PromptTiling]:
    if len(variant.details) > 2:  # K and V have 8 bits
        return []
    every = compiled_sizes(variant.dtype, *variant.details)
    return [tiling for sizes in every for tiling in prompt_tilings(architecture, variant.dtype, *sizes)]


def _head_size(call: ir.Node, index: int, facts: Facts) -> int | None:
    shape = facts.shape(walk.required_input(call, index))
    trailer = TRAILER if index and _is_quantized(call, facts) else 0
    return shape[-1] - trailer if shape and isinstance(shape[-1], int) else None


@rule(FlashDecode.name, domain=DOMAIN)
def _shapes(site: Site) -> list[Shape | None]:
    query, key, value = (site.known(index).shape or site.scope.fresh_shape(4) for index in range(3))
    site.scope.equate(key[2], value[2])
    rows = (*site.scope.broadcast([query[:1], key[:1], value[:1]]), *query[1:3])
    trailer = TRAILER if site.known(2).dtype == INT8 else 0
    return [(*rows, value[3] - trailer), (*rows, 1)]
