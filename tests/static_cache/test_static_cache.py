import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.helpers import op_types, parse, run

CAPACITY = 12
RANDOM = np.random.default_rng(0)
TENSORS = {
    "words": RANDOM.standard_normal((20, 4), np.float32),
    "places": RANDOM.standard_normal((16, 4), np.float32),
    "triangle": np.tril(np.ones((16, 16), bool)),
    "ending": np.arange(14) % 5 != 0,
    "lowest": np.float32(-3e38),
    "nothing": np.float32(0),
    **{name: np.int64(n) for n, name in enumerate(("zero", "one", "two", "three"))},
    "at0": [0],
    "at1": [1],
    "at12": [1, 2],
    "at123": [1, 2, 3],
    "far": [2**62],
}
PADDING = "real = Cast<to = 9>(attention_mask)  padding = Unsqueeze(real, at12)"
CAUSAL = "keys = Range(zero, total, one)  rows = Unsqueeze(queries, at1)  causal = LessOrEqual(keys, rows)"
COUNTED = "positions = Identity(queries)"
# Ways that exporters spell the mask and the positions.
IN_PLACE = {
    "causal": f"{PADDING} {CAUSAL} {COUNTED} visible = And(causal, padding)",
    "sliding window": f"""{PADDING} {CAUSAL} {COUNTED} oldest = Sub(rows, three)  near = Greater(keys, oldest)
        window = And(causal, near)  visible = And(window, padding)""",
    "stored triangle": f"""{PADDING} {COUNTED} part = Slice(triangle, pasts, totals, at0)
        causal = Slice(part, at0, totals, at1)  visible = And(causal, padding)""",
    "positions from the mask": f"""{PADDING} {CAUSAL} sums = CumSum(attention_mask, one)
        positions = Slice(sums, pasts, far, at1)  visible = And(causal, padding)""",
    "flattened mask": f"""{CAUSAL} {COUNTED} real = Cast<to = 9>(attention_mask)  flat = Reshape(real, minus)
        sizes = Shape(attention_mask)  batch = Gather(sizes, zero)  width = Gather(sizes, one)
        every = Range(zero, batch, one)  column = Unsqueeze(every, at123)  starts = Mul(column, width)
        index = Add(keys, starts)  padding = Gather(flat, index)  visible = And(causal, padding)""",
    "mask looked up by pairs": f"""{CAUSAL} {COUNTED} real = Cast<to = 9>(attention_mask)
        batches = Shape<end = 1>(input_ids)  batch = Squeeze(batches)  every = Range(zero, batch, one)
        column = Unsqueeze(every, at123)  grid = Concat<axis = 0>(batches, at1, at1, totals)
        bs = Expand(column, grid)  js = Expand(keys, grid)
        b1 = Unsqueeze(bs, minus)  j1 = Unsqueeze(js, minus)
        pairs = Concat<axis = -1>(b1, j1)  padding = GatherND(real, pairs)  visible = And(causal, padding)""",
    "the end of a table": f"""{PADDING} {CAUSAL} {COUNTED} rows_in_table = Shape<end = 1>(ending)
        spare = Sub(rows_in_table, totals)  start = Max(at0, spare)  tail = Slice(ending, start, far, at0)
        window = And(causal, tail)  visible = And(window, padding)""",
    "a table counted from its end": f"""{PADDING} {CAUSAL} {COUNTED} start = Neg(totals)
        tail = Slice(ending, start, far, at0)  window = And(causal, tail)  visible = And(window, padding)""",
    "batch and heads in one axis": f"""{PADDING} {CAUSAL} {COUNTED} heads = Concat<axis = 1>(padding, padding)
        rows_only = Concat<axis = 0>(minus, totals)  folded = Reshape(heads, rows_only)
        batches = Shape<end = 1>(input_ids)  grid = Concat<axis = 0>(batches, minus, at1, totals)
        numbers = Cast<to = 1>(folded)  unfolded = Reshape(numbers, grid)
        first = Slice(unfolded, at0, at1, at1)  kept = Cast<to = 9>(first)  visible = And(causal, kept)""",
}
COPIED = {
    "keys and rows change places": f"""{PADDING} {CAUSAL} {COUNTED} across = Concat<axis = 0>(totals, minus)
        mixed_up = Reshape(real, across)  turned = Transpose(mixed_up)  some = Unsqueeze(turned, at12)
        either = Or(some, padding)  visible = And(causal, either)""",
    "counted from the end": f"""{PADDING} {CAUSAL} {COUNTED} ages = CumSum<reverse = 1>(keys, zero)
        young = Less(ages, total)  recent = And(causal, young)  visible = And(recent, padding)""",
    "a reduction over the keys": f"""{PADDING} {CAUSAL} {COUNTED} last = ReduceMax(keys)
        newest = Equal(keys, last)  either = Or(causal, newest)  visible = And(either, padding)""",
}


