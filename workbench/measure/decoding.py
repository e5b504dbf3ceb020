"""Driving a decoder, to generate or to score. It runs in the worker, with the cache on the device."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
import onnxruntime as ort

from workbench.errors import WorkbenchError
from workbench.interface import Kind, ModelInterface, Role
from workbench.measure import memory
from workbench.measure.inputs import constant_for
from workbench.progress import Progress
from workbench.runtime import host
from workbench.runtime.binding import Binding
from workbench.runtime.sessions import Target

Ids = npt.NDArray[np.int64]
_READS_AHEAD = 0.05  # of the range of the logits; quantised activations alone move them by less
_STEP_ROLES = (
    Role.TOKENS,
    Role.TOKEN_TYPES,
    Role.POSITIONS,
    Role.MASK,
    Role.USE_CACHE,
    Role.LENGTH,
    Role.PAST_LENGTH,
    Role.LAST_POSITION,
)


@dataclass(frozen=True)
class Slot:
    """An input that is made anew in each step."""

    name: str
    role: Role
    dtype: ir.DataType
    shape: tuple[int, ...]  # in the first step


@dataclass(frozen=True)
class Plan:
    slots: tuple[Slot, ...]
    empty_cache: dict[str, npt.NDArray[Any]]
    present_of: dict[str, str]  # the output that becomes each cache input
    logits: str
    capacity: int | None  # of a static cache
    fixed_step: int | None  # the number of tokens in a run, where the model takes only one number


def plan(
    model: ir.Model,
    batch: int,
    prompt_length: int,
    new_tokens: int,
    job: str = "generate",
    given: Collection[str] = (),
) -> Plan:
    """`given` names the inputs that stay the same in every step, such as an encoder's results."""
    interface = ModelInterface(model)
    dimensions = interface.dimensions
    filled = [item for item in dimensions.inputs if item.name not in given]
    for item in filled:
        if item.role not in (*_STEP_ROLES, Role.CACHE) or item.is_encoder_side:
            raise WorkbenchError(
                f"{job} drives decoder-only models, and cannot fill the input {item.name!r}."
            )
    if not any(item.role is Role.TOKENS for item in filled):
        raise WorkbenchError(f"{job} needs a model that takes token ids, such as input_ids.")
    if (limit := dimensions.position_table.rows) and prompt_length + new_tokens - 1 > limit:
        raise WorkbenchError(f"{prompt_length} + {new_tokens} tokens exceed the model's {limit} positions.")
    if (capacity := dimensions.capacity) and prompt_length + new_tokens - 1 > capacity:
        raise WorkbenchError(
            f"{prompt_length} + {new_tokens} tokens exceed the static cache's max_length of {capacity}."
        )
    wishes = {Kind.BATCH: batch, Kind.NEW: prompt_length, Kind.PAST: 0}
    shapes, present_of = dimensions.solve({}, wishes).shapes, interface.cache.names
    caches = [item for item in filled if item.role is Role.CACHE]
    memory.check_inputs(
        (([size or capacity or 0 for size in shapes[i.name]], i.dtype.numpy().itemsize) for i in caches),
        "Choose a smaller max_length for the static cache.",
    )
    slots, empty_cache = [], {}
    for item in filled:
        shape = shapes[item.name]
        if item.role is not Role.CACHE:
            slots.append(Slot(item.name, item.role, item.dtype, shape))
        elif item.name in present_of and 0 in shape:
            empty_cache[item.name] = np.zeros([size or capacity or 0 for size in shape], item.dtype.numpy())
        else:
            raise WorkbenchError(f"{job} finds no output that extends the cache input {item.name!r}.")
    tokens = next(item for item in filled if item.role is Role.TOKENS)
    step = tokens.axes[-1] if tokens.axes else None
    return Plan(
        tuple(slots),
        empty_cache,
        present_of,
        interface.logits,
        capacity,
        step if isinstance(step, int) else None,
    )


