"""Integer arithmetic, embeddings, the three methods, and bits by layer."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run
from tests.quantize.test_quantize import matmul, normal, relative_error
from tests.zero_point.layers import stored
from tests.zero_point.stock import both_runs
from workbench.graph import nbits
from workbench.passes.quantize.rounding import Format, Moments, quantize_rows

IDS = np.array([[1, 39, -1], [7, 7, 0]])


def tied(k=64, head="t = Transpose(w)  y = MatMul(e, t)", dtype=np.float32, **more):
    kind = "float" if dtype == np.float32 else "float16"
    return parse(
        f"g (int64[2,n] ids) => ({kind}[2,n,{k}] e, {kind}[2,n,40] y) "
        f"{{ [table] e = Gather(w, ids)  {head} }}",
        w=normal(40, k, dtype=dtype),
        **more,
    )


def bits_of(model):
    return [node.attributes.get_int("bits") for node in model.ir.graph if nbits.is_nbits(node)]


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_integer_arithmetic_is_the_default_and_adds_only_the_rounding_of_the_inputs(bits):
    model, x = matmul(normal(96, 24)), normal(5, 96)
    (exact,) = run(model.apply(wb.Quantize(bits=bits, accuracy_level=0)), x=x)
    for (got,) in both_runs(model.apply(wb.Quantize(bits=bits)), x=x):
        assert relative_error(got, exact) < 0.01
    assert model.apply(wb.Quantize(bits=bits)).ir.graph[0].attributes.get_int("accuracy_level") == 4


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("bits", "symmetric", "k"), [(4, False, 96), (4, True, 40), (8, False, 70), (2, False, 64)]
)
def test_a_tied_embedding_is_stored_once_and_both_readers_see_the_same_numbers(bits, symmetric, k, dtype):
    tuned = tied(k, dtype=dtype).apply(wb.Quantize(bits=bits, symmetric=symmetric))
    assert [name for name, array in stored(tuned).items() if array.size > 200] == ["w/quantized"]
    made = quantize_rows(normal(40, k, dtype=dtype), bits=bits, block_size=32, symmetric=symmetric)
    table = Format(bits, 32, symmetric).dequantized(made, k)
    for rows, scores in both_runs(tuned, ids=IDS):
        np.testing.assert_allclose(rows, table[IDS], rtol=1e-3, atol=0)
        assert relative_error(scores, table[IDS] @ table.T) < 0.01


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("bits", "symmetric", "k"), [(4, False, 64), (4, False, 96), (4, True, 64), (8, False, 96)]
)
def test_a_tied_embedding_on_cuda(bits, symmetric, k, dtype):
    tuned = tied(k, dtype=dtype).apply(wb.Quantize(bits=bits, symmetric=symmetric))
    on_cuda = wb.session(tuned, "cuda").run(None, {"ids": IDS % 40})
    for got, want in zip(on_cuda, run(tuned, ids=IDS % 40), strict=True):
        assert relative_error(got, want) < 0.01


def test_a_tied_embedding_that_the_exporter_stored_twice_is_stored_once():
    tuned = tied(head="y = MatMul(e, copy)", copy=normal(40, 64).T).apply("quantize")
    assert [name for name, array in stored(tuned).items() if array.size > 200] == ["w/quantized"]


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (tied(), "embeddings=false", "embeddings is off"),
        (tied(head="t = Transpose(w)  [head] y = MatMul(e, t)"), "skip=head", "as floats"),
        (
            parse(
                "g (int64[n] position_ids) => (float[n,8] e) { e = Gather(w, position_ids) }", w=normal(99, 8)
            ),
            "",
            "positions",
        ),
        (
            parse(
                "g (int64[n] ids) => (float[n,8] e) { at = CumSum(ids, zero)  e = Gather(w, at) }",
                w=normal(99, 8),
                zero=np.int64(0),
            ),
            "",
            "positions",
        ),
        (
            parse("g (int64[n] ids) => (float[n,8] e) { e = Gather(w, ids) }", w=normal(2, 8)),
            "",
            "only 2 rows",
        ),
        (
            parse("g (float[1,2,3] x) => (float[1,4,3] y) { y = Conv(x, w) }", w=normal(4, 2, 1)),
            "",
            "The pass int8",
        ),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_stays_in_floats_has_a_reason(model, options, words):
    tuned = model.apply(f"quantize:{options}")
    assert words in tuned.steps[0].declined[0].reason
    assert "GatherBlockQuantized" not in op_types(tuned)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_each_method_beats_the_one_before_on_inputs_that_it_has_not_seen(bits, symmetric):
    random = np.random.default_rng(bits)
    mixing = random.normal(size=(80, 80)) * random.lognormal(0, 1.5, (80, 1))
    seen, unseen = random.normal(size=(2, 1000, 80)) @ mixing
    w, form = random.standard_t(5, (50, 80)).astype(np.float32), Format(bits, 32, symmetric)
    made = [
        quantize_rows(w, method=method, moments=Moments(seen.T @ seen, len(seen)), **vars(form))
        for method in ("nearest", "search", "gptq")
    ]
    _, search, gptq = (relative_error(unseen @ form.dequantized(one, 80).T, unseen @ w.T) for one in made)
    assert made[1].error < 0.98 * made[0].error
    assert gptq < 0.6 * search
    assert made[2].error == pytest.approx(relative_error(form.dequantized(made[2], 80), w), rel=1e-3)


@pytest.mark.parametrize("method", ["search", "gptq"])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(0, "float32"), (-3e38, "float32"), (1e-44, "float32"), (6e-8, "float16"), (6e4, "float16")],
)
def test_extreme_blocks_and_inputs_that_are_always_zero(value, dtype, method):
    rows, form = np.array([[value, 0] * 8 + [0] * 16, [value, -value] * 16], dtype), Format(4, 16, False)
    made = quantize_rows(rows, method=method, moments=Moments(np.diag([1.0, 0] * 16), 9), **vars(form))
    np.testing.assert_allclose(form.dequantized(made, 32), rows, rtol=0.15, atol=0)


def chain():
    names = ("a/q", "a/v", "b/q", "b/v")
    body = "".join(f'["{name}"] h{at + 1} = MatMul(h{at}, w{at})\n' for at, name in enumerate(names))
    weights = {f"w{at}": np.random.default_rng(at).standard_normal((32, 32), np.float32) for at in range(4)}
    return parse(f"g (float[1,32] h0) => (float[1,32] h4) {{ {body} }}", **weights)


def test_bits_by_layer():
    options = wb.Quantize(layer_bits="*/v:8; b/v:2")
    assert bits_of(chain().apply(str(options))) == [4, 8, 4, 2]
    assert bits_of(chain().apply(options.pinned("b/v", None).pinned("a/q", 8))) == [8, 8, 4, 8]
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'a/q'"):
        chain().apply("quantize:layer_bits=a/qq:8")
    with pytest.raises(wb.WorkbenchError, match="NAME:BITS"):
        wb.Quantize(layer_bits="a/q:5")


def test_a_recipe_of_the_first_release_keeps_its_meaning():
    old = 'version = 1\npasses = ["quantize:bits=8,block_size=32,symmetric=false,skip=table"]'
    expected = wb.Quantize(bits=8, accuracy_level=0, embeddings=False, skip=["table"])
    assert wb.Recipe.from_text(old).passes == (expected,)
    assert wb.Recipe.from_text(wb.Recipe(["quantize"]).to_text()).passes == (wb.Quantize(),)


def test_computed_scales_are_distrusted_in_integer_arithmetic():
    """Unless it folds them first, ONNX Runtime 1.32 gives zeros for such a layer."""
    made = quantize_rows(normal(8, 32, dtype=np.float16), bits=4, block_size=32, symmetric=True)
    for level, distrusted in ((4, True), (0, False)):
        layer = f"com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32, accuracy_level={level}>"
        text = f"g (float[1,32] x) => (float[1,8] y) {{ s = Cast<to=1>(h)  y = {layer}(x, w, s) }}"
        assert nbits.runtime_misreads(parse(text, w=made.weights, h=made.scales).ir.graph[1]) == distrusted