def decoder(mask=IN_PLACE["causal"], merged=False):
    step = f"""
        pasts = Shape<start = 2, end = 3>("past.0.key")  news = Shape<start = 1>(input_ids)
        totals = Add(pasts, news)  past = Squeeze(pasts)  total = Squeeze(totals)
        queries = Range(past, total, one)
        {mask}
        what = Gather(words, input_ids)  where = Gather(places, positions)  sum = Add(what, where)
        q = Unsqueeze(sum, at1)  k = Sin(q)  v = Cos(q)
        [append_key] all_k = Concat<axis = 2>("past.0.key", k)  all_v = Concat<axis = 2>("past.0.value", v)
        kt = Transpose<perm = [0, 1, 3, 2]>(all_k)  scores = MatMul(q, kt)
        bias = Where(visible, nothing, lowest)  masked = Add(scores, bias)
        weights = Softmax(masked)  mixed = MatMul(weights, all_v)"""
    results = 'logits, "present.0.key", "present.0.value"'
    if merged:
        body = f"""{results} = If(use_cache_branch) <
            then_branch = cached () => (float[] mixed, float[] all_k, float[] all_v) {{ {step} }},
            else_branch = first () => (float[] a, float[] b, float[] c) {{
                a = Identity(words)  b = Identity(words)  c = Identity(words) }}>"""
    else:
        body = (
            step.replace("all_k", '"present.0.key"')
            .replace("all_v", '"present.0.value"')
            .replace("mixed", "logits")
        )
    return parse(
        f"""g (int64[b, s] input_ids, int64[b, t] attention_mask{", bool[1] use_cache_branch" * merged},
               float[b, 1, p, 4] "past.0.key", float[b, 1, p, 4] "past.0.value")
            => (float[b, 1, s, 4] logits,
                float[b, 1, t, 4] "present.0.key", float[b, 1, t, 4] "present.0.value")
            {{ {body} }}""",
        minus=[-1],
        **TENSORS,
    )


def assert_same_steps(before, after, steps, padding=1, **extra):
    """Decode in steps of these lengths. The static cache starts out full of rubbish."""
    random = np.random.default_rng(1)
    growing, static = (
        [np.zeros((2, 1, 0, 4), np.float32)] * 2,
        [np.full((2, 1, CAPACITY, 4), 9, np.float32)] * 2,
    )
    for total, new in zip(np.cumsum(steps), steps, strict=True):
        ids, mask = random.integers(20, size=(2, new)), np.zeros((2, CAPACITY), np.int64)
        mask[0, :total] = mask[1, padding:total] = 1
        names = ("past.0.key", "past.0.value")
        want, *growing = run(
            before,
            input_ids=ids,
            attention_mask=mask[:, :total],
            **dict(zip(names, growing, strict=True)),
            **extra,
        )
        got, *static = run(
            after, input_ids=ids, attention_mask=mask, **dict(zip(names, static, strict=True)), **extra
        )
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
        for whole, used in zip(static, growing, strict=True):
            np.testing.assert_array_equal(whole[:, :, :total], used)
            assert (whole[:, :, total:] == 9).all()


@pytest.mark.parametrize("spelling", IN_PLACE)
def test_in_place(spelling):
    model = decoder(IN_PLACE[spelling])
    static = model.apply(wb.StaticCache(CAPACITY))
    onnx.checker.check_model(static.to_proto(), full_check=True)
    assert static.steps[0].declined == ()
    assert "GatherND" not in op_types(static)
    assert (op_types(static).count("ScatterElements"), op_types(static).count("FlashDecode")) == (2, 1)
    assert_same_steps(model, static, [4, 1, 1, 3, 2, 1])


