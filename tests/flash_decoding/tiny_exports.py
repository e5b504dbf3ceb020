"""Random-weight exports of Hugging Face architectures, one layer each.

They are kept in the folder that WORKBENCH_TEST_EXPORTS names, if it is set, and are then built only once.
`python -m tests.flash_decoding.tiny_exports [--all] [ARCHITECTURE...]` fills it.
"""

import itertools
import os
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

VOCABULARY = 50
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "initializer_range": 0.3,  # sharp enough for a wrong scale or mask to show
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WIDE = {"intermediate_size": 32}
GROUPED = {**WIDE, "num_key_value_heads": 2}
TWO_STACKS = {"decoder_layers": 1, "decoder_attention_heads": 4, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
IMAGES = {**WIDE, "image_size": 16, "patch_size": 4}

# model type: (kind, attentions, configuration)
ARCHITECTURES = {
    "mistral": ("decoder", 1, {**GROUPED, "sliding_window": 4}),
    "qwen2": ("decoder", 1, GROUPED),
    "qwen3": ("decoder", 1, {**GROUPED, "head_dim": 16}),
    "gemma2": ("decoder", 1, {**GROUPED, "head_dim": 16, "attn_logit_softcapping": 2.0, "sliding_window": 4}),
    "phi": ("decoder", 1, WIDE),
    "phi3": ("decoder", 1, GROUPED),
    "gpt_neox": ("decoder", 1, WIDE),
    "gptj": ("decoder", 1, {"rotary_dim": 4}),
    "gpt_neo": (
        "decoder",
        1,
        {"attention_types": [[["local"], 1]], "window_size": 4, "max_position_embeddings": 64},
    ),
    "gpt_bigcode": ("decoder", 1, {"multi_query": True}),
    "gpt2": ("decoder", 1, {"reorder_and_upcast_attn": True}),
    "bloom": ("decoder", 1, {}),
    "falcon": ("decoder", 1, {"multi_query": True}),
    "opt": ("decoder", 1, {"ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3}),
    "mpt": ("decoder", 1, {"max_seq_len": 64}),
    "t5": ("two stacks", 3, {"d_kv": 16, "d_ff": 32, "num_decoder_layers": 1}),
    "bart": ("two stacks", 3, {**TWO_STACKS, "init_std": 0.3}),
    "distilbert": ("encoder", 1, {"hidden_dim": 32}),
    "roberta": ("encoder", 1, WIDE),
    "mpnet": ("encoder", 1, WIDE),
    "deberta-v2": (
        "encoder",
        1,
        {**WIDE, "relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
    ),
    "clip_text_model": ("encoder", 1, WIDE),
    "clip_vision_model": ("vision", 1, IMAGES),
    "vit": ("vision", 1, IMAGES),
}
EAGER_ONLY = {"gemma2", "gptj", "gpt_neo", "bloom", "mpt", "mpnet", "deberta-v2"}


class Export(NamedTuple):
    architecture: str
    attention: str  # "eager" or "sdpa"
    exporter: str  # "torchscript" or "dynamo"
    opset: int

    def __str__(self):
        return "-".join(map(str, self))

    @property
    def attentions(self):
        return ARCHITECTURES[self.architecture][1]

    def path(self, scratch):
        """The file, built now if need be."""
        path = Path(os.environ.get("WORKBENCH_TEST_EXPORTS", scratch)) / f"{self}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with warnings.catch_warnings(action="ignore"):
                _export(self, draft := path.with_suffix(".draft"))
            draft.rename(path)
        return path


EVERY_EXPORT = [
    Export(architecture, attention, exporter, opset)
    for architecture in ARCHITECTURES
    for attention, exporter, opset in (
        ("eager", "torchscript", 14),
        ("sdpa", "torchscript", 17),
        ("eager", "dynamo", 18),
        ("sdpa", "dynamo", 18),
        ("sdpa", "dynamo", 23),
    )
    if attention == "eager" or architecture not in EAGER_ONLY
    if (architecture, exporter) != ("mpt", "dynamo")  # torch.export fails on it
]
# The dynamo exporter takes seconds for each, so the tests take a sample of those.
_THROUGH_DYNAMO = """
    mistral-sdpa-dynamo-18 gemma2-eager-dynamo-18 qwen3-sdpa-dynamo-18 gptj-eager-dynamo-18
    bloom-eager-dynamo-18 falcon-sdpa-dynamo-18 gpt_neo-eager-dynamo-18 opt-sdpa-dynamo-23
    t5-eager-dynamo-18 distilbert-sdpa-dynamo-18 deberta-v2-eager-dynamo-18 vit-sdpa-dynamo-23
"""
EXPORTS = [e for e in EVERY_EXPORT if e.exporter == "torchscript" or str(e) in _THROUGH_DYNAMO.split()]


def feed(inputs, batch, new, past, seed=0):
    """Arrays for `inputs`, a mapping of names to declared shapes. The last row is padded on the left."""
    rng = np.random.default_rng(seed)
    past = past if "past_key" in inputs else 0
    mask = np.ones((batch, past + new), np.int64)
    mask[1:][-1:, : (past + new) // 2] = 0
    arrays = {
        "input_ids": rng.integers(3, VOCABULARY, (batch, new)),
        "attention_mask": mask,
        "decoder_input_ids": rng.integers(3, VOCABULARY, (batch, new + 2)),
        "pixel_values": rng.standard_normal((batch, 3, 16, 16), np.float32),
    }
    for name in {"past_key", "past_value"} & set(inputs):
        _, heads, _, size = inputs[name]
        arrays[name] = np.random.default_rng([seed, len(name)]).standard_normal(
            (batch, heads, past, size), np.float32
        )
    return {name: arrays[name] for name in inputs}


def _export(export, path):
    import torch
    import transformers

    kind, _, settings = ARCHITECTURES[export.architecture]
    config = transformers.AutoConfig.for_model(export.architecture, **{**COMMON, **settings})
    torch.manual_seed(0)
    classes = {
        "clip_text_model": transformers.CLIPTextModel,
        "clip_vision_model": transformers.CLIPVisionModel,
    }
    make = (
        classes[export.architecture]._from_config
        if export.architecture in classes
        else transformers.AutoModel.from_config
    )
    model = make(config, attn_implementation=export.attention).eval()

    shapes = {"input_ids": ("batch", "new"), "attention_mask": ("batch", "new")}
    if kind == "vision":
        shapes = {"pixel_values": ("batch", 3, 16, 16)}
    elif kind == "two stacks":
        shapes["decoder_input_ids"] = ("batch", "decoded")
    elif kind == "decoder":
        cache = model(
            torch.ones((1, 1), dtype=torch.long), past_key_values=transformers.DynamicCache(), use_cache=True
        )
        _, heads, _, size = cache.past_key_values.layers[0].keys.shape
        shapes["attention_mask"] = ("batch", "total")
        shapes["past_key"] = shapes["past_value"] = ("batch", heads, "past", size)

    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            given = dict(zip(shapes, tensors, strict=True))
            if kind != "decoder":
                return self.model(
                    **given, **({"use_cache": False} if kind == "two stacks" else {})
                ).last_hidden_state
            cache = transformers.DynamicCache()
            cache.update(given.pop("past_key"), given.pop("past_value"), 0)
            hidden = self.model(**given, past_key_values=cache, use_cache=True).last_hidden_state
            return hidden, cache.layers[0].keys, cache.layers[0].values

    axes = {name: {i: d for i, d in enumerate(shape) if isinstance(d, str)} for name, shape in shapes.items()}
    dynamo = export.exporter == "dynamo"
    with torch.no_grad():
        torch.onnx.export(
            Flat().eval(),
            tuple(map(torch.from_numpy, feed(shapes, batch=2, new=3, past=6).values())),
            path,
            input_names=list(shapes),
            output_names=["hidden", "present_key", "present_value"][: 3 if kind == "decoder" else 1],
            opset_version=export.opset,
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **({"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}),
        )


if __name__ == "__main__":
    chosen = [word for word in sys.argv[1:] if word != "--all"] or ARCHITECTURES
    for one, wanted in itertools.product(EVERY_EXPORT if "--all" in sys.argv else EXPORTS, chosen):
        if one.architecture == wanted:
            print(one.path(os.environ["WORKBENCH_TEST_EXPORTS"]))
