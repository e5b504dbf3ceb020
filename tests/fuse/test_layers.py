import numpy as np
import pytest

from tests.fuse.layers import fused, ints, normal, spelled
from tests.helpers import op_types, outline

IMAGE = "(T[b,4,6,6] x) => (T[b,6,h,w] y)"
NORM = "y = BatchNormalization<epsilon=0.1>(c, gamma, beta, mean, var)"
STATISTICS = dict(zip(("gamma", "beta", "mean", "var", "bias"), normal(5, 6) ** 2, strict=True))


@pytest.mark.parametrize(
    ("layer", "kernel", "signature"),
    [
        ("Conv(x, k)", (6, 4, 3, 3), IMAGE),
        ("Conv<group=2, strides=[2,1]>(x, k, bias)", (6, 2, 3, 3), IMAGE),
        ("ConvTranspose<group=2>(x, k, bias)", (4, 3, 2, 2), IMAGE),
        ("Gemm<alpha=2.0, beta=3.0>(x, k, bias)", (6, 6), "(T[b,6] x) => (T[b,6] y)"),
        ("Gemm<transB=1>(x, k)", (6, 6), "(T[b,6] x) => (T[b,6] y)"),
    ],
)
def test_batch_norm_folds_into_the_layer(layer, kernel, signature):
    result = fused(spelled(signature, f"[layer] c = {layer}  {NORM}", k=normal(*kernel), **STATISTICS))
    assert [node.name for node in result.ir.graph] == ["layer"]


def test_a_shared_kernel_stays_right_for_the_other_layer():
    signature = "(T[b,4,6,6] x) => (T[b,6,4,4] y, T[b,6,4,4] z)"
    model = spelled(signature, f"c = Conv(x, k)  {NORM}  z = Conv(x, k)", k=normal(6, 4, 3, 3), **STATISTICS)
    assert op_types(fused(model)) == ["Conv", "Conv"]


@pytest.mark.parametrize(
    ("signature", "kernel"),
    [
        ("(T[b,4,6,6] x) => (T[b,6,4,4] y, T[b,6,4,4] c)", "k = Identity(stored)"),
        (IMAGE, "k = DequantizeLinear(q, #0.5)"),
    ],
    ids=["the product is an output", "quantised"],
)
def test_batch_norm_stays(signature, kernel):
    weights = {"stored": normal(6, 4, 3, 3), "q": normal(6, 4, 3, 3, dtype=np.int8), **STATISTICS}
    assert not fused(spelled(signature, f"{kernel}  c = Conv(x, k)  {NORM}", **weights)).steps[0].rewritten


@pytest.mark.parametrize(
    ("shape", "expected"), [((6, 1, 1), ["Conv"]), ((), ["Conv"]), ((6,), ["Conv", "Mul", "Sub"])]
)
def test_only_a_scale_by_channel_folds(shape, expected):
    model = spelled(
        IMAGE, "c = Conv(x, k)  m = Mul(s, c)  y = Sub(m, s)", k=normal(6, 4, 1, 1), s=normal(*shape)
    )
    assert op_types(fused(model)) == expected


@pytest.mark.parametrize(
    ("pad", "conv", "pads", "expected"),
    [
        ("Pad(x, p)", "Conv<pads=[1,0,0,2]>", (0, 0, 1, 2, 0, 0, 3, 0), ["Conv"]),
        ("Pad(x, p, #0, axes)", 'Conv<auto_pad="VALID">', (1, 2), ["Conv"]),
        ("Pad(x, p, #1e-9, axes)", "Conv", (1, 2), ["Pad", "Conv"]),
        ('Pad<mode="reflect">(x, p, #0, axes)', "Conv", (1, 2), ["Pad", "Conv"]),
        ("Pad(x, p, #0, axes)", "Conv", (-1, 2), ["Pad", "Conv"]),
        ("Pad(x, p, #0, axes)", 'Conv<auto_pad="SAME_UPPER">', (1, 2), ["Pad", "Conv"]),
        ("Pad(x, p)", "Conv", (1, 0, 0, 0, 0, 0, 0, 0), ["Pad", "Conv"]),
    ],
)
def test_padding(pad, conv, pads, expected):
    model = spelled(IMAGE, f"t = {pad}  y = {conv}(t, k)", k=normal(6, 4, 3, 3), p=ints(*pads), axes=ints(-1))
    assert op_types(fused(model)) == expected


@pytest.mark.parametrize(
    ("x", "kernel", "y", "expected"),
    [
        ("b,1,5", (1, 4, 1), "b,4,5", "Mul"),
        ("1,5", (3, 4, 1), "3,4,5", "Mul"),
        ("1", (4, 1), "4", "MatMul"),
        ("b,2,5", (4, 2), "b,4,5", "MatMul"),
    ],
)
def test_a_product_of_one_term_is_a_mul(x, kernel, y, expected):
    model = spelled(f"(T[{x}] x) => (T[{y}] y)", "y = MatMul(k, x)", k=normal(*kernel))
    assert op_types(fused(model)) == [expected]


def test_matmul_and_add_become_gemm():
    model = spelled(
        "(T[b,4] x) => (T[b,9] y)",
        "t = Transpose(w)  p = MatMul(x, t)  y = Add(c, p)",
        w=normal(9, 4),
        c=normal(9),
    )
    assert outline(fused(model)) == ["y = Gemm<transB=1>(x, float32[9, 4], float32[9])"]


@pytest.mark.parametrize(("x", "bias", "y"), [("[1,4]", (3, 9), "[3,9]"), ("[b,n,4]", (9,), "[b,n,9]")])
def test_gemm_cannot_broadcast_its_product(x, bias, y):
    model = spelled(
        f"(T{x} x) => (T{y} y)", "p = MatMul(x, w)  y = Add(p, c)", w=normal(4, 9), c=normal(*bias)
    )
    assert op_types(fused(model)) == ["MatMul", "Add"]
