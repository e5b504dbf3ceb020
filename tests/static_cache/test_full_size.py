"""Decoders of real sizes in float16 on the GPU, with one CUDA graph replayed as the cache grows."""

import numpy as np
import onnxruntime as ort
import pytest

import workbench as wb
from tests.helpers import op_types
from workbench.kernels.images import kernel_variants
from workbench.runtime.binding import Binding
from workbench.runtime.sessions import Target, kernel_library

pytestmark = [pytest.mark.gpu, pytest.mark.exports]

CONFIGS = {
    "distilgpt2": ("gpt2", {"n_layer": 6}),
    "smollm2-135m": (
        "llama",
        {
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": 30,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "vocab_size": 49152,
            "tie_word_embeddings": True,
        },
    ),
}
CAPACITY, STEPS = 160, 64


@pytest.fixture(scope="module", params=CONFIGS)
def exported(request, tmp_path_factory):
    import torch
    import transformers

    kind, sizes = CONFIGS[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes))
    model.save_pretrained(folder / "checkpoint")
    wb.export(folder / "checkpoint", folder)
    return wb.load(folder / "model.onnx")


def texts(seed, prompt_length):
    """Two rows of tokens, the first padded on the left."""
    ids = np.random.default_rng(seed).integers(1, 1000, (2, prompt_length + STEPS))
    mask = np.ones_like(ids)
    mask[0, : prompt_length // 2] = 0
    return {"input_ids": ids, "attention_mask": mask, "position_ids": np.maximum(mask.cumsum(1) - 1, 0)}


def cache_of(model, length):
    return {
        past.name: np.zeros((2, past.shape[1], length, past.shape[3]), past.dtype.numpy())
        for past in model.interface.cache.presents
    }


def in_one_run(model, provider, whole_texts):
    session = wb.session(model, provider)
    return [session.run(["logits"], text | cache_of(model, 0))[0][:, -STEPS:] for text in whole_texts]


def step_by_step(model, path, whole_texts):
    """Every text goes through the same buffers and, after its prompt, the same graph."""
    library = kernel_library(kernel_variants(model.ir), ())
    in_place = tuple(model.interface.cache.names.items())
    target = Target(model.save(path), "cuda", library=library, in_place=in_place)
    session = target.with_graph().open()
    steps = Binding(session, target, cache_of(model, CAPACITY))
    uncaptured = ort.RunOptions()
    uncaptured.add_run_config_entry("gpu_graph_id", "-1")

    def feed(text, start, end):
        mask = np.pad(text["attention_mask"][:, :end], [(0, 0), (0, CAPACITY - end)])
        return {name: array[:, start:end].copy() for name, array in text.items()} | {"attention_mask": mask}

    for name, array in feed(whole_texts[0], 0, 1).items():
        steps.set_input(name, array, resident=True)
    for text in whole_texts:
        prompt_length, logits = text["input_ids"].shape[1] - STEPS, []
        prompts = Binding(session, target, cache_of(model, CAPACITY) | feed(text, 0, prompt_length))
        prompts.run(uncaptured)
        for past, present in in_place:
            steps.overwrite(past, prompts.output(present))
        for position in range(prompt_length, prompt_length + STEPS):
            for name, array in feed(text, position, position + 1).items():
                steps.overwrite(name, array)
            steps.run()
            logits.append(steps.output("logits").copy())
        yield np.concatenate(logits, axis=1)


def worst_step(results, wanted):
    got, want = (np.stack(list(logits)).astype(np.float64) for logits in (results, wanted))
    return (np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)).max()


# By default the CPU would round the activations of the reference to 8 bits.
@pytest.mark.parametrize("weights", [(), ("quantize:bits=4,accuracy_level=0",)], ids=["16 bits", "4 bits"])
def test_the_logits_stay_within_rounding(exported, weights, tmp_path):
    original = exported.apply(*weights)
    half = original.apply("fp16:keep_io_types=false")
    tuned = half.apply(wb.Recipe.load(f"llm-decode:max_length={CAPACITY}"))
    assert {"FlashDecode", "Region"} <= {name.partition("_")[0] for name in op_types(tuned)}
    whole_texts = [texts(0, 9), texts(1, CAPACITY - STEPS)]
    want = in_one_run(original, "cpu", whole_texts)
    rounding = worst_step(in_one_run(half, "cuda", whole_texts), want)
    error = worst_step(step_by_step(tuned, tmp_path / "tuned.onnx", whole_texts), want)
    print(f"float16 as exported: {rounding:.1e}; after llm-decode: {error:.1e}")
    assert error < min(2 * rounding, 1e-2)
