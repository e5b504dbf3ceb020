"""Models so small that the right score can be worked out by hand."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.helpers import parse

WORDS = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "who", "Ada", "Lovelace", "wrote", "good", "bad", "it"]


def save_tokenizer(path="tokenizer.json"):
    """It pads and cuts as it is saved, as many on the hub do."""
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 1), ("[SEP]", 2)]
    )
    tokenizer.enable_padding(length=6)
    tokenizer.enable_truncation(6)
    Path(path).parent.mkdir(exist_ok=True)
    tokenizer.save(str(path))
    return path


def by_word(**values):
    """A table with a row for each word, zero unless given."""
    blank = np.zeros_like(next(iter(values.values())))
    return np.array([values.get(word.strip("[]"), blank) for word in WORDS], np.float32)


def answerer(last="Lovelace", length="n"):
    """It answers from Ada to `last`, and abstains where it sees neither."""
    ports = f"(int64[b,{length}] input_ids, int64[b,{length}] token_type_ids)"
    text = f"""qa {ports} => (float[b,{length}] start_logits, float[b,{length}] end_logits) {{
        start_logits = Gather(starts, input_ids)  end_logits = Gather(ends, input_ids) }}"""
    return parse(text, starts=by_word(Ada=5, CLS=1), ends=by_word(CLS=1, **{last: 5}))


def classifier(bad=(1.0, 0.0)):
    text = """c (int64[b,n] input_ids) => (float[b,2] logits) {
        votes = Gather(table, input_ids)  logits = ReduceSum<keepdims=0>(votes, axis) }"""
    return parse(text, table=by_word(good=(0.0, 1.5), bad=bad), axis=[1])


def embedder(length="n", **vectors):
    text = f"""e (int64[b,{length}] input_ids, int64[b,{length}] attention_mask)
        => (float[b,{length},2] last_hidden_state) {{ last_hidden_state = Gather(table, input_ids) }}"""
    return parse(text, table=by_word(**vectors))


def bigram(table, sizes="b,n"):
    """A decoder with no cache."""
    text = f"d (int64[{sizes}] input_ids) => (float[{sizes},{len(table)}] logits)"
    return parse(text + "{ logits = Gather(table, input_ids) }", table=np.float32(table))


def scaled(factors, batch="b"):
    text = f"s (float[{batch},3] x) => (float[{batch},3] logits) {{ logits = Mul(x, factors) }}"
    return parse(text, factors=np.float32(factors))
