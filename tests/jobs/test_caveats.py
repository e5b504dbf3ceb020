"""Verification sees what matters, and says what it did not see."""

import json

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.measure.caveats import CaveatKind
from workbench.measure.stand_ins import with_dense_layers

pytestmark = pytest.mark.usefixtures("in_process")


def rand(*shape, scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(np.float32)


def judge(before, after, **settings):
    return wb.compare(before, after, provider="cpu", seconds=0, **settings).accuracy


def outcome(before, after, **settings):
    accuracy = judge(before, after, **settings)
    return accuracy.caveat or accuracy.verdict


def saved(model):
    """As a file gives it back: with the names of its passes, and without their records."""
    return wb.load(model.to_proto())


def rewired(model, old, new):
    """Every node reads `new` in place of `old`. `new` is ONNX text that computes a tensor of that name."""
    proto = model.to_proto()
    for node in proto.graph.node:
        node.input[:] = ["new" if name == old else name for name in node.input]
    for node in reversed(onnx.parser.parse_graph(f"g () => () {{ {new} }}").node):
        proto.graph.node.insert(0, node)
    return wb.load(proto)


@pytest.fixture(scope="module")
def decoder():
    sample = wb.load("sample:decoder")
    return wb.load(wb.Model(with_dense_layers(sample.ir), sample.origin).to_proto())


def test_a_lossy_decoder_is_judged_on_a_padded_batch(decoder):
    lossy, dims = decoder.apply("quantize:bits=8"), {"past_sequence_length": 200}
    assert outcome(decoder, lossy, dims=dims, tolerance=0.05) == "pass"
    ones = "size = Shape(attention_mask)  new = ConstantOfShape<value = int64[1] {1}>(size)"
    assert outcome(decoder, rewired(lossy, "attention_mask", ones), dims=dims, tolerance=0.05) == "fail"


def test_a_lossy_decoder_is_judged_at_the_asked_length():
    summing = parse(
        """g (int64[b, n] input_ids, float[b, 1, past, 32] past_key)
           => (float[b, 1, 1, 32] y, float[b, 1, all, 32] present_key) {
           rows = Gather(table, input_ids)  keys = MatMul(rows, w)  heads = Unsqueeze(keys, one)
           present_key = Concat<axis = 2>(past_key, heads)
           squares = Mul(present_key, present_key)  ones = Div(squares, squares)
           turned = Transpose<perm = [0, 1, 3, 2]>(squares)  state = MatMul(turned, ones)
           y = Slice(state, zero, one, two) }""",
        table=rand(50, 32), w=rand(32, 32), zero=[0], one=[1], two=[2],
    )  # fmt: skip
    lossy = summing.apply("quantize:bits=8", "fp16")
    assert judge(summing, lossy, dims={"past": 20}).verdict == "pass"
    assert judge(summing, lossy, dims={"past": 8191}).verdict == "fail"


def detector(scores, bias):
    return parse(
        f"""g (float[1, 50, 16] x) => (float[1, 50, 24] y) {{
            raw = MatMul(x, to_boxes)  unit = Sigmoid(raw)  boxes = Mul(unit, pixels)
            logits = MatMul(x, to_classes)  low = Add(logits, bias)  all = Sigmoid(low)  scores = {scores}
            y = Concat<axis = 2>(boxes, scores) }}""",
        to_boxes=rand(16, 4, scale=0.3), to_classes=rand(16, 20, scale=0.1), pixels=np.float32(640),
        bias=np.float32(bias), backwards=np.arange(20)[::-1].copy(),
    )  # fmt: skip


@pytest.mark.parametrize(("passes", "bias"), [((), -7), (("fp16",), -7), (("fp16",), 0)])
def test_small_values_beside_large_ones_are_judged(passes, bias):
    right = detector("Identity(all)", bias)
    assert outcome(right, right.apply("cleanup", *passes)) == "pass"
    assert "small values, at index 4" in judge(right, detector("Sub(all, all)", bias).apply(*passes)).reason
    assert outcome(right, detector("Gather<axis = 2>(all, backwards)", bias).apply(*passes)) == "fail"


def test_values_that_are_small_because_large_ones_cancel_may_be_anything():
    text = (
        "g (float[8, 8] x) => (float[8, 16] y) {{ {}  rest = Sub(same, x)  y = Concat<axis = 1>(x, rest) }}"
    )
    ways = ("big = Mul(x, k)  same = Div(big, k)", "big = Add(x, k)  same = Sub(big, k)")
    assert outcome(*(parse(text.format(way), k=np.float32(3.3)) for way in ways)) == "pass"


def lookup(table):
    return parse("g (int64[1, 4] ids) => (float[1, 4, n] y) { y = Gather(table, ids) }", table=table)


def test_a_changed_weight_that_no_input_reached_is_named():
    (spoilt := rand(5000, 8))[100:104] = 0
    report = wb.compare(lookup(rand(5000, 8)), lookup(spoilt), provider="cpu", seconds=0)
    assert json.loads(json.dumps(report.to_dict()))["accuracy"]["caveats"] == [
        {
            "kind": "unreached weights",
            "sentence": "The weight table differs in 32 of 40,000 elements, "
            "and the inputs never reached those.",
        }
    ]
    assert wb.Comparison.from_dict(report.to_dict()) == report
    assert "32 of 40,000" in repr(report)


def test_rounding_the_rest_of_a_weight_does_not_hide_its_unreached_rows():
    (spoilt := rand(5000, 8))[100] = 0
    assert outcome(lookup(rand(5000, 8)), lookup(spoilt).apply("fp16")) == CaveatKind.UNREACHED_WEIGHTS


@pytest.mark.parametrize("text", ["quantize:bits=8", "quantize", "int8"])
def test_a_quantised_table_is_read_row_by_row(text):
    right, spoilt = lookup(rand(5000, 64)), rand(5000, 64)
    spoilt[100:104] = 0
    assert right.apply(text).steps[0].rewritten
    assert outcome(right, right.apply(text)) == "pass"
    assert "wrong in 4 of 5,000 rows, first in row 100" in judge(right, lookup(spoilt).apply(text)).reason


def test_changed_weights_that_make_up_for_each_other_get_a_plain_pass():
    text = "g (float[2, 8] x) => (float[2, 8] y) { h = MatMul(x, a)  y = MatMul(h, b) }"
    a, b = rand(8, 6), rand(6, 8)
    assert outcome(parse(text, a=a, b=b), parse(text, a=a * 2, b=b / 2)) == "pass"


def test_labels_alone_do_not_clear_a_changed_weight():
    text = "g (float[1, 8] x) => (int64[1, 1] y) { h = MatMul(x, w)  s = Add(h, b)  y = ArgMax<axis = 1>(s) }"
    w, b = rand(8, 3), np.float32([9, 0, 0])
    assert outcome(parse(text, w=w, b=b), parse(text, w=w * 0, b=b)) == CaveatKind.UNREACHED_WEIGHTS


def guarded(rare):
    return parse(
        f"""g (float[8] x) => (float[8] y) {{ top = ReduceMax<keepdims = 0>(x)  loud = Greater(top, limit)
            y = If(loud) <then_branch = a () => (float[8] p) {{ {rare} }},
                          else_branch = b () => (float[8] q) {{ q = Neg(x) }}> }}""",
        limit=np.float32(100),
    )


def test_a_branch_that_no_input_took_is_forced():
    right = guarded("same = Identity(x)  p = Abs(same)")
    assert outcome(right, guarded("p = Abs(x)")) == "pass"
    assert outcome(right, guarded("p = Relu(x)")) == CaveatKind.UNREACHED_BRANCH
    without = parse("g (float[8] x) => (float[8] y) { y = Neg(x) }")
    assert outcome(right, without) == CaveatKind.UNREACHED_BRANCH


def test_a_decoder_that_ignores_its_positions_fails(decoder):
    counted = """z = Constant<value_int = 0>()  o = Constant<value_int = 1>()  t = Constant<value_int = 2>()
        p = Shape("past_key_values.0.key")  n = Shape(input_ids)  start = Gather(p, t)  more = Gather(n, o)
        end = Add(start, more)  row = Range(start, end, o)  new = Expand(row, n)"""
    ignoring = rewired(decoder, "position_ids", counted)
    assert "batch_size=2" in judge(decoder, ignoring, dims={"past_sequence_length": 9}).reason


POOLED = """g (float[batch, time, 4] x, int64[batch] {0}) => (float[batch, 4] y) {{
    size = Shape(x)  time = Gather(size, one)  steps = Range(zero, time, one)  row = Unsqueeze(steps, last)
    column = Unsqueeze({0}, axes)  used = Less(row, column)  kept = Where(used, x, nothing)
    y = ReduceSum<keepdims = 0>({1}, last) }}"""
CHOSEN = (
    "g (float[4] x, {0} a, {0} b) => (float[4] y) {{ c = Cast<to = 9>({1})  n = Neg(x)  y = Where(c, x, n) }}"
)
SCALED = "g (float[3] x, float[{0}] {1}) => (float[3] y) {{ y = {2} }}"


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        (POOLED, ("lengths", "kept"), ("lengths", "x")),
        (POOLED, ("valid", "kept"), ("valid", "x")),
        (CHOSEN, ("bool", "a"), ("bool", "b")),
        (CHOSEN, ("int64", "a"), ("int64", "b")),
        (SCALED, (3, "scales", "Mul(x, scales)"), (3, "scales", "Identity(x)")),
        (SCALED, ("n", "speed", "Mul(x, speed)"), ("n", "speed", "Identity(x)")),
    ],
    ids=["lengths", "lengths by their use", "flags", "integer flags", "scales", "speeds"],
)
def test_ignoring_an_input_fails(text, right, wrong):
    constants = {"zero": 0, "one": 1, "last": [1], "axes": [1, 2], "nothing": np.float32(0)}
    before, after = (parse(text.format(*parts), **constants) for parts in (right, wrong))
    assert (outcome(before, saved(before)), outcome(before, after)) == ("pass", "fail")


