"""What ONNX Runtime GenAI and Optimum need of a folder."""

import json
import re
from pathlib import Path
from typing import Any, ClassVar

from workbench.interface import LENGTH_AXIS, Kind, Role
from workbench.jobs.parts import merging
from workbench.jobs.real_input.configs import Configs
from workbench.jobs.real_input.text import Text
from workbench.measure.decoding import is_appended_in_place
from workbench.passes import AddMask, FixDims, StaticCache
from workbench.passes.base import Pass
from workbench.pipeline import Pipeline

GENAI_CONFIG = "genai_config.json"
_USUAL_CONTEXT = 4096  # where neither the graph nor the config gives a limit
_GENAI_INPUTS = {Role.TOKENS: "input_ids", Role.MASK: "attention_mask", Role.POSITIONS: "position_ids"}


class Runtime:
    name: ClassVar[str]
    title: ClassVar[str]
    package: ClassVar[str]  # on PyPI

    def arranged(self, model: Pipeline) -> Pipeline:
        """The model with its graphs divided as the runtime expects."""
        return model

    def obstacle(self, model: Pipeline) -> str | None:
        """Why the runtime cannot drive these graphs."""
        if model.interface.cache.static_length:
            return "Its cache has a fixed length, and the runtime feeds one that grows."
        return None

    def configure(self, model: Pipeline, wanted: bool, fits: bool) -> None:
        """Bring the runtime's own files in the model's folder up to date."""

    def missing(self, folder: Path) -> str | None:
        """Which of its own files the runtime would not find."""
        return None


class GenAI(Runtime):
    name, title, package = "genai", "ONNX Runtime GenAI", "onnxruntime-genai"

    def obstacle(self, model: Pipeline) -> str | None:
        interface = model.interface
        if not interface.is_decoder or interface.has_encoder:
            return "Its config is written only for a decoder with a KV cache and no encoder."
        for item in interface.inputs:
            if item.role not in (*_GENAI_INPUTS, Role.CACHE):
                return f"The runtime cannot fill the input {item.name!r}."
        if _cache_patterns(model) is None:
            return "The runtime needs a key and a value of one shape for each layer, numbered from 0."
        return super().obstacle(model)

    def configure(self, model: Pipeline, wanted: bool, fits: bool) -> None:
        path = model.folder.root / GENAI_CONFIG
        if fits and (wanted or path.exists()):
            path.write_text(json.dumps(_genai_config(model), indent=2) + "\n", encoding="utf-8")
            _name_the_tokenizers_class(model)
        else:
            path.unlink(missing_ok=True)  # it describes the original

    def missing(self, folder: Path) -> str | None:
        return None if (folder / GENAI_CONFIG).exists() else f"There is no {GENAI_CONFIG}. Add --for genai."


class Optimum(Runtime):
    name, title, package = "optimum", "Optimum", "optimum-onnx"

    def arranged(self, model: Pipeline) -> Pipeline:
        return merging.merged(model) if merging.can_merge(model) else model

    def obstacle(self, model: Pipeline) -> str | None:
        if not model.companion("config.json"):
            return "There is no config.json."
        names = [item.name for item in model.interface.inputs if item.is_encoder_side]
        if names and merging.HIDDEN not in names:
            return f"The runtime needs a decoder that reads {merging.HIDDEN}, as --for optimum writes it."
        if names and (sizes := _misjudged_head_size(model)):
            return (
                f"Its heads have the size {sizes[0]}. {self.package} 0.1 takes that to be the model's width "
                f"over the number of heads, which is {sizes[1]}."
            )
        return super().obstacle(model)


RUNTIMES = {runtime.name: runtime for runtime in (GenAI(), Optimum())}


def left_out(applied: Pass, runtime: Runtime) -> str | None:
    """Why the runtime cannot take the result of this pass."""
    if isinstance(applied, StaticCache):
        return f"{runtime.title} feeds a cache and a mask that grow, and cannot feed ones of a fixed length."
    if isinstance(applied, AddMask):
        return "It serves only the static cache."
    if isinstance(applied, FixDims):
        return f"{runtime.title} chooses the sizes of the inputs itself."
    return None


