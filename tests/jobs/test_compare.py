"""Whole comparisons, with faults planted where a lazy check would miss them."""

import json

import ml_dtypes
import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.measure.stand_ins import with_dense_layers

pytestmark = pytest.mark.usefixtures("in_process")

WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8


def layers(count=3, wrong_at=None, rows="rows"):
    body = "".join(f"[layer{i}] h{i + 1} = MatMul(h{i}, w{i})\n" for i in range(count))
    weights = {f"w{i}": WEIGHT * np.float32(1.01 if i == wrong_at else 1) for i in range(count)}
    return parse(f"g (float[{rows}, 64] h0) => (float[{rows}, 64] h{count}) {{ {body} }}", **weights)


def verify(before, after, **settings):
    return wb.compare(before, after, provider="cpu", seconds=0, **settings).accuracy


def test_a_whole_report_and_its_json():
    heard = []
    progress = wb.Progress(lambda activity, done: heard.append(done))
    report = wb.compare(layers(), layers(), provider="CPU", dims={"rows": 5}, seconds=0.1, progress=progress)
    assert (report.provider, report.dims, report.accuracy.verdict) == ("cpu", {"rows": 5}, "pass")
    assert report.latency.interval[0] < report.latency.speedup < report.latency.interval[1]
    assert report.latency.stock_ms == report.latency.after_ms
    assert wb.Comparison.from_dict(json.loads(json.dumps(report.to_dict(), allow_nan=False))) == report
    assert heard == sorted(heard)
    assert heard[-1] == 1


def test_more_work_is_slower():
    def product(side):
        return parse(
            "g (float[64, 64] x) => (float[] y) { e = Tile(x, n)  p = MatMul(e, e)  y = ReduceMax(p) }",
            n=[side, side],
        )

    assert wb.compare(product(1), product(8), provider="cpu", seconds=0.3).latency.verdict == "slower"


def test_a_wrong_weight_fails_is_located_and_is_still_timed():
    report = wb.compare(layers(), layers(wrong_at=1), provider="cpu", seconds=0.05)
    assert (report.accuracy.verdict, report.accuracy.first_divergence) == ("fail", "layer1")
    assert report.accuracy.outputs[0].rel_l2 == pytest.approx(0.01, rel=1e-3)
    assert report.latency.after_ms > 0
    assert verify(layers(), layers(wrong_at=1), tolerance=0.02).verdict == "pass"


def test_every_output_is_judged():
    text = "g (float[4] x) => (float[4] a, float[4] b) {{ a = Relu(x)  b = {}(x) }}"
    accuracy = verify(parse(text.format("Abs")), parse(text.format("Neg")))
    assert [(output.name, output.passed) for output in accuracy.outputs] == [("a", True), ("b", False)]


def test_a_fault_that_needs_a_batch_to_show():
    text = "g (float[batch, 4] x) => (float[batch, 4] y) {{ y = {} }}"
    assert (
        verify(parse(text.format("Identity(x)")), parse(text.format("ReduceMax(x, zero)"), zero=[0])).verdict
        == "fail"
    )


def test_a_reference_that_fails_is_an_error_and_a_candidate_that_fails_is_a_failure():
    good = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    broken = parse("g (float[4] x) => (float[4] y) { y = Frobnicate(x) }")
    only_nan = parse("g (float[4] x) => (float[4] y) { z = Sub(x, x)  y = Div(z, z) }")
    assert verify(broken, broken).verdict == verify(only_nan, only_nan).verdict == "error"
    report = wb.compare(good, broken, provider="cpu")
    assert (report.accuracy.verdict, report.latency) == ("fail", None)
    assert "Frobnicate" in report.accuracy.reason


def test_sizes_that_the_second_model_has_fixed_are_used():
    assert verify(layers(), layers(rows=3)).input_sets[0] == {"rows": 3}


def test_a_limit_that_the_graph_hides_is_met_with_shorter_inputs():
    model = parse(
        """g (float[batch, sequence_length] x) => (float[] y) {
            n = Shape<start = 1>(x)  room = Sub(limit, n)  y = ConstantOfShape(room) }""",
        limit=[20],
    )
    report = wb.compare(model, model, provider="cpu", seconds=0)
    assert (report.accuracy.verdict, report.dims["sequence_length"]) == ("pass", 16)


def test_an_original_that_the_runtime_refuses_is_judged_against_numpy():
    model = parse(
        """g (float[1, 32] x) => (float[1, 2] y) {
            y = com.microsoft.MatMulNBits<K = 32, N = 2, bits = 4, block_size = 32>(x, w, s, z) }""",
        w=np.arange(32, dtype=np.uint8).reshape(2, 1, 16) * 7,
        s=np.array([0.5, 0.25], np.float32),
        z=np.array([[3], [9]], np.int32),
    )
    report = wb.compare(model, model.apply("zero-point"), provider="cpu", seconds=0.05)
    assert (report.accuracy.verdict, report.latency.before_ms, report.latency.speedup) == ("pass", None, None)


def test_random_operators_draw_the_same_noise_in_both():
    text = (
        "g (float[50] x) => (float[50] y) {{ {} [draw] r = RandomNormalLike<scale = {}>(x)  y = Add(x, r) }}"
    )
    original = parse(text.format("", 1.0))
    assert verify(original, parse(text.format("unused = Relu(x)", 1.0))).verdict == "pass"
    assert verify(original, parse(text.format("", 2.0))).verdict == "fail"


def test_an_fp16_overflow_that_the_cpu_would_hide():
    head = "g (float[8] x) => (float[8] y)"
    before = parse(f"{head} {{ s = Mul(x, x)  y = Sqrt(s) }}")
    after = parse(
        f"{head} {{ h = Cast<to = 10>(x)  [square] s = Mul(h, h)  r = Sqrt(s)  y = Cast<to = 1>(r) }}"
    )
    accuracy = verify(before, after, inputs={"x": np.full(8, 1000.0)})
    assert (accuracy.verdict, accuracy.first_divergence) == ("fail", "square")
    assert verify(before, after, inputs={"x": np.full(8, 100.0)}).verdict == "pass"


def test_bfloat16_inputs_and_outputs():
    model = parse(
        "g (bfloat16[3] x) => (bfloat16[3] y) { f = Cast<to = 1>(x)  n = Neg(f)  y = Cast<to = 16>(n) }"
    )
    same = parse("g (bfloat16[3] x) => (bfloat16[3] y) { y = Identity(x) }")
    accuracy = verify(model, same, inputs={"x": np.array([1, 2, 4], ml_dtypes.bfloat16)})
    assert (accuracy.verdict, accuracy.outputs[0].max_abs) == ("fail", 8)


def test_models_with_other_inputs_cannot_be_compared():
    with pytest.raises(wb.WorkbenchError, match="only the second has the input 'x'"):
        verify(layers(), parse("g (float[4] x) => (float[4] y) { y = Relu(x) }"))


def test_a_lossy_pass_is_judged_on_a_cache_that_the_decoder_filled():
    sample = wb.load("sample:decoder")
    decoder = wb.Model(with_dense_layers(sample.ir), sample.origin)
    accuracy = verify(decoder, decoder.apply("quantize:bits=8"), dims={"past_sequence_length": 50})
    steps = [(dims["past_sequence_length"], dims["sequence_length"]) for dims in accuracy.input_sets]
    assert (accuracy.verdict, steps) == ("pass", [(50, 1), (6, 7), (0, 5)])
