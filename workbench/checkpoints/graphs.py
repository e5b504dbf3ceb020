"""The graphs that each kind of model is exported as: their inputs, their outputs and what they compute."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache

from workbench.checkpoints import sentences
from workbench.errors import WorkbenchError

BATCH, NEW, PAST = "batch_size", "sequence_length", "past_sequence_length"
TOTAL, ENCODED = "total_sequence_length", "encoder_sequence_length"

# No two traced sizes are equal, and none is 0 or 1: the tracer would take that for a rule.
TRACED = {BATCH: 2, NEW: 3, PAST: 5, ENCODED: 7, "height": 128, "width": 160, "num_samples": 8000}

Sizes = Mapping[str, int]
Tensors = dict[str, Any]
Dims = tuple[int | str, ...]


@dataclass(frozen=True)
class TorchGraph:
    file: str
    model: Any
    inputs: dict[str, Dims]
    compute: Callable[[Tensors], Tensors]

    def feed(self, sizes: Sizes) -> Tensors:
        """Seeded inputs that are valid for the model. The last row of a batch is padded."""
        sizes = {**sizes, TOTAL: sizes[PAST] + sizes[NEW]}
        random = torch.Generator().manual_seed(0)
        feed = {}
        for name, dims in self.inputs.items():
            shape = [sizes[dim] if isinstance(dim, str) else dim for dim in dims]
            if name == "input_ids":
                vocabulary = self.model.config.get_text_config(decoder=True).vocab_size
                feed[name] = torch.randint(vocabulary, shape, generator=random)
            elif name == "token_type_ids":
                feed[name] = torch.randint(self.model.config.type_vocab_size, shape, generator=random)
            elif name == "position_ids":
                feed[name] = torch.arange(sizes[PAST], sizes[TOTAL]).repeat(sizes[BATCH], 1)
            elif name.endswith("attention_mask"):
                feed[name] = torch.ones(shape, dtype=torch.int64)
                feed[name][1:, 1:2] = 0
            else:
                feed[name] = torch.randn(shape, generator=random)
        return feed


def graphs_of(model: Any) -> list[TorchGraph]:
    if hasattr(model, "sentence_head"):
        return [_sentence_encoder(model)]
    if model.config.is_encoder_decoder and model.can_generate():
        return _encoder_and_decoder(model)
    if model.can_generate() and model.main_input_name == "input_ids":
        return [_decoder(model)]
    return [TorchGraph("model.onnx", model, _plain_inputs(model), lambda feed: _tensors(model(**feed)))]


def _plain_inputs(model: Any) -> dict[str, Dims]:
    config, main = getattr(model.config, "encoder", model.config), model.main_input_name
    if main == "input_ids":
        typed = _takes(model, "token_type_ids") and getattr(config, "type_vocab_size", 0) > 1
        return dict.fromkeys(["input_ids", "attention_mask", *["token_type_ids"] * typed], (BATCH, NEW))
    if main == "pixel_values":
        size = getattr(config, "image_size", None) or ("height", "width")
        height, width = (size, size) if isinstance(size, int) else size
        return {main: (BATCH, getattr(config, "num_channels", 3), height, width)}
    if main == "input_features" and hasattr(config, "max_source_positions"):
        return {main: (BATCH, config.num_mel_bins, 2 * config.max_source_positions)}
    if main == "input_values":
        return {main: (BATCH, "num_samples")}
    raise WorkbenchError(f"Cannot export {type(model).__name__}: the shape of its input {main} is not known.")


def _sentence_encoder(model: Any) -> TorchGraph:
    def compute(feed: Tensors) -> Tensors:
        results = _tensors(model(**feed))
        embedding = model.sentence_head(results["last_hidden_state"], feed["attention_mask"])
        return {**results, sentences.OUTPUT: embedding}

    return TorchGraph("model.onnx", model, _plain_inputs(model), compute)


def _decoder(model: Any) -> TorchGraph:
    inputs: dict[str, Dims] = {"input_ids": (BATCH, NEW), "attention_mask": (BATCH, TOTAL)}
    if _takes(model, "position_ids"):
        inputs["position_ids"] = (BATCH, NEW)
    plain = list(inputs)
    try:
        sample = DynamicCache()
        _step(model, sample, input_ids=torch.zeros(1, 2, dtype=torch.int64))
        inputs |= _cache_inputs(sample, "", PAST)
    except Exception as error:
        raise WorkbenchError(
            f"Cannot export {type(model).__name__}: its state is not one key and one value for each layer."
        ) from error

    def compute(feed: Tensors) -> Tensors:
        past = _cache(feed, "")
        result = _step(model, past, **{name: feed[name] for name in plain})
        return {"logits": result.logits, **_entries(past, "present", "")}

    return TorchGraph("model.onnx", model, inputs, compute)


def _encoder_and_decoder(model: Any) -> list[TorchGraph]:
    """The encoder also projects the cross-attention's keys and values, so one decoder serves every step."""
    encoder_inputs = _plain_inputs(model)
    masked = "attention_mask" in encoder_inputs

    def start(feed: Tensors) -> tuple[Any, Any]:
        first = torch.zeros(feed[model.main_input_name].shape[0], 1, dtype=torch.int64)
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        return _step(model, cache, **feed, decoder_input_ids=first).encoder_last_hidden_state, cache

    def encode(feed: Tensors) -> Tensors:
        hidden, cache = start(feed)
        return {"last_hidden_state": hidden, **_entries(cache.cross_attention_cache, "present", ".encoder")}

    encoder = TorchGraph("encoder_model.onnx", model, encoder_inputs, encode)
    hidden, sample = start(encoder.feed(TRACED))
    width = hidden.shape[-1]
    inputs: dict[str, Dims] = {"input_ids": (BATCH, NEW)}
    if masked:
        inputs["encoder_attention_mask"] = (BATCH, ENCODED)
    inputs |= _cache_inputs(sample.self_attention_cache, ".decoder", PAST)
    inputs |= _cache_inputs(sample.cross_attention_cache, ".encoder", ENCODED)

    def decode(feed: Tensors) -> Tensors:
        past = EncoderDecoderCache(_cache(feed, ".decoder"), _cache(feed, ".encoder"))
        batch, _, length, _ = feed["past_key_values.0.encoder.key"].shape
        result = _step(
            model,
            past,
            decoder_input_ids=feed["input_ids"],
            encoder_outputs=(torch.zeros(batch, length, width),),  # only its shape is read
            attention_mask=feed.get("encoder_attention_mask"),
        )
        return {"logits": result.logits, **_entries(past.self_attention_cache, "present", ".decoder")}

    return [encoder, TorchGraph("model.onnx", model, inputs, decode)]


