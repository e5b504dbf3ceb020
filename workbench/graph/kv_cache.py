"""A decoder's KV cache, and its two contracts.

A growing cache has past [batch, heads, past length, size], a longer present, and a mask as long as that.
In a static one, past, present and mask all have one fixed length, and the mask's last one marks the end.
"""

import re
from dataclasses import dataclass, replace

import onnx_ir as ir

from workbench.graph import signature
from workbench.graph.signature import Input, Role

LENGTH_AXIS = 2


@dataclass(frozen=True)
class Cache:
    presents: dict[ir.Value, ir.Value]  # by past; of self-attention only
    mask: ir.Value | None

    @property
    def static_length(self) -> int | None:
        """The fixed length, if the cache is static."""
        tensors = [*self.presents, *self.presents.values()]
        if self.mask is None or not tensors or any(len(value.shape or ()) != 4 for value in tensors):
            return None
        length, *others = {
            *(v.shape[LENGTH_AXIS] for v in tensors if v.shape),
            list(self.mask.shape or [0])[-1],
        }
        return length if isinstance(length, int) and length > 0 and not others else None

    @property
    def names(self) -> dict[str, str]:
        return {past.name or "": present.name or "" for past, present in self.presents.items()}


def find(model: ir.Model) -> Cache:
    inputs = [item for item in signature.required_inputs(model) if not item.is_encoder_side]
    outputs = {  # present_0 comes last, and so wins over hidden_states_0
        _layer_and_part(value.name or ""): value
        for value in sorted(model.graph.outputs, key=lambda value: "present" in (value.name or ""))
        if not signature.is_encoder_side(value.name or "")
    }
    pasts = [(item.value, _layer_and_part(item.name)) for item in inputs if item.role is Role.CACHE]
    masks = [item.value for item in inputs if item.role is Role.MASK and len(item.axes or ()) == 2]
    presents = {past: outputs[key] for past, key in pasts if key and key in outputs}
    return Cache(presents, masks[0] if len(masks) == 1 else None)


def is_decoder(model: ir.Model) -> bool:
    """Whether it has a cache. A model whose inputs cannot even be described has none."""
    return all(value.dtype for value in model.graph.inputs) and bool(find(model).presents)


def inputs_as_growing(model: ir.Model) -> list[Input]:
    """The required inputs, with a static cache's lengths open again: a step is sized by the used part."""
    cache, inputs = find(model), signature.required_inputs(model)
    if cache.static_length is None:
        return inputs
    labels = {cache.mask: (1, "total_sequence_length")}
    labels |= dict.fromkeys(cache.presents, (LENGTH_AXIS, "past_sequence_length"))

    def opened(item: Input) -> Input:
        axis, label = labels[item.value]
        return replace(
            item, axes=tuple(label if at == axis else size for at, size in enumerate(item.axes or ()))
        )

    return [opened(item) if item.value in labels else item for item in inputs]


def _layer_and_part(name: str) -> tuple[str, ...]:
    """past_key_values.3.key and present.3.key both give ("3", "k")."""
    words = re.findall(r"\d+|[a-z]+", name.lower().replace("key_values", ""))
    kept = (word for word in words if re.fullmatch(r"\d+|k|v|keys?|values?", word))
    return tuple(sorted(word if word.isdigit() else word[0] for word in kept))
