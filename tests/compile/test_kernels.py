"""Generated kernels compute what their bodies do, and stay inside their buffers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.compile import cards
from tests.compile.agreement import AGREED, PRODUCTS, widened
from tests.compile.layers import LAYERS
from tests.helpers import op_types, parse, run
from tests.kernels.emulated import sanitizer_environment
from workbench.kernels import build
from workbench.kernels.images import registrations_for


def agree(*arguments, **environment):
    command = [sys.executable, "-m", "tests.compile.agreement", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=os.environ | environment, capture_output=True, text=True
    )
    assert AGREED in done.stdout, done.stderr[-6000:]


@pytest.mark.slow
@pytest.mark.parametrize("cases", [(0, 20), (20, 20), (0, 0, "products")])
def test_under_address_sanitizer(cases, tmp_path):
    agree("emulator", *cases, **sanitizer_environment(), TMPDIR=str(tmp_path))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "cases", [(0, 60), (60, 60), (120, 60), *((0, 0, name) for name in PRODUCTS if name)]
)
def test_between_unmapped_pages(cases):
    agree("gpu", *cases)


@pytest.mark.parametrize(("layer", "architecture"), [(LAYERS[1], 90), (LAYERS[3], 80), (LAYERS[4], 90)])
def test_nvrtc_takes_what_the_emulator_does(layer, architecture, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    variants = cards.variants_of([layer.model().apply("compile")])
    own, *shared = build.images_of(registrations_for([architecture], variants))
    assert b"multiply_more" in build.cubin(own).read_bytes()
    assert len(shared) == (layer.bits < 16 and architecture == 90)
    assert all(b"wide_128" in build.cubin(image).read_bytes() for image in shared)


MODELS = {
    "lookup": """g (float[5, 8] table, int64[n] ids, float[4, 8] cache, int64[n, 8] places)
        => (float[n, 8] y, float[4, 8] z) {
        rows = Gather(table, ids)  y = Neg(rows)  z = ScatterElements(cache, places, y) }""",
    "broadcast": "g (float[a, 8] x, float[b, 8] w) => (float[?, 8] y) { s = Add(x, w)  y = Relu(s) }",
    "bfloat16": """g (float[n, 24] x, float[24] w) => (float[n, 24] y) {
        a = Cast<to=16>(x)  b = Cast<to=16>(w)  c = LayerNormalization(a, b)  y = Cast<to=1>(c) }""",
    "integers": """g (int32[n] a, int32[n] b, float16[n] x) => (int32[n] y, int64[n] z, bool[n] t) {
        p = Mul(a, b)  q = Div(p, b)  m = Mod(a, b)  y = Add(q, m)
        third = Constant<value=float16 {13653}>()  h = Mul(x, third)
        f = Floor(h)  z = Cast<to=7>(f)  t = IsNaN(h) }""",
    "branch": """g (bool c, float[n, 8] x) => (float[n, 8] y) { a = Abs(x)  r = Sqrt(a)  y = If(c) <
        then_branch = t () => (float[n, 8] u) { e = Exp(r)  u = Add(e, x) },
        else_branch = f () => (float[n, 8] v) { s = Softmax(r)  v = Neg(s) }> }""",
}


def tied():
    text = """g (int64[b, n] ids) => (float16[b, n, 300] y) {
        x = Gather(table, ids)  h = Tanh(x)  turned = Transpose(table)  y = MatMul(h, turned) }"""
    return parse(text, table=normal(300, 128).astype(np.float16)).apply("quantize:bits=4")


@pytest.fixture(scope="module")
def compiled():
    models = {name: parse(text) for name, text in MODELS.items()} | {"tied": tied()}
    models |= {f"layer {number}": LAYERS[number].model() for number in (1, 4, 7, 8, 9)}
    return {name: model.apply("compile") for name, model in models.items()}


@pytest.fixture(scope="module", params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def card(request, compiled, tmp_path_factory):
    if request.param == "gpu":
        return cards.real(compiled.values())
    return cards.emulated(tmp_path_factory.mktemp("card"), compiled.values())


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def test_a_bad_read_gives_zero_and_a_bad_write_is_dropped(card, compiled):
    table, cache, ids = normal(5, 8), normal(4, 8), np.array([5, -6, 2**40, -(2**63), -1])
    places = np.repeat([[4], [-5], [2**32], [-(2**63)], [1]], 8, axis=1)
    y, z = card.session(compiled["lookup"].to_proto()).run(
        None, {"table": table, "ids": ids, "cache": cache, "places": places}
    )
    np.testing.assert_array_equal(y, [*np.zeros((4, 8)), -table[4]])
    np.testing.assert_array_equal(z, [cache[0], -table[4], *cache[2:]])


@pytest.mark.parametrize(("a", "b"), [(3, 3), (1, 4), (4, 1), (0, 1), (1, 0)])
def test_an_open_size_may_turn_out_to_be_one_or_zero(card, compiled, a, b):
    x, w = normal(a, 8), normal(b, 8) + 1
    (y,) = card.session(compiled["broadcast"].to_proto()).run(None, {"x": x, "w": w})
    np.testing.assert_array_equal(y, np.maximum(x + w, 0), strict=True)


def test_shapes_that_the_operators_would_refuse(card, compiled):
    with pytest.raises(InvalidArgument, match=r"shapes \[2, 8\], \[3, 8\], which do not fit"):
        card.session(compiled["broadcast"].to_proto()).run(None, {"x": normal(2, 8), "w": normal(3, 8)})


def test_a_tied_quantised_table_is_read_where_it_is_stored(card, compiled):
    """A Reshape outside the region would be folded into a second copy."""
    assert "Reshape" in op_types(tied())
    assert [name[:6] for name in op_types(compiled["tied"])] == ["Region"]
    feed = {"ids": np.array([[0, 299, 17]])}
    (y,) = card.session(compiled["tied"].to_proto()).run(None, feed)
    assert cards.relative_error(y, run(tied(), **feed)[0]) < 3e-3


def test_bfloat16(card, compiled):
    x, w = normal(5, 24), normal(24)
    (y,) = card.session(compiled["bfloat16"].to_proto()).run(None, {"x": x, "w": w})
    wanted = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w
    assert 1e-4 < cards.relative_error(y, wanted) < 8e-3


def test_integers_wrap_round_and_a_step_sees_the_rounded_value(card, compiled):
    a, b = np.array([[2**30, -7, 7, -7, 9, 0, 1, 2], [6, 2, -2, -2, 4, 5, 1, 3]], np.int32)
    x = np.array([3, 6, -3, 9, 1, 2, 300, 0], np.float16)  # 3 times a third is 1 only once it is rounded
    y, z, _ = card.session(compiled["integers"].to_proto()).run(None, {"a": a, "b": b, "x": x})
    np.testing.assert_array_equal(y, np.trunc(a * b / b) + a % b)
    np.testing.assert_array_equal(z, np.floor(x * np.float16(1 / 3)))


@pytest.mark.parametrize("condition", [True, False])
def test_regions_in_branches(card, compiled, condition):
    feed = {"c": np.array(condition), "x": normal(3, 8)}
    assert len(compiled["branch"].steps[0].rewritten) == 3
    (y,) = card.session(compiled["branch"].to_proto()).run(None, feed)
    assert cards.relative_error(y, run(parse(MODELS["branch"]), **feed)[0]) < 1e-6


@pytest.mark.parametrize(
    ("layer", "rows", "launches", "gemms"),
    [
        (1, (1, 1), 1, 0),
        (1, (4, 4), 1, 0),
        (1, (1, 17), 2, 1),
        (7, (1, 1), 1, 0),
        (7, (1, 40), 4, 0),  # the norm, the arranging, the product, and the sum of its splits
        (9, (12, 70), 2, 1),  # with so many rows, cuBLAS makes up for writing the weights out
        (4, (1, 40), 2, 1),  # with an odd number of columns, the weights are written out
    ],
)
def test_few_rows_take_one_launch_and_cublas_gets_what_no_kernel_takes(
    card, compiled, layer, rows, launches, gemms
):
    if card.provider != "CPUExecutionProvider":
        pytest.skip("only the emulated card counts")
    card.set(launches=0, gemms=0)
    card.session(compiled[f"layer {layer}"].to_proto()).run(None, LAYERS[layer].feed(*rows))
    assert (card.get("launches"), card.get("gemms")) == (launches, gemms)


@pytest.mark.parametrize("layer", [7, 8])
@pytest.mark.parametrize("length", [30, 40, 50, 63])
def test_one_multiprocessor_takes_many_rows_in_one_tall_tile(card, compiled, layer, length):
    if card.provider != "CPUExecutionProvider":
        pytest.skip("only the emulated card can be made so small")
    feed, usual = LAYERS[layer].feed(3, length), card.get("multiprocessors")
    card.set(multiprocessors=1)
    try:
        _, y, _ = card.session(compiled[f"layer {layer}"].to_proto()).run(None, feed)
    finally:
        card.set(multiprocessors=usual)
    assert cards.relative_error(y, run(LAYERS[layer].model(exact=True), **widened(feed))[1]) < 3e-3


@pytest.mark.parametrize(
    "share",
    [pytest.param(("emulator", 16), marks=pytest.mark.slow), pytest.param(("gpu",), marks=pytest.mark.gpu)],
)
def test_the_operator_cases_of_onnx(share):
    """In a process of its own, since each case can be generated only once in one."""
    command = [sys.executable, "-m", "tests.compile.operator_kernels", *map(str, share)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert re.fullmatch(r"0 faults in [1-9]\d+ models\n", done.stdout), done.stdout + done.stderr[-3000:]
