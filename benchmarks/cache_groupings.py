"""What each way to round a KV cache to 8 bits costs a real decoder. Needs the extra `export`.

python -m benchmarks.cache_groupings HuggingFaceTB/SmolLM2-135M-Instruct text.txt --tokens 1024
"""

import argparse
import functools
from pathlib import Path

import torch
import transformers


def rounded(x, groups=1, symmetric=False, axis=-1):
    """`x` on 256 levels, with one scale for each of `groups` parts of an axis."""
    parts = x.transpose(axis, -1).unflatten(-1, (groups, -1))
    low, high = parts.amin(-1, keepdim=True).clamp(max=0), parts.amax(-1, keepdim=True).clamp(min=0)
    scale = (torch.maximum(-low, high) / 127 if symmetric else (high - low) / 255).clamp(min=1e-12)
    return ((parts / scale).round() * scale).flatten(-2).transpose(axis, -1)


class RoundingCache(transformers.DynamicCache):
    def __init__(self, of_keys, of_values):
        super().__init__()
        self.of_keys, self.of_values = of_keys, of_values

    def update(self, keys, values, *others, **named):
        return super().update(self.of_keys(keys), self.of_values(values), *others, **named)


def groupings(tokens):
    by = functools.partial(functools.partial, rounded)
    return {
        "a head, no zero point": (by(symmetric=True), by(symmetric=True)),
        "a head": (by(), by()),
        "half a head": (by(groups=2), by(groups=2)),
        "keys by channel over 32 tokens": (by(groups=tokens // 32, axis=-2), by()),
    }


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=1024, help="a multiple of 32")
    given = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    text = given.text.read_text(encoding="utf-8")[: 10 * given.tokens]
    ids = transformers.AutoTokenizer.from_pretrained(given.model)(text, return_tensors="pt").input_ids
    seen, following = ids[:, : given.tokens], ids[0, 1 : given.tokens + 1]

    def log_chances(cache):
        return model(seen, past_key_values=cache).logits[0].log_softmax(-1)

    exact = log_chances(None)
    before = torch.nn.functional.nll_loss(exact, following)
    print(f"perplexity {before.exp():.3f}")
    for name, roundings in groupings(given.tokens).items():
        found = log_chances(RoundingCache(*roundings))
        rise = (torch.nn.functional.nll_loss(found, following) - before).expm1()
        divergence = torch.nn.functional.kl_div(found, exact, reduction="batchmean", log_target=True)
        print(f"{name:32} perplexity {rise:+.2%}, divergence {divergence:.5f}", flush=True)


if __name__ == "__main__":
    main()