def two_heads(factor=1.0, extra=""):
    return parse(
        f"""g (float[batch, 64] x) => (float[batch, 64] embedding, float[batch, 64] plain) {{
            embedding = MatMul(x, w)  plain = Mul(x, k)  {extra} }}""",
        w=rand(64, 64), k=np.float32(factor),
    )  # fmt: skip


def test_a_tolerance_is_earned_by_a_rewrite_for_the_outputs_that_it_feeds():
    accuracy = judge(two_heads(), saved(two_heads().apply("quantize")))
    assert (accuracy.qualified_verdict, [output.allowed for output in accuracy.outputs]) == (
        "pass",
        [0.5, 1e-4],
    )
    assert "fp32 rounding" in judge(two_heads(), saved(two_heads(1.04).apply("quantize"))).reason
    assert outcome(two_heads(), two_heads(1.04, "unused = Cast<to = 16>(x)")) == "fail"


def test_a_pass_that_rewrote_nothing_earns_nothing():
    text = "g (float[8] x) => (float[8] y) { y = Mul(x, k) }"
    assert (
        outcome(parse(text, k=np.float32(1)), saved(parse(text, k=np.float32(1.4)).apply("quantize")))
        == "fail"
    )
    assert (
        judge(two_heads(), saved(two_heads().apply("quantize:bits=8", "quantize:bits=2"))).tolerance == 0.15
    )