def _step(model: Any, cache: Any, **inputs: Any) -> Any:
    """Run the model, which adds to `cache`. The argument's name depends on the version of transformers."""
    (argument, *_) = (name for name in ("cache", "past_key_values") if _takes(model, name))
    return model(**inputs, **{argument: cache}, use_cache=True)


def _entries(cache: Any, prefix: str, kind: str) -> Tensors:
    return {
        f"{prefix}.{index}{kind}.{part}": tensor
        for index, layer in enumerate(cache.layers)
        for part, tensor in (("key", layer.keys), ("value", layer.values))
    }


def _cache_inputs(cache: Any, kind: str, length: str) -> dict[str, Dims]:
    entries = _entries(cache, "past_key_values", kind)
    return {name: (BATCH, tensor.shape[1], length, tensor.shape[3]) for name, tensor in entries.items()}


def _cache(feed: Tensors, kind: str) -> Any:
    """A cache that keeps every position: a sliding window is left to the mask."""
    cache, index = DynamicCache(), 0
    while (stem := f"past_key_values.{index}{kind}") + ".key" in feed:
        keys, values = feed[f"{stem}.key"], feed[f"{stem}.value"]
        cache.update(keys, values, index)
        cache.layers[index].keys, cache.layers[index].values = keys, values  # and not update's copy of them
        index += 1
    return cache


def _tensors(result: Any) -> Tensors:
    return {name: value for name, value in result.items() if isinstance(value, torch.Tensor)}


def _takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters
