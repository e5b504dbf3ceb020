"""Calibration as a job, its file, and the verdict on a task."""

import json
from unittest import mock

import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run
from tests.quantize.test_int8 import assert_close
from tests.quantize.test_methods import bits_of
from tests.quantize.test_quantize import normal, relative_error
from tests.zero_point.layers import stored
from tests.zero_point.stock import optimised_ops
from workbench.jobs.calibrate import ranges
from workbench.jobs.calibrate.result import prepared
from workbench.jobs.tasks.judge import UserData
from workbench.measure.stand_ins import with_dense_layers
from workbench.passes.calibration import Measurements
from workbench.passes.quantize.layers import matches
from workbench.sample_models import decoder

GPTQ = "quantize:method=gptq,accuracy_level=0"


def correlated(count, seed=0):
    mixing = normal(64, 64) * np.geomspace(3, 0.03, 64, dtype=np.float32)[:, None]
    return np.random.default_rng(seed).standard_normal((count, 16, 64), np.float32) @ mixing


def branches(seed=0):
    """Three layers on one input. The second counts thirty times as much as the others."""
    random = np.random.default_rng(seed)
    return parse(
        """g (float[b,16,64] x) => (float[b,16,64] y) {
            [a] p = MatMul(x, u)  [loud] q = MatMul(x, v)  r = Mul(q, thirty)
            s = Tanh(p)  [c] t = MatMul(s, w)  y = Add(r, t) }""",
        thirty=np.float32(30),
        **{name: random.standard_normal((64, 64), np.float32) / 8 for name in "uvw"},
    )


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    file = tmp_path_factory.mktemp("calibrated") / "a@b.npz"
    return wb.calibrate(branches(), f"{GPTQ},headroom=25", {"x": correlated(40)}, output=file)


def test_error_feedback_and_the_headroom_help_on_unseen_inputs(calibrated):
    x, (applied,) = correlated(8, seed=1), calibrated.recipe.passes
    plain = wb.Quantize(method="gptq", accuracy_level=0, calibration=applied.calibration)
    models = branches().apply("quantize:accuracy_level=0"), branches().apply(plain), calibrated.model
    nearest, gptq, mixed = (relative_error(run(m, x=x)[0], run(branches(), x=x)[0]) for m in models)
    assert gptq < 0.5 * nearest
    assert mixed < 0.3 * gptq
    assert bits_of(calibrated.model) == [4, 8, 4]


def test_a_layers_harm_is_the_squared_error_with_only_that_layer_quantised(calibrated):
    x, file = correlated(40), calibrated.recipe.passes[0].calibration
    assert (calibrated.sensitivities[0].node, calibrated.sensitivities[0].bits) == ("loud", 8)
    for one in calibrated.sensitivities:
        others = [name for name in ("a", "loud", "c") if name != one.node]
        alone = branches().apply(wb.Quantize(method="gptq", accuracy_level=0, calibration=file, skip=others))
        assert one.harm == pytest.approx(
            relative_error(run(alone, x=x)[0], run(branches(), x=x)[0]) ** 2, rel=0.3
        )
    assert "loud" in repr(calibrated)
    json.dumps(calibrated.to_dict(), allow_nan=False)


def test_a_replay_gives_the_same_bytes_and_runs_nothing(calibrated, tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.runtime.worker.Worker._start", None)
    saved = calibrated.model.save(tmp_path / "first.onnx")
    again = wb.optimize(branches(), tmp_path / "second.onnx", wb.Recipe.load(saved), verify=False)
    assert again.saved.read_bytes() == saved.read_bytes()


def test_a_calibration_that_does_not_fit_is_refused(calibrated, tmp_path):
    (file,), other = calibrated.files, tmp_path / "other.npz"

    def refused(words, path, model=None, more=""):
        with pytest.raises(wb.WorkbenchError, match=words):
            (model or branches()).apply(f"{GPTQ},calibration={path}{more}")

    refused("other weights", file, branches(seed=1))
    refused("made for block_size=32, not 64", file, more=",block_size=64")
    refused("has changed since", f"{file}@00000000")
    refused("Cannot read the calibration", other)
    for content in (file.read_bytes()[:500], b"text", b""):
        other.write_bytes(content)
        refused("not a calibration file", other)
    np.savez(other, header=np.array([{}], object))
    refused("not a calibration file", other)
    np.savez(other, header=np.frombuffer(b'{"version": 2}', np.uint8))
    refused("format version 2", other)
    whole = Measurements.load(file)
    Measurements(whole.made_for, "", whole.numbers, {k: a[:1] for k, a in whole.arrays.items()}).save(other)
    refused("damaged", other)


def test_a_cancel_stops_it_and_leaves_no_file(tmp_path):
    progress = wb.Progress(lambda activity, done: activity.startswith("Quantising") and progress.cancel())
    with pytest.raises(wb.Cancelled):
        wb.calibrate(branches(), GPTQ, {"x": correlated(4)}, output=tmp_path / "c.npz", progress=progress)
    assert not list(tmp_path.iterdir())


def test_optimize_calibrates_on_some_examples_and_judges_on_the_others(tmp_path):
    data = {"x": correlated(21)}
    result = wb.optimize(branches(), tmp_path / "out.onnx", GPTQ, data=data, max_drop=1e-3, provider="cpu")
    assert (result.saved, result.verification.accuracy.verdict) == (None, "fail")
    assert (result.evaluation.task, result.evaluation.examples) == ("closeness", 11)
    assert "It was calibrated on 10 of your examples." in result.model.steps[0].notes
    assert "0.1% is allowed" in result.to_dict()["accuracy"]["reason"]
    with pytest.raises(wb.WorkbenchError, match="needs examples"):
        wb.optimize(branches(), tmp_path / "out.onnx", GPTQ)
    with pytest.raises(wb.WorkbenchError, match="needs data"):
        wb.optimize(branches(), tmp_path / "out.onnx", "quantize", max_drop=0.1)


def test_the_text_that_is_set_aside_is_never_scored():
    model, user = wb.load("sample:decoder"), UserData({"input_ids": np.arange(90).reshape(3, 30)})
    seen = np.concatenate([one["input_ids"][0] for one in user.samples(model, hold_out=True).inputs])
    judged = user.judge(model, model, 0, "cpu", None, hold_out=True)._task._documents
    assert seen.tolist() == [*range(29), *range(30, 44)]
    assert np.concatenate(judged).tolist() == list(range(44, 90))


def residual_network(opset):
    def kernel(*shape):
        return normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)

    return parse(
        """g (float[b,3,12,12] x) => (float[b,10] logits) {
            [stem] a = Conv<pads=[1,1,1,1]>(x, w1)  n = BatchNormalization(a, gain, shift, shift, variance)
            r = Relu(n)  m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
            [inner] c = Conv<pads=[1,1,1,1], group=2>(m, w2, shift)  s = Add(c, m)  t = Clip(s, zero, six)
            p = GlobalAveragePool(t)  f = Flatten(p)  logits = Gemm<transB=1>(f, w3, bias) }""",
        opset=opset,
        w1=kernel(8, 3, 3, 3),
        w2=kernel(8, 4, 3, 3),
        w3=kernel(10, 8),
        gain=np.float32([1, 2, -1, 0.5, 1e-9, 1, 1, 3]),
        shift=normal(8),
        variance=np.linspace(0.5, 2, 8, dtype=np.float32),
        bias=normal(10),
        zero=np.float32(0),
        six=np.float32(6),
    )


@pytest.mark.parametrize("opset", [11, 18])
def test_a_calibrated_network_runs_in_integers_from_end_to_end(opset, tmp_path):
    model, x = residual_network(opset), normal(4, 3, 12, 12)
    result = wb.calibrate(model, "int8:mode=static", {"x": normal(16, 3, 12, 12)})
    assert_close(model, result.model, x=x)
    running = optimised_ops(result.model, tmp_path)
    assert [op for op in running if "Conv" in op or "Gemm" in op or "Add" in op] == [
        *["QLinearConv"] * 2,
        "QLinearAdd",
        "QGemm",
    ]
    text = str(result.recipe.passes[0])
    assert_close(model, model.apply(text.replace("symmetric=false", "symmetric=true")), x=x)
    spared = model.apply(f"{text},skip=stem")
    assert "BatchNormalization" in op_types(spared)
    assert_close(model, spared, x=x)