def test_the_verdict_counts_the_answers_that_changed():
    classifier = parse(
        "g (float[n, 64] x) => (float[n, 10] y) { h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, b) }",
        a=rand(64, 64), b=rand(64, 10),
    )  # fmt: skip
    rows = {"x": rand(2000, 64)}
    ruined, good = (judge(classifier, classifier.apply(f"quantize:bits={n}"), inputs=rows) for n in (2, 8))
    assert ruined.has_caveat(CaveatKind.ANSWERS_CHANGED)
    assert f"{ruined.answers.changed} of 2,000 answers changed" in ruined.reason
    assert (good.qualified_verdict, good.answers.share < 0.05) == ("pass", True)
    assert ruined.judged_by("pass", "Good enough.").qualified_verdict == "pass"


def test_a_large_error_within_a_lossy_tolerance_gets_a_caveat():
    assert outcome(two_heads(), two_heads().apply("quantize:bits=2")) == CaveatKind.LARGE_ERROR


@pytest.mark.parametrize("inputs", [None, {"src": rand(1, 4, 8), "tgt": rand(1, 4, 8)}])
def test_relying_on_a_name_that_two_axes_share_gets_a_caveat(inputs):
    text = """g (float[batch, seq, 8] src, float[batch, seq, 8] tgt) => (float[batch, 8] y) {{
        a = ReduceSum<keepdims = 0>(src, one)  b = ReduceSum<keepdims = 0>(tgt, one)  both = Add(a, b)
        size = Shape<start = 1, end = 2>({})  length = Cast<to = 1>(size)  y = Div(both, length) }}"""
    right, wrong = (parse(text.format(name), one=[1]) for name in ("tgt", "src"))
    assert outcome(right, saved(right), inputs=inputs) == "pass"
    assert "axis 1 of src and axis 1 of tgt" in judge(right, wrong, inputs=inputs).caveats[0].sentence


def test_two_texts_are_tried_at_different_lengths():
    text = "g (int64[b, m] src_ids, int64[b, n] tgt_ids) => (int64[2] y) {{ y = Shape({}) }}"
    assert outcome(parse(text.format("src_ids")), parse(text.format("tgt_ids"))) == "fail"


def test_a_fixed_size_is_a_caveat_unless_it_was_asked_for():
    text = "g (float[{}, 4] x) => (float[] y) {{ y = Abs(x) }}"
    open_batch = parse(text.format("batch"))
    assert "fixes batch at 1" in judge(open_batch, parse(text.format(1))).caveats[0].sentence
    assert outcome(open_batch, saved(open_batch.apply("fix-dims:batch=1"))) == "pass"


def test_an_empty_file_of_inputs_is_refused(tmp_path):
    np.savez(tmp_path / "none.npz")
    with pytest.raises(wb.WorkbenchError, match="holds no arrays"):
        judge(two_heads(), two_heads(), inputs=tmp_path / "none.npz")


@pytest.mark.parametrize(
    "body",
    ["big = Mul(x, ten)  p = Softmax(big)  y = Log(p)", "a = Mul(x, tiny)  b = Mul(a, a)  y = Div(b, a)"],
)
def test_underflow_in_fp16_fails_on_the_cpu_too(body):
    numbers = {"ten": 10, "tiny": 1e-4}
    before = parse(
        f"g (float[4, 30] x) => (float[4, 30] y) {{ {body} }}",
        **{k: np.float32(v) for k, v in numbers.items()},
    )
    halved = body.replace("(x,", "(h,").replace("y =", "z =")
    after = parse(
        f"g (float[4, 30] x) => (float[4, 30] y) {{ h = Cast<to = 10>(x)  {halved}  y = Cast<to = 1>(z) }}",
        **{k: np.float16(v) for k, v in numbers.items()},
    )
    accuracy = judge(before, after)
    assert (accuracy.verdict, "stored in fp16" in accuracy.reason) == ("fail", True)
    assert accuracy.first_divergence


@pytest.mark.parametrize(
    ("body", "dtype", "limit"),
    [
        ("rows = Gather(table, ids)  sums = Add(rows, rows)  y = Cast<to = 1>(sums)", np.float16, 1e-2),
        ("rows = Gather(table, ids)  half = Cast<to = 10>(rows)  y = Cast<to = 1>(half)", np.float32, 1e-2),
        ("wide = Cast<to = 1>(table)  rows = Gather(wide, ids)  y = Add(rows, rows)", np.float16, 1e-4),
    ],
)
def test_a_region_has_the_tolerance_of_the_nodes_in_it(body, dtype, limit):
    model = parse(f"g (int64[n] ids) => (float[n, 8] y) {{ {body} }}", table=rand(50, 8).astype(dtype))
    compiled = model.apply("compile")
    assert [node.domain for node in compiled.ir.graph][-1] == "workbench"
    assert judge(model, model).tolerance == judge(compiled, compiled).tolerance == limit


DEMANDING = {
    "unrelated batch names": """(float[u1, u2, 4] x, float[1, u3, 5] state, int64[u4] user) => (float[] y) {
        by_time = Transpose<perm = [1, 0, 2]>(x)  all, last = GRU<hidden_size = 5>(by_time, w, r, , , state)
        rows = Gather(table, user)  y = Add(last, rows) }""",
    "a long kernel": "(float[batch, sequence] x) => (float[] y) { m = Unsqueeze(x, one) y = Conv(m, fft) }",
    "many strides": """(float[1, 1, n] x) => (float[] y) {
        a = MaxPool<kernel_shape = [16], strides = [16]>(x)  y = Conv(a, short) }""",
    "a size in floats": """(float[1, 1, 4, 4] x, float[2] size) => (float[] y) {
        whole = Cast<to = 7>(size)  sizes = Concat<axis = 0>(one, one, whole)  y = Resize(x, , , sizes) }""",
    "a grid of patches": """(float[patches, 1] x, int64[images, 3] grid) => (float[] y) {
        first = Gather(grid, zero)  y = Reshape(x, first) }""",
    "a grid of twelve patches": "(float[12] x, int64[2] grid) => (float[] y) { y = Reshape(x, grid) }",
    "edges between nodes": """(float[3, 4] x, int64[2, edges] ends) => (float[] y) {
        sources = Gather(ends, zero)  y = Gather(x, sources) }""",
    "categories by column": """(string[rows, 2] x) => (float[] y) {
        a = Gather<axis = 1>(x, zero)  b = Gather<axis = 1>(x, one)
        p = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "blue"], zeros = 0>(a)
        q = ai.onnx.ml.OneHotEncoder<cats_strings = ["S", "XL"], zeros = 0>(b)  y = Add(p, q) }""",
}


@pytest.mark.parametrize("kind", DEMANDING)
def test_generated_inputs_are_what_the_graph_demands(kind):
    model = parse(
        f'<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 1]> g {DEMANDING[kind]}',
        w=rand(1, 15, 4), r=rand(1, 15, 5), table=rand(9, 5), fft=rand(2, 1, 256), short=rand(1, 1, 20),
        zero=0, one=[1],
    )  # fmt: skip
    report = wb.compare(model, saved(model), provider="cpu", seconds=0)
    assert report.accuracy.qualified_verdict == "pass", report.accuracy.reason
    assert bool(report.notes) == (kind == "many strides")  # only that one needs a second try


def test_a_fault_that_the_runtimes_own_fusion_would_mend_fails():
    text = """g (float[2, 8] x) => (float[2, 8] y) {{
        mean = ReduceMean<axes = [-1]>(x)  [centre] centred = Sub({})  squares = Pow(centred, two)
        variance = ReduceMean<axes = [-1]>(squares)  safe = Add(variance, epsilon)  deviation = Sqrt(safe)
        unit = Div(centred, deviation)  scaled = Mul(unit, gain)  y = Add(scaled, bias) }}"""
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-5), "gain": rand(8), "bias": rand(8)}
    right, wrong = (parse(text.format(order), opset=17, **constants) for order in ("x, mean", "mean, x"))
    accuracy = judge(right, wrong)
    assert (accuracy.verdict, accuracy.first_divergence) == ("fail", "centre")
    assert "optimisations off" in accuracy.reason
