"""What a decoder's inputs must hold in each step."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import walk
from workbench.interface import Kind, ModelInterface, Role
from workbench.measure import memory
from workbench.measure.inputs import constant_for

Ids = npt.NDArray[np.int64]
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
class LoopInput:
    """An input that the loop fills."""

    name: str
    role: Role
    dtype: ir.DataType
    shape: tuple[int, ...]  # in the first step


@dataclass(frozen=True)
class Plan:
    slots: tuple[LoopInput, ...]  # made anew in each step
    caches: tuple[LoopInput, ...]
    present_of: dict[str, str]  # the output that becomes each cache input
    logits: str
    capacity: int | None  # of a static cache
    fixed_step: int | None  # the number of tokens in a run, where the model takes only one number
    pads_right: bool = False  # the prompts have padding, and the model only counts the ones of its mask
    pads_prompt_mask: bool = True  # to the capacity, as that of a step

    def empty_cache(self) -> dict[str, npt.NDArray[Any]]:
        return {cache.name: np.zeros(cache.shape, cache.dtype.numpy()) for cache in self.caches}

    def feed(self, ids: Ids, mask: Ids, past: int) -> dict[str, npt.NDArray[Any]]:
        """The slots for a run on all of `ids` but the first `past`, which the cache holds."""
        width = self.capacity if self.pads_prompt_mask or ids.shape[1] - past == 1 else None
        return {slot.name: _fill(slot, ids, mask, past, width) for slot in self.slots}

    def feed_before_last(self, ids: Ids, mask: Ids) -> dict[str, npt.NDArray[Any]]:
        """The slots for all of a prompt but its last token, with the padding moved to the right."""
        order = np.argsort(mask[:, :-1] == 0, axis=1, kind="stable")
        ids, mask = (np.take_along_axis(array, order, axis=1) for array in (ids, mask))
        mask[:, 0] = 1  # no row may be empty, and its only token will overwrite this one
        return self.feed(ids, mask, 0)


def plan(
    model: ir.Model | ModelInterface,
    batch: int,
    prompt_length: int,
    new_tokens: int,
    job: str = "generate",
    given: Collection[str] = (),
) -> Plan:
    """`given` names the inputs that stay the same in every step, such as an encoder's results."""
    interface = model if isinstance(model, ModelInterface) else ModelInterface(model)
    dimensions = interface.dimensions
    filled = [item for item in dimensions.inputs if item.name not in given]
    for item in filled:
        if item.role not in (*_STEP_ROLES, Role.CACHE) or item.is_encoder_side:
            raise WorkbenchError(
                f"{job} runs only decoder-only models, and cannot fill the input {item.name!r}."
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
    slots, empty_caches = [], []
    for item in filled:
        shape = shapes[item.name]
        if item.role is not Role.CACHE:
            slots.append(LoopInput(item.name, item.role, item.dtype, shape))
        elif item.name in present_of and 0 in shape:
            empty = tuple(size or capacity or 0 for size in shape)
            empty_caches.append(LoopInput(item.name, item.role, item.dtype, empty))
        else:
            raise WorkbenchError(f"{job} finds no output that extends the cache input {item.name!r}.")
    tokens = next(item for item in filled if item.role is Role.TOKENS)
    step = tokens.axes[-1] if tokens.axes else None
    return Plan(
        tuple(slots),
        tuple(empty_caches),
        present_of,
        interface.logits,
        capacity,
        step if isinstance(step, int) else None,
    )


def with_padding(plan: Plan, interface: ModelInterface) -> Plan:
    """The plan for prompts that are padded on the left."""
    masks = {slot.name for slot in plan.slots if slot.role is Role.MASK}
    pending = [item.value for item in interface.inputs if item.name in masks]
    seen: set[ir.Node] = set()
    while pending:
        if (value := pending.pop()).is_graph_output():  # so the places of the padding bear on the result
            return plan
        for node in set(value.consumers()) - seen:
            seen.add(node)
            pending += () if walk.is_op(node, "ReduceSum", "ReduceMax", "Shape") else node.outputs
    if plan.present_of and any(walk.is_op(node, "ReduceSum") for node in seen):
        return replace(plan, pads_right=True)
    raise WorkbenchError("The model has no mask that hides padding. Give it prompts of one length.")


def _fill(slot: LoopInput, ids: Ids, mask: Ids, past: int, mask_width: int | None) -> npt.NDArray[Any]:
    if slot.role in (Role.TOKENS, Role.TOKEN_TYPES):
        values = ids[:, past:] * (slot.role is Role.TOKENS)
    elif slot.role is Role.MASK:
        values = np.zeros((len(mask), mask_width or mask.shape[1]), np.int64)  # much quicker than np.pad
        values[:, : mask.shape[1]] = mask
    elif slot.role is Role.POSITIONS and len(slot.shape) == 2:
        values = np.maximum(mask.cumsum(1) - 1, 0)[:, past:]  # padding takes up no position
    elif slot.role is Role.POSITIONS:
        values = np.arange(past, ids.shape[1])
    else:
        values = np.full(slot.shape, constant_for(slot.role, past, ids.shape[1]))
    return np.asarray(values, slot.dtype.numpy(), order="C")
