import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import parse, run
from tests.tasks.models import WORDS, bigram, save_tokenizer
from workbench.jobs.tasks.language import windows

IDS = np.random.default_rng(0).integers(1024, size=30)
TABLE = np.random.default_rng(1).normal(size=(len(WORDS), len(WORDS)))


def losses(logits, targets):
    logits = np.asarray(logits, np.float64)
    return np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(targets)), targets]


def test_each_token_is_scored_once():
    for length, window in np.ndindex(20, 9):
        for stride in range(1, window + 1):
            spans = list(windows(length, window, stride))
            assert [at for _, end, n in spans for at in range(end - n, end)] == list(range(1, length))
            assert all(0 < n < end - start <= window + 1 for start, end, n in spans)


@pytest.fixture(scope="module")
def decoder():
    return wb.load("sample:decoder")


@pytest.fixture(scope="module")
def expected(decoder):
    """A run for each token, on what a window of 12 that moves by 5 lets it see."""
    found = []
    for at in range(1, len(IDS)):
        start = max(0, -((12 - at) // 5) * 5)
        feed = wb.make_inputs(decoder, {"past_sequence_length": 0, "sequence_length": at - start})
        if at == 1:
            session = wb.session(decoder, "cpu")
        logits = session.run(["logits"], feed | {"input_ids": IDS[None, start:at]})[0][0, -1:]
        found += [*losses(logits, [IDS[at]])]
    return np.exp(np.mean(found))


def last_token_only(model):
    proto = model.to_proto()
    next(node for node in proto.graph.node if node.output[0] == "logits").output[0] = "all"
    proto.graph.node.append(onnx.helper.make_node("Gather", ["all", "final"], ["logits"], axis=1))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), "final"))
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
    return wb.load(proto)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda model: model.apply("static-cache:max_length=12"),
        lambda model: model.apply("fix-dims:sequence_length=1,batch_size=2"),
        last_token_only,
    ],
    ids=["static cache", "a token a run", "last logits"],
)
def test_every_kind_of_cache_gives_the_same(decoder, expected, rewrite):
    result = wb.evaluate(decoder, rewrite(decoder), {"input_ids": IDS}, window=12, stride=5, provider="cpu")
    perplexity, *agreements = result.scores
    assert (result.task, result.examples, result.verdict) == ("perplexity", 29, "pass")
    assert (perplexity.before, perplexity.after) == pytest.approx((expected, expected), rel=1e-4)
    assert [score.after for score in agreements] == [100, 100]


@pytest.mark.gpu
def test_on_the_gpu_with_the_kernel(decoder, expected):
    tuned = decoder.apply("llm-decode:max_length=64")
    result = wb.evaluate(decoder, tuned, {"input_ids": IDS}, window=12, stride=5, provider="cuda")
    assert (result.provider, result.score("greedy agreement").after) == ("cuda", 100)
    assert (result.scores[0].before, result.scores[0].after) == pytest.approx((expected,) * 2, rel=1e-3)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("sizes", ["b,n", "2,4"])
def test_text_on_a_decoder_with_no_cache(sizes):
    texts, tokenizer = ["who wrote it Ada Lovelace wrote it", "good"], save_tokenizer()
    result = wb.evaluate(bigram(TABLE), bigram(2 * TABLE, sizes), texts, tokenizer=tokenizer)
    rows = [[1, *map(WORDS.index, text.split()), 2] for text in texts]
    seen, targets = (np.concatenate([row[part] for row in rows]) for part in (slice(-1), slice(1, None)))
    want = [np.exp(losses(table[seen], targets).mean()) for table in (TABLE, 2 * TABLE)]
    assert [result.scores[0].before, result.scores[0].after] == pytest.approx(want, rel=1e-5)
    assert (result.verdict, result.score("next-token agreement").after) == ("fail", 100)


@pytest.mark.usefixtures("in_process")
def test_greedy_agreement_ends_at_the_first_other_token():
    counting = 9 * np.roll(np.eye(16), 1, axis=1)
    skipping = counting.copy()
    skipping[5] = counting[6]
    data = {"input_ids": np.array([[9, 0, 1]]), "attention_mask": np.array([[0, 1, 1]])}
    result = wb.evaluate(bigram(counting), bigram(skipping), data, window=16)
    assert (result.examples, result.score("greedy agreement").after) == (1, 50)
    assert result.changes[0].after == "2 3 4 5 7 8 9 10"


@pytest.mark.usefixtures("in_process")
def test_what_has_no_perplexity():
    data = {"input_ids": np.arange(8)}
    text = """m (int64[b,n] input_ids) => (float[b,n,11] logits) {
        own = Gather(table, input_ids)  all = ReduceMean(own, axis)  logits = Add(own, all) }"""
    masked = parse(text, table=np.float32(TABLE), axis=[1])
    assert run(masked, input_ids=data["input_ids"][None])[0].shape == (1, 8, 11)
    with pytest.raises(wb.WorkbenchError, match="sees later tokens"):
        wb.evaluate(masked, masked, data)
    with pytest.raises(wb.RunError, match=r"second model has no score.*NaN"):
        wb.evaluate(bigram(TABLE), bigram(TABLE * np.nan), data)
    with pytest.raises(wb.WorkbenchError, match="the token 11, but the model knows only 11"):
        wb.evaluate(bigram(TABLE), bigram(TABLE), {"input_ids": np.arange(12)})
    headless = parse(
        "m (int64[b,n] input_ids) => (float[b,n,4] hidden) { hidden = Gather(table, input_ids) }",
        table=np.float32(TABLE[:, :4]),
    )
    with pytest.raises(wb.WorkbenchError, match="'hidden' holds 4 for a token"):
        wb.evaluate(headless, headless, {"input_ids": np.arange(4)}, "perplexity")
    with pytest.raises(wb.WorkbenchError, match="would skip tokens"):
        wb.evaluate(bigram(TABLE), bigram(TABLE), data, window=4, stride=5)
    with pytest.raises(wb.WorkbenchError, match="Text needs a tokenizer"):
        wb.evaluate(bigram(TABLE), bigram(TABLE), ["who"])