def _misjudged_head_size(model: Pipeline) -> tuple[int, int] | None:
    """The real size, and the one with which Optimum makes the empty cache of a pair, if they differ."""
    configs = Configs(model)
    width = configs.integers("d_model") or configs.integers("hidden_size")
    match width, [item.axes for item in model.interface.inputs if item.role is Role.CACHE]:
        case [hidden], [(_, int(heads), _, int(size)), *_] if heads and hidden // heads != size:
            return size, hidden // heads
    return None


def _cache_patterns(model: Pipeline) -> list[tuple[str, str]] | None:
    """The names of past and present, with %d for the layer: for the keys, and then for the values."""
    names = model.interface.cache.names
    patterns = {
        (re.sub(r"\d+", "%d", past, count=1), re.sub(r"\d+", "%d", now, count=1))
        for past, now in names.items()
    }
    layers = [str(layer) for layer in range(len(names) // 2)]
    expected = {past.replace("%d", n): now.replace("%d", n) for past, now in patterns for n in layers}
    shapes = {item.axes for item in model.interface.inputs if item.name in names}
    is_regular = len(patterns) == 2 and expected == names and [len(shape or ()) for shape in shapes] == [4]
    return sorted(patterns) if is_regular else None  # "key" sorts before "value"


def _genai_config(model: Pipeline) -> dict[str, Any]:
    """Of an earlier config, only plain settings are kept: it can also name libraries to load."""
    interface, configs = model.interface, Configs(model)
    (past_key, present_key), (past_value, present_value) = _cache_patterns(model) or []
    settings, earlier = configs.settings, configs.read(GENAI_CONFIG)
    shape = interface.dimensions.solve({}, {Kind.PAST: 1}).shapes[next(iter(interface.cache.names))]
    kv_heads, head_size = shape[LENGTH_AXIS - 1], shape[-1]
    heads = (configs.integers("num_attention_heads") or configs.integers("n_head") or [kv_heads])[0]
    limits = [
        n
        for key in ("max_position_embeddings", "n_positions", "context_length")
        for n in configs.integers(key)
    ]
    context = min(filter(None, [*limits, interface.dimensions.position_table.rows]), default=_USUAL_CONTEXT)
    ends = sorted(Text(model).end_tokens())
    logits = next(value for value in model.ir.graph.outputs if value.name == interface.logits)
    width = [None, *(logits.shape or ())][-1]
    search = _section(earlier, "search") or {"do_sample": False, "num_beams": 1, "max_length": context}
    providers = _section(earlier, "model", "decoder", "session_options").get("provider_options", [])
    return {
        "model": {
            "type": _section(earlier, "model").get("type", "decoder"),
            "context_length": context,
            "vocab_size": width if isinstance(width, int) else settings.get("vocab_size"),
            **{
                key: ids[0]
                for key in ("bos_token_id", "pad_token_id")
                if (ids := configs.integers(key) or ends)
            },
            **({"eos_token_id": ends} if ends else {}),
            "decoder": {
                "filename": model.folder.graphs[0],
                "session_options": {"provider_options": providers},
                "num_hidden_layers": len(interface.cache.names) // 2,
                "num_attention_heads": heads,
                "num_key_value_heads": kv_heads,
                "head_size": head_size,
                "hidden_size": (configs.integers("hidden_size") or [heads * head_size])[0],
                "inputs": {
                    **{_GENAI_INPUTS[i.role]: i.name for i in interface.inputs if i.role in _GENAI_INPUTS},
                    "past_key_names": past_key,
                    "past_value_names": past_value,
                },
                "outputs": {
                    "logits": interface.logits,
                    "present_key_names": present_key,
                    "present_value_names": present_value,
                },
            },
        },
        "search": {**search, "past_present_share_buffer": is_appended_in_place(interface.cache)},
    }


def _name_the_tokenizers_class(model: Pipeline) -> None:
    """GenAI loads no tokenizer without one. Older models leave it out, as transformers can infer it."""
    name = "tokenizer_config.json"
    settings = Configs(model).read(name)
    if model.companion("tokenizer.json") and not settings.get("tokenizer_class"):
        content = json.dumps(settings | {"tokenizer_class": "PreTrainedTokenizerFast"}, indent=2)
        (model.folder.root / name).write_text(content + "\n", encoding="utf-8")


def _section(config: dict[str, Any], *path: str) -> dict[str, Any]:
    for key in path:
        config = found if isinstance(found := config.get(key), dict) else {}
    return config
