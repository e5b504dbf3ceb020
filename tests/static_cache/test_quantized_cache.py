"""`static-cache:dtype=int8`: the format, the contract, and the jobs that drive it."""

import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.helpers import run
from tests.static_cache import test_static_cache as spelt
from workbench.measure.inputs import make_inputs
from workbench.ops.emit import Body
from workbench.ops.flash_decode import quantized

PROMPTS, MASK = [[0, 0, 5, 900, 17], [3, 1, 4, 1, 5]], [[0, 0, 1, 1, 1], [1] * 5]
TEXT = "static-cache:max_length=24,dtype=int8"


@pytest.fixture(scope="module")
def decoder():
    return wb.load("sample:decoder")


@pytest.fixture(scope="module")
def small(decoder):
    return decoder.apply(TEXT)


def awkward_rows():
    rng = np.random.default_rng(0)
    x = (
        rng.standard_normal((1, 8, 40, 16), np.float32)
        * np.logspace(-4, 3, 8, dtype=np.float32)[:, None, None]
    )
    x[0, :, 0], x[0, :, 1], x[0, :, 2] = 0, np.abs(x[0, :, 1]), -np.abs(x[0, :, 2])
    x[0, :, 3] = x[0, :, 3, :1]
    return x


def test_an_element_moves_by_half_a_step():
    x = awkward_rows()
    steps = (x.max(-1, initial=0) - x.min(-1, initial=0))[..., None] / 255
    largest_step = np.square(np.sqrt(steps) + 1 / 2048)
    assert (np.abs(quantized.dequantize(quantized.quantize(x)) - x) <= 0.501 * largest_step).all()


def test_any_bytes_are_finite_in_float16():
    rows = np.random.default_rng(0).choice(np.array([-128, 127], np.int8), (500, 8))
    assert np.isfinite(quantized.dequantize(rows).astype(np.float16)).all()
    assert not quantized.dequantize(0 * rows).any()


@pytest.mark.parametrize("opset", [11, 18])
def test_the_operators_agree_with_numpy(opset):
    x, body = awkward_rows(), Body("g", ["x"], opset, "")
    rows = quantized.write_quantize(body.build, body.inputs[0], ir.DataType.FLOAT, 16)
    body.graph.outputs.extend([rows, quantized.write_dequantize(body.build, rows, ir.DataType.FLOAT)])
    for value, dtype in zip([*body.inputs, *body.graph.outputs], ("FLOAT", "INT8", "FLOAT"), strict=True):
        value.dtype, value.shape = ir.DataType[dtype], ir.Shape([None] * 4)
    got, back = run(wb.load(ir.to_proto(ir.Model(body.graph, ir_version=8))), x=x)
    np.testing.assert_array_equal(got, quantized.quantize(x), strict=True)
    np.testing.assert_array_equal(back, quantized.dequantize(got), strict=True)


def test_the_contract(decoder, small):
    (step,) = small.steps
    assert (step.lossy, step.declined) == (True, ())
    assert any("lossy" in note for note in step.notes)
    assert not decoder.apply("static-cache").steps[0].lossy
    assert small.interface.cache.quantized == decoder.interface.cache.names
    assert [v.name for v in small.ir.graph.inputs] == [v.name for v in decoder.ir.graph.inputs]
    for old, pair in zip(
        decoder.interface.cache.presents, small.interface.cache.presents.items(), strict=True
    ):
        for value in pair:
            assert (value.dtype, value.shape[2:]) == (ir.DataType.INT8, (24, old.shape[3] + 4))


def test_compare_translates_either_way(decoder, small, tmp_path):
    saved = small.save(tmp_path / "small.onnx")
    report = wb.compare(decoder, saved, provider="cpu", seconds=0.05)
    assert report.accuracy.verdict == "pass", str(report)
    assert 1e-4 < report.accuracy.worst_rel_l2 < 0.02
    assert wb.compare(decoder, saved, provider="cpu", seconds=0, tolerance=1e-4).accuracy.verdict == "fail"
    assert wb.compare(small, decoder, provider="cpu", seconds=0).accuracy.verdict == "pass"


