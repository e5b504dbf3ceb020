"""A script that loads a folder in GenAI or Optimum, and generates greedily on the CPU.

It may run in another Python environment, so it imports nothing of this package.
"""

import contextlib
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def in_genai(folder: str, ids: list[int], prompt: str, count: int) -> dict[str, Any]:
    genai = importlib.import_module("onnxruntime_genai")
    config = genai.Config(folder)
    config.clear_providers()
    model, prompt_ids = genai.Model(config), None
    with contextlib.suppress(RuntimeError):
        prompt_ids = genai.Tokenizer(model).encode(prompt).tolist()
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(
        max_length=len(ids) + count, min_length=0, do_sample=False, num_beams=1, repetition_penalty=1.0
    )
    generator = genai.Generator(model, parameters)
    generator.append_tokens(ids)
    while not generator.is_done():
        generator.generate_next_token()
    return {"prompt_ids": prompt_ids, "tokens": generator.get_sequence(0).tolist()[len(ids) :]}


def in_optimum(
    folder: str,
    ids: list[int],
    prompt: str,
    count: int,
    start: Sequence[int] = (),
    languages: Sequence[int] = (),
    sound: Any = None,
) -> dict[str, Any]:
    """`start` is what the decoder of a pair reads first. It may choose another of the `languages`."""
    optimum, torch, transformers = map(
        importlib.import_module, ("optimum.onnxruntime", "torch", "transformers")
    )
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if count and sound is None:
        task = "Seq2SeqLM" if start else "CausalLM"
    elif config.is_encoder_decoder:
        task = "SpeechSeq2Seq" if hasattr(config, "num_mel_bins") else "Vision2Seq"
    else:
        task = (config.architectures or [""])[0].rpartition("For")[2]
    loader = getattr(optimum, f"ORTModelFor{task}", optimum.ORTModelForFeatureExtraction)
    model, prompt_ids = loader.from_pretrained(folder, config=config, trust_remote_code=False), None
    if not count:
        return {}
    with contextlib.suppress(Exception):  # each kind of tokenizer raises its own
        prompt_ids = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False).encode(
            prompt
        )
    greedy = transformers.GenerationConfig(pad_token_id=0, decoder_start_token_id=start[0] if start else None)
    model.generation_config, batch = greedy, torch.tensor([ids] if sound is None else sound)
    masked = {"attention_mask": torch.ones_like(batch)} if sound is None else {}

    def continued(first: Sequence[int], most: int) -> Any:
        begun = {"decoder_input_ids": torch.tensor([first])} if first else {}
        # Not Whisper's own `generate`, which chooses and suppresses tokens by rules of its own.
        tokens = transformers.GenerationMixin.generate(model, batch, max_new_tokens=most, **masked, **begun)
        return tokens[0, len(first or ids) :].tolist()

    if languages and (heard := continued(start[:1], 1)[0]) in languages:
        start = [start[0], heard, *start[2:]]
    return {"prompt_ids": prompt_ids, "tokens": continued(start, count)}


def main(runtime: str, request: str, reply: str) -> None:
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}
    run, modules = {
        "genai": (in_genai, ["onnxruntime_genai"]),
        "optimum": (in_optimum, ["optimum", "optimum.onnxruntime"]),
    }[runtime]
    try:
        asked = json.loads(Path(request).read_text(encoding="utf-8"))
        result = run(**asked) if all(map(importlib.util.find_spec, modules)) else {"absent": True}
    except Exception as error:
        result = {"error": " ".join(str(error).split())[:400] or type(error).__name__}
    Path(reply).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