def decode(
    progress: Progress,
    target: Target,
    plan: Plan,
    ids: Ids,
    mask: Ids,
    new_tokens: int,
    stop: Collection[int] = (),
    given: Mapping[str, npt.NDArray[Any]] | None = None,
    choose: Callable[[npt.NDArray[np.float32]], Ids] = lambda scores: scores.argmax(-1),
) -> tuple[Ids, list[float]]:
    """The new tokens, and the seconds that each step took. Each step's tokens are emitted as they come.

    It ends early once every row has produced a token in `stop`. `given` is fed unchanged in every step.
    `choose` picks each row's token from its logits.
    """
    prompt_length, past, seconds = ids.shape[1], 0, []
    uncaptured = ort.RunOptions()  # a graph is captured for one shape: that of the steps after the prompt
    uncaptured.add_run_config_entry("gpu_graph_id", "-1")
    with host.as_run_error():
        binding = Binding(host.opened(target), target, plan.empty_cache)
        for name, array in (given or {}).items():
            binding.set_input(name, array, resident=True)
        for step in range(new_tokens):
            progress.report("Generating", step / new_tokens)
            began = time.perf_counter()
            feed = {slot.name: _fill(slot, ids, mask, past, plan.capacity) for slot in plan.slots}
            if target.replays_graph and step > 1:
                for name, array in feed.items():
                    binding.overwrite(name, array)
            else:
                if step and not plan.capacity:
                    binding.feed_back(plan.present_of)
                binding.release_outputs()
                for name, array in feed.items():
                    binding.set_input(name, array, resident=target.replays_graph)
            binding.run(None if step else uncaptured)
            scores, past = binding.output(plan.logits), ids.shape[1] if plan.present_of else 0
            chosen = choose(scores.reshape(len(ids), -1, scores.shape[-1])[:, -1].astype(np.float32))[:, None]
            ids, mask = np.hstack([ids, chosen]), np.hstack([mask, np.ones_like(chosen)])
            seconds.append(time.perf_counter() - began)
            progress.emit(chosen[:, 0].tolist())
            if stop and np.isin(ids[:, prompt_length:], list(stop)).any(axis=1).all():
                break
    return ids[:, prompt_length:], seconds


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
        raise WorkbenchError("The model sees later tokens, so it is no decoder and has no perplexity.")


def logits_of(target: Target, plan: Plan, ids: Ids) -> Iterator[tuple[int, npt.NDArray[Any]]]:
    """The logits after each token, in runs: where each begins, and its [tokens, vocabulary]."""
    step, count = plan.fixed_step or len(ids), len(ids)
    rows = next(slot.shape[0] for slot in plan.slots if slot.role is Role.TOKENS)
    batch = np.tile(np.pad(ids, (0, -count % step)), (rows, 1))  # no token sees what is put after it
    with host.as_run_error():
        binding = Binding(host.opened(target), target, plan.empty_cache)
        for start in range(0, count, step):
            if start and not plan.capacity:
                binding.feed_back(plan.present_of)
            binding.release_outputs()
            seen = batch[:, : start + step]
            for slot in plan.slots:
                binding.set_input(slot.name, _fill(slot, seen, np.ones_like(seen), start, plan.capacity))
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


def _fill(slot: Slot, ids: Ids, mask: Ids, past: int, capacity: int | None) -> npt.NDArray[Any]:
    if slot.role in (Role.TOKENS, Role.TOKEN_TYPES):
        values = ids[:, past:] * (slot.role is Role.TOKENS)
    elif slot.role is Role.MASK:
        values = np.pad(mask, [(0, 0), (0, capacity - mask.shape[1])]) if capacity else mask
    elif slot.role is Role.POSITIONS and len(slot.shape) == 2:
        values = np.maximum(mask.cumsum(1) - 1, 0)[:, past:]  # padding takes up no position
    elif slot.role is Role.POSITIONS:
        values = np.arange(past, ids.shape[1])
    else:
        values = np.full(slot.shape, constant_for(slot.role, past, ids.shape[1]))
    return np.asarray(values, slot.dtype.numpy(), order="C")
