"""The logits that a decoder gives a known text. This runs in the worker."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from workbench.errors import WorkbenchError
from workbench.interface import Role
from workbench.measure.decoding.planning import Ids, Plan
from workbench.progress import Progress
from workbench.runtime import host
from workbench.runtime.binding import Binding
from workbench.runtime.sessions import Target

_READS_AHEAD = 0.05  # of the range of the logits; quantised activations alone move them by less


def score(
    progress: Progress, target: Target, plan: Plan, ids: Ids, last: int
) -> tuple[npt.NDArray[np.float64], Ids]:
    """For each of the `last` tokens of `ids`, its negative log-likelihood and the model's first choice."""
    losses, likeliest = [], []
    for start, logits in logits_of(target, plan, ids[:-1]):
        if ids.max() >= logits.shape[-1]:
            raise WorkbenchError(f"The output {plan.logits!r} has no score for the token {ids.max()}.")
        for row in range(max(0, len(ids) - 1 - last - start), len(logits)):
            scores = logits[row].astype(np.float32)
            likeliest.append(top := scores.argmax())
            total = np.exp(scores - scores[top]).sum(dtype=np.float64)
            losses.append(np.log(total) + scores[top] - scores[ids[start + row + 1]])
    return np.array(losses), np.array(likeliest)


def require_causal(progress: Progress, target: Target, plan: Plan, ids: Ids) -> None:
    """A masked language model has logits too, and would get a splendid perplexity by reading ahead."""
    ids = np.resize(ids, min(8, plan.fixed_step or 8))
    changed = np.concatenate([ids[:1], (ids[1:] == 0).astype(np.int64)])
    one, other = (next(logits_of(target, plan, text))[1][0].astype(np.float32) for text in (ids, changed))
    if np.abs(one - other).max() > _READS_AHEAD * np.ptp(one):
        raise WorkbenchError("The model sees later tokens, so it is not a decoder and has no perplexity.")


def logits_of(target: Target, plan: Plan, ids: Ids) -> Iterator[tuple[int, npt.NDArray[Any]]]:
    """The logits after each token, in runs: where each begins, and its [tokens, vocabulary]."""
    step, count = plan.fixed_step or len(ids), len(ids)
    rows = next(slot.shape[0] for slot in plan.slots if slot.role is Role.TOKENS)
    batch = np.tile(np.pad(ids, (0, -count % step)), (rows, 1))  # no token sees what is put after it
    with host.as_run_error():
        binding = Binding(host.opened(target), target, plan.empty_cache())
        for start in range(0, count, step):
            if start and not plan.capacity:
                binding.feed_back(plan.present_of)
            binding.release_outputs()
            seen = batch[:, : start + step]
            for name, array in plan.feed(seen, np.ones_like(seen), start).items():
                binding.set_input(name, array)
            binding.run()
            logits = binding.output(plan.logits)
            logits = logits.reshape(rows, -1, logits.shape[-1])[0]
            if len(logits) == step:
                yield start, logits[: count - start]
            elif (
                len(logits) == 1 and plan.present_of and not plan.fixed_step
            ):  # it scores its last token only
                yield from logits_of(target, replace(plan, fixed_step=1), ids)
            else:
                raise WorkbenchError(f"The output {plan.logits!r} does not hold logits for each token.")
