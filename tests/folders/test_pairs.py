"""An encoder and its decoder as one model."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.folders.folders import words, write_json, write_tokenizer
from tests.helpers import parse, run
from workbench.jobs.tasks import transcribing

WORDS, SOURCE = 40, [5, 9, 21, 7, 30]
CROSS, OWN = (
    "float[batch_size, 1, encoder_sequence_length, 8]",
    "float[batch_size, 1, past_sequence_length, 8]",
)
ENCODER = f"""g (int64[batch_size, sequence_length] input_ids)
    => (float[batch_size, sequence_length, 8] last_hidden_state,
    {CROSS} "present.0.encoder.key", {CROSS} "present.0.encoder.value") {{
    last_hidden_state = Gather(table, input_ids)  heads = Unsqueeze(last_hidden_state, one)
    "present.0.encoder.key" = MatMul(heads, wk)  "present.0.encoder.value" = MatMul(heads, wv) }}"""
# Its positions are looked up as Whisper's are, and its bias by distance comes from a short table, as in T5.
DECODER = f"""g (int64[batch_size, sequence_length] input_ids,
    {OWN} "past_key_values.0.decoder.key", {OWN} "past_key_values.0.decoder.value",
    {CROSS} "past_key_values.0.encoder.key", {CROSS} "past_key_values.0.encoder.value")
    => (float[batch_size, sequence_length, {WORDS}] logits,
    float[batch_size, 1, ?, 8] "present.0.decoder.key",
    float[batch_size, 1, ?, 8] "present.0.decoder.value") {{
    p = Shape<start=2, end=3>("past_key_values.0.decoder.key")  past = Squeeze(p)
    n = Shape<start=1, end=2>(input_ids)  new = Squeeze(n)  total = Add(past, new)
    places = Range(past, total, step)  column = Unsqueeze(places, one)  keys = Range(zero, total, step)
    where = GatherND(positions, column)  what = Gather(table, input_ids)  sum = Add(what, where)
    x = Unsqueeze(sum, one)  k = MatMul(x, wk)  v = MatMul(x, wv)
    "present.0.decoder.key" = Concat<axis=2>("past_key_values.0.decoder.key", k)
    "present.0.decoder.value" = Concat<axis=2>("past_key_values.0.decoder.value", v)
    distance = Sub(column, keys)  near = Min(distance, far)  bias = Gather(biases, near)
    seen = LessOrEqual(keys, column)  mask = Where(seen, bias, lowest)
    kt = Transpose<perm=[0,1,3,2]>("present.0.decoder.key")  s = MatMul(x, kt)  masked = Add(s, mask)
    w = Softmax(masked)  own = MatMul(w, "present.0.decoder.value")  y = Add(x, own)
    ct = Transpose<perm=[0,1,3,2]>("past_key_values.0.encoder.key")  cs = MatMul(y, ct)  cw = Softmax(cs)
    cross = MatMul(cw, "past_key_values.0.encoder.value")  z = Add(y, cross)
    flat = Squeeze(z, one)  logits = MatMul(flat, head) }}"""


def weights(**shapes):
    random = np.random.default_rng(len(shapes))
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def encoder(scale=1):
    stored = weights(table=(WORDS, 8), wk=(8, 8), wv=(8, 8))
    stored["wv"] *= scale
    return parse(ENCODER, one=np.array([1]), **stored)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    encoder().save(folder / "encoder_model.onnx")
    stored = weights(table=(WORDS, 8), positions=(24, 8), wk=(8, 8), wv=(8, 8), head=(8, WORDS), biases=16)
    numbers = {"zero": np.int64(0), "step": np.int64(1), "far": np.int64(15), "lowest": np.float32(-1e30)}
    parse(DECODER, one=np.array([1]), **stored, **numbers).save(folder / "model.onnx")
    write_tokenizer(folder, WORDS)
    write_json(folder / "config.json", decoder_start_token_id=3, max_target_positions=24)
    return wb.load(folder)


@pytest.fixture(scope="module")
def expected(pair):
    """Greedy decoding the slow way: the whole sequence again for every token."""
    _, keys, values = run(pair.encoder, input_ids=np.array([SOURCE]))
    empty, ids = np.zeros((1, 1, 0, 8), np.float32), [3]
    names = [item.name for item in pair.interface.inputs][1:]
    for _ in range(10):
        feed = dict(zip(names, (empty, empty, keys, values), strict=True))
        ids.append(int(run(pair, input_ids=np.array([ids]), **feed)[0][0, -1].argmax()))
    assert len(set(ids)) > 3
    return ids[1:]


def test_the_decoder_alone_finds_its_encoder(pair, expected):
    assert wb.generate(pair.origin.path, words(SOURCE), 10, provider="cpu").text == words(expected)


def test_llm_decode_writes_the_cache_in_place_and_changes_no_token(pair, expected):
    tuned = pair.apply("llm-decode:max_length=24")
    (step,) = (step for step in tuned.steps if step.name == "static-cache")
    assert [item.description for item in step.rewritten] == ["24 positions, written in place"] * 2
    assert "GatherND" not in {
        node.op_type for node in tuned.interface.plain.graph
    }  # which a CUDA graph cannot replay
    assert wb.generate(tuned, SOURCE, 10, provider="cpu").tokens.tolist() == [expected]
    dims = {"past_sequence_length": 9}
    assert wb.compare(pair, tuned, provider="cpu", dims=dims, seconds=0).accuracy.verdict == "pass"


def test_the_decoder_is_measured_at_the_length_that_its_encoder_always_gives(pair, tmp_path):
    pair.encoder.apply("fix-dims:sequence_length=300").save(
        pair.save(tmp_path / "out") / "encoder_model.onnx"
    )
    tuned = wb.load(tmp_path / "out").apply("static-cache:max_length=24")
    assert wb.open_dimensions(tuned)["encoder_sequence_length"] == 300


def test_optimums_layout_gives_the_same_tokens_and_can_be_turned_back(pair, expected, tmp_path):
    result = wb.optimize(
        pair.apply("flash-decoding", "compile"), tmp_path / "out", "cleanup", target="optimum", verify=False
    )
    merged = wb.load(result.saved)
    assert list(merged.graphs) == ["decoder_model_merged.onnx", "encoder_model.onnx"]
    assert [value.name for value in merged.encoder.ir.graph.outputs] == ["last_hidden_state"]
    tuned = merged.apply("llm-decode")
    assert tuned.interface.cache.static_length is None
    assert wb.generate(tuned, SOURCE, 10, provider="cpu").tokens.tolist() == [expected]

    static = wb.optimize(merged, tmp_path / "static", "llm-decode:max_length=24", verify=False)
    assert (list(static.graphs), static.model.interface.cache.static_length) == (
        ["model.onnx", "encoder_model.onnx"],
        24,
    )
    assert wb.generate(static.saved, SOURCE, 10, provider="cpu").tokens.tolist() == [expected]


def test_a_wrong_encoder_shows_in_compare_and_in_the_word_error_rate(pair, expected, tmp_path):
    encoder(scale=-1).save(pair.save(tmp_path / "out") / "encoder_model.onnx")
    accuracy = wb.compare(
        pair, tmp_path / "out", provider="cpu", dims={"past_sequence_length": 9}, seconds=0
    ).accuracy
    assert (accuracy.verdict, accuracy.reason[:22]) == ("fail", "In encoder_model.onnx:")
    reference = wb.generate(pair, words(SOURCE), provider="cpu").text
    result = wb.evaluate(
        pair, tmp_path / "out", [{"text": words(SOURCE), "label": reference}], provider="cpu"
    )
    assert (result.task, result.verdict, result.scores[0].before) == ("wer", "fail", 0)
    assert result.scores[0].after == pytest.approx(100 - result.score("word agreement").after)
    assert json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("got", "errors"), [("It's a CAT, sir.", 0), ("its a cat sir", 1), ("a cat sir too", 2), ("", 4)]
)
def test_word_errors(got, errors):
    assert transcribing.word_errors(transcribing.words(got), ["it's", "a", "cat", "sir"]) == errors
