"""A greedy decoding loop. It runs in the worker, and keeps the cache on the device between steps."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
import onnxruntime as ort

from workbench.errors import WorkbenchError
from workbench.graph import kv_cache
from workbench.graph.facts import Facts
from workbench.graph.signature import Role
from workbench.measure.axes import Kind
from workbench.measure.dimensions import Dimensions
from workbench.measure.inputs import constant_for
from workbench.progress import Progress
from workbench.runtime import host
from workbench.runtime.binding import Binding
from workbench.runtime.sessions import Target

Ids = npt.NDArray[np.int64]
_STEP_ROLES = (
    Role.TOKENS,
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


def plan(model: ir.Model, batch: int, prompt_length: int, new_tokens: int) -> Plan:
    dimensions = Dimensions(model, Facts(model))
    for item in dimensions.inputs:
        if item.role not in (*_STEP_ROLES, Role.CACHE) or item.is_encoder_side:
            raise WorkbenchError(
                f"generate drives decoder-only models, and cannot fill the input {item.name!r}."
            )
    if not any(item.role is Role.TOKENS for item in dimensions.inputs):
        raise WorkbenchError("generate needs a model that takes token ids, such as input_ids.")
    if (limit := dimensions.position_table.rows) and prompt_length + new_tokens - 1 > limit:
        raise WorkbenchError(f"{prompt_length} + {new_tokens} tokens exceed the model's {limit} positions.")
    if (capacity := dimensions.capacity) and prompt_length + new_tokens - 1 > capacity:
        raise WorkbenchError(
            f"{prompt_length} + {new_tokens} tokens exceed the static cache's max_length of {capacity}."
        )
    wishes = {Kind.BATCH: batch, Kind.NEW: prompt_length, Kind.PAST: 0}
    shapes, present_of = dimensions.solve({}, wishes).shapes, kv_cache.find(model).names
    slots, empty_cache = [], {}
    for item in dimensions.inputs:
        shape = shapes[item.name]
        if item.role is not Role.CACHE:
            slots.append(Slot(item.name, item.role, item.dtype, shape))
        elif item.name in present_of and 0 in shape:
            empty_cache[item.name] = np.zeros([size or capacity or 0 for size in shape], item.dtype.numpy())
        else:
            raise WorkbenchError(f"generate finds no output that extends the cache input {item.name!r}.")
    outputs = [value.name or "" for value in model.graph.outputs]
    logits = next((name for name in outputs if "logits" in name), outputs[0])
    return Plan(tuple(slots), empty_cache, present_of, logits, capacity)


def decode(
    progress: Progress, target: Target, plan: Plan, ids: Ids, mask: Ids, new_tokens: int
) -> tuple[Ids, list[float]]:
    """The new tokens, and the seconds that each step took."""
    prompt_length, past, seconds = ids.shape[1], 0, []
    uncaptured = ort.RunOptions()  # a graph is captured for one shape: that of the steps after the prompt
    uncaptured.add_run_config_entry("gpu_graph_id", "-1")
    with host.as_run_error():
        binding = Binding(host.opened(target), target, plan.empty_cache)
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
            chosen = (
                scores.reshape(len(ids), -1, scores.shape[-1])[:, -1].astype(np.float32).argmax(-1)[:, None]
            )
            ids, mask = np.hstack([ids, chosen]), np.hstack([mask, np.ones_like(chosen)])
            seconds.append(time.perf_counter() - began)
    return ids[:, prompt_length:], seconds


def _fill(slot: Slot, ids: Ids, mask: Ids, past: int, capacity: int | None) -> npt.NDArray[Any]:
    if slot.role is Role.TOKENS:
        values = ids[:, past:]
    elif slot.role is Role.MASK:
        values = np.pad(mask, [(0, 0), (0, capacity - mask.shape[1])]) if capacity else mask
    elif slot.role is Role.POSITIONS and len(slot.shape) == 2:
        values = np.maximum(mask.cumsum(1) - 1, 0)[:, past:]  # padding takes up no position
    elif slot.role is Role.POSITIONS:
        values = np.arange(past, ids.shape[1])
    else:
        values = np.full(slot.shape, constant_for(slot.role, past, ids.shape[1]))
    return np.asarray(values, slot.dtype.numpy(), order="C")
