"""The models: the transformers class of each, and where its published config differs from the default."""

from dataclasses import dataclass, field
from typing import Any

TOKENS, PAST, CAPACITY = 128, 960, 1024  # an encoder's text; a decoder's prompt, and its cache
SMALL_VOCABULARY = 1000


@dataclass(frozen=True)
class Architecture:
    model_class: str
    layers: str  # the config's key for the number of layers
    config: dict[str, Any] = field(default_factory=dict)


def _decoder(model_class: str, sizes: tuple[int, ...], **config: Any) -> Architecture:
    keys = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
    named = dict(zip(f"{keys} num_key_value_heads head_dim".split(), sizes, strict=True))
    return Architecture(model_class, "num_hidden_layers", {"tie_word_embeddings": True, **named, **config})


ENCODERS = {
    "bert": Architecture("BertModel", "num_hidden_layers"),
    "vit": Architecture("ViTForImageClassification", "num_hidden_layers", {"num_labels": 1000}),
    "swin": Architecture("SwinForImageClassification", "depths", {"num_labels": 1000}),
    "convnext": Architecture("ConvNextForImageClassification", "depths", {"num_labels": 1000}),
    "resnet": Architecture("ResNetForImageClassification", "depths", {"num_labels": 1000}),
    "whisper": Architecture(  # whisper-base, of which only the encoder is taken
        "WhisperModel",
        "encoder_layers",
        {
            "d_model": 512,
            "encoder_layers": 6,
            "encoder_attention_heads": 8,
            "encoder_ffn_dim": 2048,
            "decoder_layers": 0,
        },
    ),
}
DECODERS = {
    "llama": _decoder(
        "LlamaForCausalLM",
        (128256, 2048, 8192, 16, 32, 8, 64),
        rms_norm_eps=1e-5,
        max_position_embeddings=131072,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    ),
    "qwen3": _decoder(
        "Qwen3ForCausalLM",
        (151936, 1024, 3072, 28, 16, 8, 128),
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    ),
    "smollm2": _decoder(
        "LlamaForCausalLM",
        (49152, 576, 1536, 30, 9, 3, 64),
        rms_norm_eps=1e-5,
        max_position_embeddings=8192,
        rope_parameters={"rope_type": "default", "rope_theta": 1e5},
    ),
    "gpt2": Architecture("GPT2LMHeadModel", "n_layer"),
}
FURTHER_DECODERS = {  # run only by name
    "gemma3": _decoder("Gemma3ForCausalLM", (262144, 640, 2048, 18, 4, 1, 256), sliding_window=512),
}
ARCHITECTURES = ENCODERS | DECODERS | FURTHER_DECODERS