def test_a_mask_that_gather_rewrite_has_sliced_is_still_written_in_place():
    model = decoder(IN_PLACE["mask looked up by pairs"])
    static = model.apply("gather-rewrite", wb.StaticCache(CAPACITY))
    assert static.steps[1].declined == ()
    assert_same_steps(model, static, [4, 1, 2])


@pytest.mark.parametrize("spelling", COPIED)
def test_what_cannot_be_proved_is_copied_and_still_right(spelling):
    model = decoder(COPIED[spelling])
    static = model.apply(wb.StaticCache(CAPACITY))
    assert "copied in each step" in static.steps[0].declined[0].reason
    assert_same_steps(model, static, [4, 1, 1, 3, 2, 1])


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(list(IN_PLACE)),
    st.lists(st.integers(1, 3), min_size=1, max_size=4),
    st.integers(0, 3),
    st.sampled_from([1, 3, 20]),
)
def test_any_steps_padding_and_split_count_through_the_preset(spelling, steps, padding, splits):
    model = decoder(IN_PLACE[spelling])
    static = model.apply(wb.Recipe.load(f"llm-decode:max_length={CAPACITY},splits={splits}"))
    assert_same_steps(model, static, steps, padding)


@pytest.mark.parametrize("spelling", ["causal", "stored triangle"])
def test_a_float32_cache_in_a_float16_model_keeps_its_type_and_is_written_in_place(spelling):
    model = decoder(IN_PLACE[spelling])
    static = model.apply("fp16", wb.StaticCache(CAPACITY))
    onnx.checker.check_model(static.to_proto(), full_check=True)
    assert static.steps[1].declined == ()
    assert "keep_io_types=false" in static.steps[1].notes[0]
    writes = [node for node in static.ir.graph if node.op_type == "ScatterElements"]
    assert [node.inputs[0] for node in writes] == list(static.ir.graph.inputs)[2:]
    assert [node.outputs[0] for node in writes] == list(static.ir.graph.outputs)[1:]
    report = wb.compare(model, static, provider="cpu", seconds=0)
    assert report.accuracy.verdict == "pass", str(report)


def test_the_length_of_a_float32_cache_may_be_read_from_its_narrow_copy():
    model = decoder()
    halved = ir.from_proto(model.apply("fp16").to_proto())
    cast, shape = sorted(halved.graph.inputs[2].consumers(), key=lambda node: node.op_type)
    shape.replace_input_with(0, cast.outputs[0])
    halved.graph.sort()
    static = wb.load(ir.to_proto(halved)).apply(wb.StaticCache(CAPACITY))
    assert static.steps[0].declined == ()
    assert wb.compare(model, static, provider="cpu", seconds=0).accuracy.verdict == "pass"


def test_a_narrow_copy_of_the_cache_that_more_than_attention_reads_stays():
    proto = decoder().to_proto()
    proto.graph.node.append(onnx.helper.make_node("Neg", ["present.0.key"], ["negated"]))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("negated", 1, ["b", 1, "t", 4]))
    step = wb.load(proto).apply("fp16", wb.StaticCache(CAPACITY)).steps[1]
    assert "copied in each step" in step.declined[0].reason


def test_a_merged_decoder_keeps_the_branch_with_the_cache():
    model = decoder(merged=True)
    static = model.apply(wb.StaticCache(CAPACITY))
    assert "If" not in op_types(static)
    assert_same_steps(model, static, [3, 1], use_cache_branch=np.array([True]))


def test_the_contract_and_the_default_length():
    static = decoder().apply("static-cache")
    ports = {value.name: str(value.shape) for value in (*static.ir.graph.inputs, *static.ir.graph.outputs)}
    assert ports == {
        "input_ids": "[b,s]",
        "attention_mask": "[b,16]",
        "logits": "[b,1,s,4]",
        **{f"{side}.0.{part}": "[b,1,16,4]" for side in ("past", "present") for part in ("key", "value")},
    }
    assert "The contract changed" in static.steps[0].notes[0]
    assert wb.load("sample:decoder").apply("static-cache").ir.graph.inputs[1].shape[1] == 4096


