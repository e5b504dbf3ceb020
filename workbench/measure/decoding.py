"""A greedy decoding loop. It runs in the worker, and keeps the cache on the device between steps."""

import re
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph.facts import Facts
from workbench.measure.dimensions import Dimensions, Kind
from workbench.measure.inputs import constant_for
from workbench.measure.signature import Role
from workbench.progress import Progress
from workbench.runtime import host, providers, tensors
from workbench.runtime.sessions import Target, device_id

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
    shapes = dimensions.solve({}, {Kind.BATCH: batch, Kind.NEW: prompt_length, Kind.PAST: 0}).shapes
    caches = [item for item in dimensions.inputs if item.role is Role.CACHE]
    outputs = [value.name or "" for value in model.graph.outputs]
    logits = next((name for name in outputs if "logits" in name), outputs[0])
    presents = {_layer_and_part(name): name for name in outputs if name != logits}
    for item in caches:
        if _layer_and_part(item.name) not in presents or 0 not in shapes[item.name]:
            raise WorkbenchError(f"generate finds no output that extends the cache input {item.name!r}.")
    return Plan(
        slots=tuple(
            Slot(i.name, i.role, i.dtype, shapes[i.name]) for i in dimensions.inputs if i not in caches
        ),
        empty_cache={item.name: np.zeros(shapes[item.name], item.dtype.numpy()) for item in caches},
        present_of={item.name: presents[_layer_and_part(item.name)] for item in caches},
        logits=logits,
    )


def _layer_and_part(name: str) -> tuple[str, ...]:
    """past_key_values.3.key and present.3.key both give ("3", "key")."""
    words = re.findall(r"\d+|[a-z]+", name.lower().replace("key_values", ""))
    return tuple(
        sorted(
            word[0] if word.isalpha() else word
            for word in words
            if re.fullmatch(r"\d+|k|v|keys?|values?", word)
        )
    )


def decode(
    progress: Progress, target: Target, plan: Plan, ids: Ids, mask: Ids, new_tokens: int
) -> tuple[Ids, list[float]]:
    """The new tokens, and the seconds that each step took."""
    session, prompt_length, seconds = host.opened(target), ids.shape[1], []
    device = (providers.output_device(target.provider), device_id(target.provider_options))
    cache, past = {name: tensors.to_value(array) for name, array in plan.empty_cache.items()}, 0
    for step in range(new_tokens):
        progress.report("Generating", step / new_tokens)
        began, binding = time.perf_counter(), session.io_binding()
        feed = {slot.name: _fill(slot, ids, mask, past) for slot in plan.slots}
        with host.as_run_error():
            for name, value in {**{name: tensors.to_value(a) for name, a in feed.items()}, **cache}.items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_output(plan.logits, "cpu")
            for name in plan.present_of.values():
                binding.bind_output(name, *device)
            session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        cache, past = dict(zip(plan.present_of, presents, strict=True)), ids.shape[1] * bool(presents)
        scores = tensors.to_array(logits)
        chosen = scores.reshape(len(ids), -1, scores.shape[-1])[:, -1].argmax(-1)[:, None]
        ids, mask = np.hstack([ids, chosen]), np.hstack([mask, np.ones_like(chosen)])
        seconds.append(time.perf_counter() - began)
    return ids[:, prompt_length:], seconds


def _fill(slot: Slot, ids: Ids, mask: Ids, past: int) -> npt.NDArray[Any]:
    if slot.role is Role.TOKENS:
        values = ids[:, past:]
    elif slot.role is Role.MASK:
        values = mask
    elif slot.role is Role.POSITIONS and len(slot.shape) == 2:
        values = np.maximum(mask.cumsum(1) - 1, 0)[:, past:]  # padding takes up no position
    elif slot.role is Role.POSITIONS:
        values = np.arange(past, ids.shape[1])
    else:
        values = np.full(slot.shape, constant_for(slot.role, past, ids.shape[1]))
    return np.asarray(values, slot.dtype.numpy(), order="C")
