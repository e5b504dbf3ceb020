"""A model in PyTorch with seeded random weights, its inputs, and its export."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.initialization import no_init_weights

from benchmarks.whole_models.catalog import ARCHITECTURES, SMALL_VOCABULARY

POOL = 4_194_301  # a prime, so that no two rows of a weight are equal


def build(name: str, layers: int | None, small_vocabulary: bool) -> Any:
    """`layers` is the most layers in the model or, where it has stages, in each stage."""
    architecture = ARCHITECTURES[name]
    model_class = getattr(transformers, architecture.model_class)
    settings = dict(architecture.config)
    whole = model_class.config_class(**settings)
    if layers:
        count = getattr(whole, architecture.layers)
        cut = min(count, layers) if isinstance(count, int) else [min(depth, layers) for depth in count]
        settings[architecture.layers] = cut
    if small_vocabulary and name != "whisper" and hasattr(whole, "vocab_size"):
        settings["vocab_size"] = SMALL_VOCABULARY
    with no_init_weights():
        model = model_class(model_class.config_class(**settings))
    model.tie_weights()
    model = (model.encoder if name == "whisper" else model).eval().requires_grad_(False)
    _fill(model)
    return model


def _fill(model: Any) -> None:
    """Copy weights from a pool of random numbers, which is much quicker than drawing each one.

    No bias is 0 and no scale is 1, since a pass could then remove it.
    """
    random = torch.Generator().manual_seed(0)
    pool = torch.randn(POOL, generator=random).repeat(2)
    statistics = [(name, buffer) for name, buffer in model.named_buffers() if "running_" in name]
    for name, tensor in (*model.named_parameters(), *statistics):
        start = int(torch.randint(POOL, (), generator=random))
        is_weight = tensor.ndim > 1 and name.endswith("weight")
        spread = tensor[0].numel() ** -0.5 if is_weight else 0.05
        for part in tensor.view(-1).split(POOL):
            torch.mul(pool[start : start + len(part)], spread, out=part)
        if tensor.ndim == 1 and name.endswith(("weight", "running_var")):
            tensor += 1


def export(model: Any, path: Path) -> None:
    """What `workbench export` writes, without its check against PyTorch."""
    from workbench.checkpoints import checkpoint, graphs, tracing

    model.set_attn_implementation("eager")
    with checkpoint.quiet():
        (graph,) = graphs.graphs_of(model)
        tracing.write(graph, path)
