"""A small encoder and its decoder."""

import numpy as np

from tests.folders.folders import write_json, write_tokenizer
from tests.helpers import parse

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
    distance = Sub(column, keys)  back = Abs(distance)  near = Min(back, far)  bias = Gather(biases, near)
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


def pair_folder(folder):
    encoder().save(folder / "encoder_model.onnx")
    stored = weights(table=(WORDS, 8), positions=(24, 8), wk=(8, 8), wv=(8, 8), head=(8, WORDS), biases=16)
    numbers = {"zero": np.int64(0), "step": np.int64(1), "far": np.int64(15), "lowest": np.float32(-1e30)}
    parse(DECODER, one=np.array([1]), **stored, **numbers).save(folder / "model.onnx")
    write_tokenizer(folder, WORDS)
    write_json(folder / "config.json", decoder_start_token_id=3, max_target_positions=24)
    return folder