@pytest.mark.parametrize("spelling", ["the end of a table", "a table counted from its end"])
def test_a_table_that_is_read_from_its_end_bounds_the_length(spelling):
    model = decoder(IN_PLACE[spelling])
    assert model.apply("static-cache").interface.cache.static_length == 14
    assert "copied in each step" in model.apply(wb.StaticCache(15)).steps[0].declined[0].reason


def test_what_is_left_alone():
    static = decoder().apply("static-cache")
    assert static.apply("static-cache").ir is static.ir
    for model, reason in [
        (static.apply("static-cache"), "static already"),
        (decoder().apply("static-cache:skip=append_key"), "listed in skip"),
        (decoder().apply("fix-dims:p=3", "static-cache"), "length is fixed"),
    ]:
        assert model.steps[-1].rewritten == ()
        assert reason in model.steps[-1].declined[0].reason
    assert wb.load("sample:detector").apply("static-cache").steps[0].rewritten == ()


def test_a_flattened_mask_of_one_row_is_still_written_in_place():
    mask = IN_PLACE["flattened mask"].replace("index = Add(keys, starts)", "index = Unsqueeze(keys, at0)")
    step = decoder(mask).apply("fix-dims:b=1", wb.StaticCache(CAPACITY)).steps[-1]
    assert (len(step.rewritten), step.declined) == (2, ())


def test_the_preset_is_suggested_only_where_it_writes_in_place():
    assert wb.inspect(decoder()).suggested_recipe == "llm-decode"
    assert wb.inspect(decoder(COPIED["counted from the end"])).suggested_recipe is None


@pytest.mark.parametrize("opset", [23, 24, 25])
def test_the_attention_operator_is_written_in_place(opset):
    step = f"""pasts = Shape<start = 2, end = 3>("past.0.key")  news = Shape<start = 1>(input_ids)
        totals = Add(pasts, news)  past = Squeeze(pasts)  total = Squeeze(totals)
        queries = Range(past, total, one)  {IN_PLACE["causal"]}
        what = Gather(words, input_ids)  q = Unsqueeze(what, at1)  k = Sin(q)  v = Cos(q)
        "present.0.key" = Concat<axis = 2>("past.0.key", k)
        "present.0.value" = Concat<axis = 2>("past.0.value", v)
        logits = Attention(q, "present.0.key", "present.0.value", visible)"""
    model = parse(
        f"""g (int64[b, s] input_ids, int64[b, t] attention_mask,
               float[b, 1, p, 4] "past.0.key", float[b, 1, p, 4] "past.0.value")
            => (float[b, 1, s, 4] logits, float[b, 1, t, 4] "present.0.key",
                float[b, 1, t, 4] "present.0.value")
            {{ {step} }}""",
        opset=opset,
        **TENSORS,
    )
    static = model.apply(f"llm-decode:max_length={CAPACITY}")
    assert [step.declined for step in static.steps if step.name == "static-cache"] == [()]
    assert_same_steps(model, static, [4, 1, 1, 3])


def test_llm_decode_leaves_attention_that_already_writes_in_place():
    model = parse(
        """g (int64[b, s] input_ids, int64[b, t] attention_mask, int32[b] last, int32 total,
              float[b, 1, p, 8] "past.0.key", float[b, 1, p, 8] "past.0.value")
            => (float[b, s, 8] logits, float[b, 1, t, 8] "present.0.key",
                float[b, 1, t, 8] "present.0.value") {
            x = Gather(words, input_ids)
            logits, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
                <num_heads = 1, kv_num_heads = 1>(x, x, x, "past.0.key", "past.0.value", last, total) }""",
        words=np.ones((20, 8), np.float32),
    )
    tuned = model.apply("llm-decode")
    assert [step.name for step in tuned.steps if step.rewritten] == ["compile"]
    assert "GroupQueryAttention" in op_types(tuned)
    steps = {step.name: step for step in tuned.steps}
    assert all("in place" in steps[name].declined[0].reason for name in ("flash-decoding", "static-cache"))
    assert "FlashDecode" in op_types(model.apply("llm-decode:keep_in_place=false"))
