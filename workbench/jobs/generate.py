"""Greedy text generation, to see that a rewritten decoder still says the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from workbench.errors import WorkbenchError
from workbench.jobs.bench import Bench
from workbench.measure import decoding
from workbench.model import ModelSource, load
from workbench.progress import Progress
from workbench.runtime.environment import Environment


@dataclass(frozen=True)
class Generation:
    tokens: npt.NDArray[np.int64]  # [batch, new tokens]
    first_token_ms: float
    tokens_per_second: float | None  # for one row, after the first token
    cuda_graph: bool  # whether one captured graph served those steps
    environment: Environment


def generate(
    model: ModelSource,
    input_ids: npt.ArrayLike,
    max_new_tokens: int = 32,
    *,
    attention_mask: npt.ArrayLike | None = None,
    provider: str = "auto",
    provider_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Generation:
    """Take the likeliest token, `max_new_tokens` times. Pad a batch on the left, and pass its mask."""
    try:
        ids = np.atleast_2d(input_ids)
        mask = np.ones_like(ids) if attention_mask is None else np.atleast_2d(attention_mask)
    except ValueError as error:
        raise WorkbenchError(
            "The prompts differ in length. Pad them on the left, and pass attention_mask."
        ) from error
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
        raise WorkbenchError(
            f"input_ids must be integers [batch, length], not {ids.dtype} {list(ids.shape)}."
        )
    if mask.shape != ids.shape or not mask[:, -1].all():
        raise WorkbenchError("attention_mask must have the shape of input_ids, with any padding on the left.")
    if not isinstance(max_new_tokens, int | np.integer) or max_new_tokens < 1:
        raise WorkbenchError(f"max_new_tokens must be 1 or more, as an integer, not {max_new_tokens!r}.")
    loaded, progress = load(model), progress or Progress()
    plan = decoding.plan(loaded.ir, len(ids), ids.shape[1], max_new_tokens)
    with Bench(provider, provider_options, progress) as bench:
        staged = bench.stage(loaded, progress)
        replays = plan.capacity and bench.provider == "cuda" and not bench.capture_refusal(staged, progress)
        target = staged.best.with_graph() if replays else staged.best
        prompt = (ids.astype(np.int64), mask.astype(np.int64))
        tokens, seconds = bench.worker.call(decoding.decode, progress, target, plan, *prompt, max_new_tokens)
    rate = 1 / float(np.median(seconds[1:])) if seconds[1:] else None
    return Generation(tokens, seconds[0] * 1e3, rate, target.replays_graph, bench.environment)
