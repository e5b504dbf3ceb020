"""A decoder's KV cache, and its two contracts.

A growing cache has past [batch, heads, past length, size], a longer present, and a mask as long as that.
In a static one, past, present and mask all have one fixed length, and the mask's last one marks the end.
A static one may be quantised, in the format of `ops/flash_decode/quantized.py`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from workbench.interface import roles
from workbench.interface.corrections import PRESENT
from workbench.interface.roles import Input, Role

LENGTH_AXIS = 2
FORMAT_KEY, QUANTIZED_FORMAT = "workbench.cache_format", "int8-rows-1"  # in the model's metadata


@dataclass(frozen=True)
class Cache:
    presents: dict[ir.Value, ir.Value]  # by past; of self-attention only
    mask: ir.Value | None
    scales: dict[ir.Value, ir.Value] = field(default_factory=dict)  # of a quantised cache, likewise
    has_quantized_rows: bool = False  # each row of the pasts ends in its own scale and zero point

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
    def quantized(self) -> dict[str, str]:
        """`names`, of those that have quantised rows."""
        return self.names if self.has_quantized_rows else {}

    @property
    def names(self) -> dict[str, str]:
        return {past.name or "": present.name or "" for past, present in self.presents.items()}


def find(inputs: Sequence[Input], model: ir.Model, corrected: Mapping[str, str]) -> Cache:
    """`corrected` holds the roles that the user gave to outputs."""
    outputs = model.graph.outputs
    own = [item for item in inputs if not item.is_encoder_side]
    pairs = _pairs([item for item in own if item.role in (Role.CACHE, Role.CACHE_SCALE)], outputs, corrected)
    presents, scales = (
        {item.value: pairs[item.name] for item in own if item.role is role and item.name in pairs}
        for role in (Role.CACHE, Role.CACHE_SCALE)
    )
    masks = [item.value for item in own if item.role is Role.MASK and len(item.axes or ()) == 2]
    is_quantized = model.metadata_props.get(FORMAT_KEY) == QUANTIZED_FORMAT
    return Cache(presents, masks[0] if len(masks) == 1 else None, scales, is_quantized)


def _pairs(
    pasts: Sequence[Input], outputs: Sequence[ir.Value], corrected: Mapping[str, str]
) -> dict[str, ir.Value]:
    """Each past's present: the one that the user named, or the one of its layer, or the next in order."""
    words = {value: corrected.get(value.name or "", "") for value in outputs}
    pairs = {
        word.removeprefix(f"{PRESENT}:"): v for v, word in words.items() if word.startswith(f"{PRESENT}:")
    }
    marked = [value for value, word in words.items() if word == PRESENT]
    guessed = [
        value for value, word in words.items() if not (word or roles.is_encoder_side(value.name or ""))
    ]
    guessed.sort(key=lambda value: "present" in (value.name or ""))  # present_0 wins over hidden_states_0
    left = [item for item in pasts if item.name not in pairs]
    by_key = {_layer_and_part(value.name or ""): value for value in (*guessed, *marked)}
    by_name = {
        item.name: by_key[key] for item in left if (key := _layer_and_part(item.name)) and key in by_key
    }
    if marked and len(marked) == len(left) and set(by_name.values()) != set(marked):
        return pairs | {item.name: value for item, value in zip(left, marked, strict=True)}
    return pairs | by_name


def _layer_and_part(name: str) -> tuple[str, ...]:
    """past_key_values.3.key and present.3.key both give ("3", "k"); their scales give ("3", "k", "s")."""
    words = re.findall(r"\d+|[a-z]+", name.lower().replace("key_values", ""))
    kept = (word for word in words if re.fullmatch(r"\d+|k|v|keys?|values?|scales?", word))
    return tuple(sorted(word if word.isdigit() else word[0] for word in kept))
