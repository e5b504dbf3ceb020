import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse, run

PROMPT = [5, 900, 17, 333]


@pytest.fixture(scope="module")
def decoder():
    return wb.load("sample:decoder")


@pytest.fixture(scope="module")
def without_cache(decoder):
    """Greedy decoding the slow way: the whole sequence again for every token."""
    ids = list(PROMPT)
    for _ in range(8):
        feed = wb.make_inputs(decoder, {"past_sequence_length": 0, "sequence_length": len(ids)})
        ids.append(int(run(decoder, **feed | {"input_ids": np.array([ids])})[0][0, -1].argmax()))
    return ids[len(PROMPT) :]


def test_the_cache_changes_no_token(decoder, without_cache):
    tuned = decoder.apply("flash-decoding:splits=3", "gather-rewrite", "zero-point")
    result = wb.generate(tuned, [PROMPT], max_new_tokens=8, provider="cpu")
    assert result.tokens.dtype == np.int64
    assert result.tokens.tolist() == [without_cache]


def test_padding_changes_no_token(decoder, without_cache):
    ids, mask = [[0, 0, *PROMPT], [1, 2, 3, 4, 5, 6]], [[0, 0, 1, 1, 1, 1], [1] * 6]
    assert (
        wb.generate(decoder, ids, 8, attention_mask=mask, provider="cpu").tokens[0].tolist() == without_cache
    )


def test_padding_needs_a_model_with_a_mask():
    model = parse(
        "g (int64[b, n] input_ids) => (float[b, n, 9] logits) { logits = Gather(table, input_ids) }",
        table=np.eye(9, dtype=np.float32),
    )
    with pytest.raises(wb.WorkbenchError, match="no mask that hides padding"):
        wb.generate(model, [[0, 1], [2, 3]], attention_mask=[[0, 1], [1, 1]], provider="cpu")


@pytest.mark.gpu
def test_the_gpu_gives_the_same_tokens(decoder, without_cache):
    tuned = decoder.apply(wb.Recipe.load("default"))
    result = wb.generate(tuned, PROMPT, 8, provider="cuda", provider_options={"use_tf32": False})
    assert (result.environment.provider, result.tokens.tolist()) == ("cuda", [without_cache])


def test_bad_requests(decoder):
    with pytest.raises(wb.WorkbenchError, match="cannot fill the input 'images'"):
        wb.generate("sample:detector", PROMPT)
    with pytest.raises(wb.WorkbenchError, match="must be integers"):
        wb.generate(decoder, [[0.5]])
    with pytest.raises(wb.WorkbenchError, match="padding on the left"):
        wb.generate(decoder, [[1, 2]], attention_mask=[[1, 0]])


def test_a_token_outside_the_vocabulary_is_named():
    with pytest.raises(wb.WorkbenchError, match="has the token ids 0 to 1023, and no token 5000"):
        wb.generate("sample:decoder", [1, 5000])


def test_prompts_of_different_lengths():
    with pytest.raises(wb.WorkbenchError, match="Pad them on the left"):
        wb.generate("sample:decoder", [[1], [1, 2]])