@pytest.mark.parametrize("channels", [1, 3, 8])
def test_neighbouring_channels_cannot_saturate_a_sum_of_16_bits(channels):
    text = f"g (float[b,{channels},6,6] x) => (float[b,16,4,4] y) {{ y = Conv(x, w) }}"
    model, x = parse(text, w=normal(16, channels, 3, 3)), normal(16, channels, 6, 6)
    tuned = wb.calibrate(model, "int8:mode=static", {"x": x}).model
    terms = np.moveaxis(stored(tuned)["w/quantized"], 1, -1).reshape(16, -1).astype(int)
    assert np.abs(np.add.reduceat(terms, range(0, terms.shape[1], 2), axis=1)).max() <= 128
    assert_close(model, tuned, x=x)


def test_a_loud_channel_does_not_take_the_levels_of_the_others():
    loudness = np.float32([40, 1, 1, 1, 1, 2]).reshape(-1, 1, 1, 1)
    model = parse(
        """g (float[b,3,8,8] x) => (float[b,4,4,4] y) {
            a = Conv(x, w1)  r = Relu(a)  m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
            [second] y = Conv<group=2>(m, w2) }""",
        w1=normal(6, 3, 1, 1) * loudness,
        w2=normal(4, 3, 1, 1) / loudness.reshape(2, 3, 1, 1).repeat(2, axis=0),
    )
    x = normal(16, 3, 8, 8)
    result = wb.calibrate(model, "int8:mode=static", {"x": x})
    assert_close(model, result.model, x=x)
    spared = model.apply(f"{result.recipe.passes[0]},skip=second")  # whose input must stay what it was
    assert 0.04 < relative_error(run(spared, x=x)[0], run(model, x=x)[0]) < 0.3


def test_a_range_gives_up_a_rare_outlier_but_not_a_common_one():
    usual = np.random.default_rng(0).normal(size=4_000_000).clip(0)
    rare, common = (ranges.histogram(np.append(usual, [30] * count)) for count in (1, 1000))
    assert 5 < ranges.best_range("x", rare, False)[1] < 20
    assert ranges.best_range("x", common, False) == pytest.approx((0, 30), rel=0.01)


def small_decoder():
    """The sample, with float layers that are 64 wide."""
    sizes = {"LAYERS": 1, "HEADS": 4, "HEAD_SIZE": 16, "HIDDEN": 64, "MLP": 64, "VOCABULARY": 48}
    with mock.patch.multiple(decoder, **sizes):
        return wb.load(ir.to_proto(with_dense_layers(wb.load(decoder.build()).ir)))


def test_the_layers_of_a_compiled_model_keep_their_names():
    model = small_decoder().apply("llm-decode")
    found = matches(prepared(model, wb.Quantize.looks_for), wb.Quantize().match)
    assert {node.name for node in found} == {
        item.node for item in model.apply("quantize").steps[-1].rewritten
    }


def test_the_preset_needs_no_data_and_combines_with_llm_decode(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.jobs.calibrate.examples.CALIBRATION_TOKENS", 512)
    model, decode = small_decoder(), "llm-decode:max_length=256"
    result = wb.optimize(model, tmp_path / "out.onnx", ["llm-4bit:headroom=25", decode], provider="cpu")
    assert result.saved
    assert result.model.interface.cache.static_length == 256
    assert [score.name for score in result.evaluation.scores] == ["KL divergence", "next-token agreement"]
    assert set(bits_of(result.model)) == {4, 8}
    coarse = wb.optimize(model, tmp_path / "2.onnx", "quantize:bits=2", max_drop=1e-4, provider="cpu")
    assert not coarse.saved
    assert 0 < result.evaluation.scores[0].after < coarse.evaluation.scores[0].after / 10
