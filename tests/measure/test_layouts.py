"""Generated inputs for the layouts and labels that exporters really write."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse, run


def signature(inputs):
    return parse(f"g ({inputs}) => (float y) {{ y = Constant<value = float {{1}}>() }}")


def shapes(model, dims=None):
    return [list(array.shape) for array in wb.make_inputs(model, dims).values()]


@pytest.mark.parametrize(
    ("past", "expected"),
    [
        ("[2, batch_size, 12, past_len, 64]", [2, 3, 12, 9, 64]),
        ("[batch_size, 16, 64, past_len]", [3, 16, 64, 9]),
        ("[past_len, batch_size, 2, 128]", [9, 3, 2, 128]),
        ("[batch_size, past_len, 8, 64]", [3, 9, 8, 64]),
        ("[batch_size, past_len, 256]", [3, 9, 256]),
    ],
    ids=["GPT-2", "Bloom", "ChatGLM", "length before heads", "StarCoder"],
)
def test_the_length_of_a_cache_wherever_it_stands(past, expected):
    model = signature(
        f"int64[batch_size, n] input_ids, int64[batch_size, m] attention_mask, float{past} past_0"
    )
    assert shapes(model, {"batch_size": 3, "past_len": 9}) == [[3, 1], [3, 10], expected]


def test_a_merged_whisper_decoder():
    model = signature("""
        int64[batch_size, decoder_sequence_length] input_ids,
        float[batch_size, "encoder_sequence_length / 2", 8] encoder_hidden_states,
        float[batch_size, 2, past_decoder_sequence_length, 4] "past_key_values.0.decoder.key",
        float[batch_size, 2, encoder_sequence_length_out, 4] "past_key_values.0.encoder.key",
        bool[1] use_cache_branch""")
    for past in (0, 5):
        dims = {"past_decoder_sequence_length": past, "encoder_sequence_length": 3000}
        assert shapes(model, dims) == [[1, 1], [1, 1500, 8], [1, 2, past, 4], [1, 2, 1500, 4], [1]]
        assert wb.make_inputs(model, dims)["use_cache_branch"].tolist() == [past > 0]


def test_a_mask_that_only_its_label_gives_to_the_encoder():
    model = signature("""int64[b, encoder_sequence_length] attention_mask, int64[b, 1] decoder_input_ids,
                         float[b, 2, past, 4] past_0""")
    assert shapes(model, {"past": 3})[0] == [1, 128]


def test_sound_is_long_enough_whatever_its_length_is_called():
    model = signature("""float[batch_size, sequence_length] input_values,
                         int64[batch_size, sequence_length] attention_mask, int64 sr""")
    assert shapes(model) == [[1, 16000], [1, 16000], []]
    assert wb.make_inputs(model)["sr"] == 16000


def test_open_sizes_that_the_weights_decide():
    whisper = parse(
        "g (float[batch_size, feature_size, encoder_sequence_length] input_features) => (float[] y)"
        "{ y = Conv(input_features, w) }",
        w=np.ones((2, 80, 3), np.float32),
    )
    assert shapes(whisper) == [[1, 80, 3000]]
    linear = parse("g (float[?, ?] x) => (float[] y) { y = MatMul(x, w) }", w=np.ones((5, 2), np.float32))
    assert shapes(linear) == [[1, 5]]


@pytest.mark.parametrize(
    ("operands", "width"), [("x, kv, kv", 64), ('x, "", ""', 96)], ids=["apart", "packed"]
)
def test_the_head_size_that_genai_leaves_open(operands, width):
    model = parse(
        f"""g (float[1, 1, {width}] x, float[1, 1, 16] kv, float[1, 1, past, kv_cache_dim] past_key,
               float[1, 1, past, kv_cache_dim] past_value, int32[1] seqlens_k, int32 total_length)
            => (float[] y, float[] k, float[] v) {{
            y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 1>(
                {operands}, past_key, past_value, seqlens_k, total_length) }}"""
    )
    assert run(model, **wb.make_inputs(model, {"past": 3}))[1].shape == (1, 1, 4, 16)


def test_ids_with_three_open_axes_stay_small():
    assert shapes(signature("int64[a, b, c] input1")) == [[1, 2, 128]]


@pytest.mark.parametrize(
    ("body", "keeps"),
    [
        ("y = Add(x, attention_mask)", 0),
        ("less = Add(attention_mask, minus_one)  y = Mul(x, less)", 1),
        ("m = Cast<to = 6>(attention_mask)  y = com.microsoft.Attention<num_heads = 1>(x, x, x, m)", 1),
    ],
)
def test_what_keeps_a_token_in_a_float_mask(body, keeps):
    text = f"g (float[1, 4] x, float[1, 4] attention_mask) => (float[] y) {{ {body} }}"
    assert wb.make_inputs(parse(text, minus_one=np.float32(-1)))["attention_mask"].tolist() == [[keeps] * 4]


def test_other_outputs_with_a_layers_number_are_no_cache():
    model = parse("""g (float[1, 1, past, 4] past_0) => (float[] present_0, float[] hidden_states_0) {
        present_0 = Relu(past_0)  hidden_states_0 = Neg(past_0) }""")
    assert model.interface.cache.names == {"past_0": "present_0"}
