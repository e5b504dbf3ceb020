"""The shapes of ONNX Runtime's own operators."""

import functools

import onnx_ir as ir

from workbench.graph.facts.compute_rules import broadcast, matmul_shape, same_shape
from workbench.graph.facts.site import Site, always, needed, rule, type_of_input
from workbench.graph.facts.sizes import Dim, Shape, exact_quotient

contrib = functools.partial(rule, domain="com.microsoft")

contrib("BiasGelu BiasSoftmax FastGelu Gelu GroupNorm QuickGelu RotaryEmbedding")(same_shape)
contrib("DequantizeLinear", type_of_input(1))(same_shape)
contrib("QuantizeLinear", type_of_input(2))(same_shape)
contrib("BiasAdd")(broadcast)


def _skip_norm_types(site: Site) -> list[ir.DataType | None]:
    return [site.known(0).dtype, ir.DataType.FLOAT, ir.DataType.FLOAT, site.known(0).dtype]


@contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization", _skip_norm_types)
def _skip_norm(site: Site) -> list[Shape | None]:
    return [site.shape(), None, None, site.shape()]


@contrib(
    "EmbedLayerNormalization", lambda site: [site.known(2).dtype, ir.DataType.INT32, site.known(2).dtype]
)
def _embed_norm(site: Site) -> list[Shape | None]:
    embedded = (*site.shape(0), site.shape(2)[1])
    return [embedded, embedded[:1], embedded]


@contrib("MatMulNBits MatMulBnb4")
def _matmul_n_bits(site: Site) -> Shape:
    site.scope.equate(site.shape()[-1], needed(site.attribute("K")))
    return (*site.shape()[:-1], needed(site.attribute("N")))


@contrib("DynamicQuantizeMatMul", always(ir.DataType.FLOAT))
@contrib("MatMulIntegerToFloat", type_of_input(2))
@contrib("FusedMatMul")
def _fused_matmul(site: Site) -> Shape:
    operands = []
    for index, letter in enumerate("AB"):
        shape = site.shape(index)
        if site.attribute(f"transBatch{letter}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        operands.append((*shape[:-2], *shape[:-3:-1]) if site.attribute(f"trans{letter}") else shape)
    return matmul_shape(site, *operands)


@contrib("GatherBlockQuantized", type_of_input(2))
def _gather_quantized(site: Site) -> Shape:
    shape = list(site.shape())
    if site.known(0).dtype == ir.DataType.UINT8:  # packed along the last axis
        shape[-1] *= 8 // site.attribute("bits", 4)
    axis = range(len(shape))[site.attribute("gather_axis", 0)]
    return (*shape[:axis], *site.shape(1), *shape[axis + 1 :])


def _per_head(width: Dim, heads: int) -> Dim:
    return needed(exact_quotient(width, heads))


@contrib("Attention")
@contrib("QAttention", type_of_input(2))
def _packed_attention(site: Site) -> list[Shape | None]:
    width = (site.attribute("qkv_hidden_sizes") or [_per_head(site.shape(1)[1], 3)])[-1]
    batch, rows, _ = site.shape()
    heads = site.attribute("num_heads")
    return [(batch, rows, width), (2, batch, heads, site.scope.fresh(), _per_head(width, heads))]


@contrib("MultiHeadAttention")
def _multi_head_attention(site: Site) -> list[Shape | None]:
    query, heads = site.shape(), site.attribute("num_heads")
    batch, rows = query[:2]
    if not site.has(2):  # Q, K and V, or K and V, are packed into five dimensions
        return [(batch, rows, heads * query[4] if len(query) == 5 else query[2])]
    value = site.shape(2)
    if len(value) == 4:
        return [(batch, rows, heads * value[3])]
    length = site.scope.fresh() if site.has(8) else value[1] + (site.shape(6)[2] if site.has(6) else 0)
    caches: list[Shape | None] = [(batch, heads, length, _per_head(x[2], heads)) for x in (query, value)]
    return [(batch, rows, value[2]), *caches]


def _group_query_types(site: Site) -> list[ir.DataType | None]:
    dtype = site.known(0).dtype
    return [dtype, site.known(3).dtype or dtype, site.known(4).dtype or dtype, dtype]


@contrib("GroupQueryAttention", _group_query_types)
def _group_query_attention(site: Site) -> list[Shape | None]:
    batch, rows, width = site.shape()
    heads, kv_heads = site.attribute("num_heads"), site.attribute("kv_num_heads")
    size = _per_head(width, heads if site.has(1) else heads + 2 * kv_heads)
    stored = site.shape(3)[3] if site.has(3) and site.known(3).shape else size
    cache = (batch, kv_heads, site.scope.fresh(), stored)  # it grows, unless it is a buffer with room left
    return [(batch, rows, heads * size), cache, cache]