def test_unused_positions_may_hold_any_bytes(small):
    feed = make_inputs(small, {"past_sequence_length": 9, "sequence_length": 2})
    logits, *presents = run(small, **feed)
    for name in small.interface.cache.names:
        feed[name][:, :, 9:] = 127
    again, *others = run(small, **feed)
    np.testing.assert_array_equal(again, logits)
    np.testing.assert_array_equal(np.array(others)[..., :11, :], np.array(presents)[..., :11, :])


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_generate_gives_the_same_tokens(decoder, provider):
    fast = decoder.apply("llm-decode:max_length=24,cache_dtype=int8")
    assert fast.interface.cache.has_quantized_rows
    before, after = (
        wb.generate(model, PROMPTS, 6, attention_mask=MASK, provider=where)
        for model, where in ((decoder, "cpu"), (fast, provider))
    )
    assert (after.tokens.tolist(), after.cuda_graph) == (before.tokens.tolist(), provider == "cuda")


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "passes",
    [("fp16:keep_io_types=false", TEXT, "fuse", "compile"), (TEXT, "fp16", "flash-decoding:splits=3")],
)
def test_with_other_passes(decoder, passes, provider):
    model = decoder.apply(*passes)
    assert model.interface.cache.has_quantized_rows
    report = wb.compare(decoder, model, provider=provider, seconds=0)
    assert report.accuracy.verdict == "pass", str(report)
    assert report.accuracy.worst_rel_l2 < 0.02


def test_dtype_in_the_preset_stays_the_zero_points_and_the_cache_has_its_own_key():
    def dtypes(setting):
        settings = (one.settings() for one in wb.Recipe([f"llm-decode:{setting}"]).passes)
        return [one["dtype"] for one in settings if "dtype" in one]

    assert (dtypes("dtype=int8"), dtypes("cache_dtype=int8")) == (["auto", "int8"], ["int8", "uint8"])
    with pytest.raises(wb.WorkbenchError, match="must be auto or int8"):
        dtypes("cache_dtype=int4")


def with_negated_values():
    model = ir.from_proto(spelt.decoder().to_proto())
    product = model.graph.outputs[0].producer()
    product.prepend(negated := ir.node("Neg", [product.inputs[1]], name="negate"))
    product.replace_input_with(1, negated.outputs[0])
    return wb.load(ir.to_proto(model))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (
            lambda: spelt.decoder(spelt.COPIED["counted from the end"]),
            "Only a cache that is written in place",
        ),
        (with_negated_values, "is not an attention on the cache's keys and values"),
    ],
)
def test_a_cache_that_cannot_have_8_bits_keeps_its_type(make, reason):
    model = make()
    static = model.apply(wb.StaticCache(spelt.CAPACITY, dtype="int8"))
    assert any(reason in item.reason for item in static.steps[0].declined), static.steps[0].declined
    assert (static.steps[0].lossy, static.interface.cache.has_quantized_rows) == (False, False)
    spelt.assert_same_steps(model, static, [3, 1])


@pytest.mark.parametrize("spelling", spelt.IN_PLACE)
def test_each_spelling_step_by_step(spelling):
    before = spelt.decoder(spelt.IN_PLACE[spelling])
    after = before.apply(wb.StaticCache(spelt.CAPACITY, dtype="int8"))
    names, random = ("past.0.key", "past.0.value"), np.random.default_rng(0)
    growing, rows = np.zeros((2, 2, 1, 0, 4), np.float32), np.zeros((2, 2, 1, spelt.CAPACITY, 8), np.int8)
    for total, new in ((4, 4), (5, 1), (12, 7)):
        ids, mask = random.integers(20, size=(2, new)), np.tile(np.arange(spelt.CAPACITY) < total, (2, 1)) * 1
        want, *growing = run(
            before, input_ids=ids, attention_mask=mask[:, :total], **dict(zip(names, growing, strict=True))
        )
        got, *rows = run(after, input_ids=ids, attention_mask=mask, **dict(zip(names, rows, strict=True)))
        np.testing.assert_allclose(got, want, atol=0.02)
        np.testing.assert_array_equal(np.array(rows)[..., :total, :], quantized.quantize(np.array(growing)))


def test_evaluate_reads_through_the_cache(decoder, small):
    data = {"input_ids": np.random.default_rng(0).integers(1000, size=(2, 20))}
    perplexity = wb.evaluate(decoder, small, data=data, provider="cpu").scores[0]
    assert 0 < abs(perplexity.after / perplexity.before - 1) < 0.01
