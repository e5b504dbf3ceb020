import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run

RANDOM = np.random.default_rng(0)
X, PAST = RANDOM.standard_normal((2, 3, 96), np.float32), np.zeros((2, 1, 0, 4), np.float32)


def siblings(widths, biased=(), cache='"past.0.key"', shared=False):
    tensors, body = {}, f'"present.0.key" = Identity({cache})\n'
    for i, width in enumerate(widths):
        tensors[f"w{i}"] = RANDOM.standard_normal((96, width), np.float32)
        body += f"[layer{i}] p{i} = MatMul(x, w{0 if shared else i})\n"
        if i in biased:
            tensors[f"b{i}"] = RANDOM.standard_normal(width, np.float32)
        body += f"y{i} = Add(b{i}, p{i})\n" if i in biased else f"y{i} = Neg(p{i})\n"
    outputs = "".join(f"float[b, s, {width}] y{i}, " for i, width in enumerate(widths))
    inputs = f"float[b, s, 96] x, float[b, 1, p, 4] {cache}"
    return parse(f'g ({inputs}) => ({outputs} float[b, 1, p, 4] "present.0.key") {{ {body} }}', **tensors)


def assert_same(before, after):
    for got, want in zip(
        *(run(model, x=X, **{"past.0.key": PAST}) for model in (after, before)), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("widths", "biased", "expected"),
    [
        ((16, 4, 4), (0, 1, 2), ["MatMul", "Add", "Split"]),
        ((16, 4, 4), (0,), ["MatMul", "Add", "Split", "Neg", "Neg"]),
        ((8, 8), (), ["MatMul", "Split", "Neg", "Neg"]),
    ],
)
def test_dense_layers_are_stacked(widths, biased, expected):
    model = siblings(widths, biased)
    fused = model.apply("fuse")
    assert op_types(fused)[1:] == expected
    assert_same(model, fused)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("symmetric", [False, True])
def test_quantised_layers_are_stacked(bits, symmetric):
    model = siblings((16, 4, 4)).apply(wb.Quantize(bits=bits, block_size=32, symmetric=symmetric))
    fused = model.apply("fuse")
    assert op_types(fused).count("MatMulNBits") == 1
    assert_same(model, fused)


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (siblings((8, 4)), "fuse"),
        (siblings((8, 8), cache="other"), "fuse"),
        (siblings((8, 8), shared=True), "fuse"),
        (siblings((8, 8)), "fuse:skip=layer1"),
    ],
    ids=["an uneven pair", "no decoder", "shared weights", "skipped"],
)
def test_what_stays(model, text):
    assert model.apply(text).ir is model.ir


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("p{0} = MatMul(x, w{0})  y{0} = Add(p{0}, b{0})", ["Gemm", "Split"]),
        ("y{0} = Gemm<transB = 1>(x, w{0}, b{0})", ["Gemm", "Split"]),
        ("y{0} = Gemm<alpha = 2.0>(x, w{0}, b{0})", ["Gemm"] * 3),
    ],
)
def test_layers_on_a_matrix_are_stacked_in_a_gemm(layer, expected):
    shapes = {"w": (96, 96), "b": (96,)}
    tensors = {
        f"{k}{i}": RANDOM.standard_normal(shape, np.float32) for k, shape in shapes.items() for i in "012"
    }
    outputs = ", ".join(f"float[n, 96] y{i}" for i in "012")
    model = parse(f"g (float[n, 96] x) => ({outputs}) {{ {' '.join(map(layer.format, '012'))} }}", **tensors)
    fused = model.apply("fuse")
    assert op_types(fused) == expected
    np.testing.assert_allclose(run(fused, x=X[0]), run(model, x=X[0]), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("biased", [(0, 1, 2), (0, 2)], ids=["BERT", "Whisper"])
def test_an_encoder_has_its_three_projections_stacked(biased):
    model = siblings((8, 8, 8), biased, cache="other")
    fused = model.apply("fuse")
    assert op_types(fused)[1:4] == ["MatMul", "Add", "Split"]
    for got, want in zip(run(fused, x=X, other=PAST), run(model, x=X, other=PAST), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("widths", "expected"),
    [((8, 8, 8, 20), [20, 24]), ((8, 8, 8, 20, 20), [24, 40]), ((8, 8, 8, 20, 12), [12, 20, 24])],
)
def test_in_a_parallel_block_attention_and_the_rest_are_stacked_apart(widths, expected):
    tensors = {f"w{i}": RANDOM.standard_normal((96, n), np.float32) / 10 for i, n in enumerate(widths)}
    layers = " ".join(f"p{i} = MatMul(x, w{i})" for i in reversed(range(len(widths))))
    model = parse(
        f"""g (float[b, s, 96] x, float[b, 1, p, 4] "past.0.key")
            => (float[b, s, 8] y, float[b, 1, p, 4] "present.0.key") {{
            "present.0.key" = Identity("past.0.key")  {layers}
            kt = Transpose<perm = [0, 2, 1]>(p1)  scores = MatMul(p0, kt)  weights = Softmax(scores)
            mixed = MatMul(weights, p2)
            hidden = Concat<axis = 2>({", ".join(f"p{i}" for i in range(3, len(widths)))})
            down = MatMul(hidden, back)  y = Add(mixed, down) }}""",
        back=RANDOM.standard_normal((sum(widths[3:]), 8), np.float32),
        **tensors,
    )
    fused = model.apply("fuse")
    products = [node for node in fused.ir.graph if node.inputs[0].name == "x"]
    assert sorted(node.inputs[1].const_value.shape[1] for node in products) == expected
    assert_same(model, fused)
