"""`static-cache:dtype=int8`: the format, the contract, and the jobs that drive it."""

import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.helpers import run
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
    fast = decoder.apply("llm-decode:max_length=24,dtype=int8")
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


def test_the_preset_gives_dtype_to_the_first_pass_that_takes_the_value():
    def dtypes(value):
        settings = (one.settings() for one in wb.Recipe([f"llm-decode:dtype={value}"]).passes)
        return [one["dtype"] for one in settings if "dtype" in one]

    assert (dtypes("int8"), dtypes("float16")) == (["int8", "uint8"], ["auto", "float16"])
    with pytest.raises(wb.WorkbenchError, match="must be auto or int8"):
        dtypes("int4")
