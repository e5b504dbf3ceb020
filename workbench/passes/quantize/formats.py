"""Which matrices get how many bits."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.errors import WorkbenchError, unknown
from workbench.passes.quantize.layers import Layer
from workbench.passes.quantize.rounding import Format


def read_pins(text: str) -> dict[str, int]:
    """`NAME:BITS;NAME:BITS`, where a name may hold * and ?."""
    pins: dict[str, int] = {}
    for item in filter(str.strip, text.split(";")):
        name, _, bits = (part.strip() for part in item.rpartition(":"))
        if not name or bits not in ("2", "4", "8"):
            raise WorkbenchError(
                f"quantize: layer_bits takes NAME:BITS between semicolons, at 2, 4 or 8 bits, not {item!r}."
            )
        pins.pop(name, None)
        pins[name] = int(bits)
    return pins


def pinned_bits(pins: Mapping[str, int], layers: Sequence[Layer]) -> dict[str, int]:
    """By the matrices' keys. A later pin overrules an earlier one."""
    found: dict[str, int] = {}
    for pattern, bits in pins.items():
        named = [layer for layer in layers if layer.name == pattern]
        named = named or [layer for layer in layers if fnmatch.fnmatchcase(layer.name, pattern)]
        if not named:
            raise unknown("layer", pattern, (layer.name for layer in layers), "in layer_bits of quantize")
        found |= {layer.key: bits for layer in named}
    return found


def widened(form: Format, layer: Layer) -> Format:
    """Eight bits hardly suffer from longer blocks, which save scales."""
    fitting = (size for size in (128, 64) if size > form.block_size and not layer.rows.shape[1] % size)
    return replace(form, bits=8, block_size=next(fitting, form.block_size))


def choose_formats(
    layers: Sequence[Layer], usual: Format, pins: Mapping[str, int], headroom: int, harm: Mapping[str, float]
) -> dict[str, Format]:
    """By the matrices' keys. The headroom goes to those where a byte removes the most harm."""
    matrices, pinned = {layer.key: layer for layer in layers}, pinned_bits(pins, layers)
    formats = {key: replace(usual, bits=pinned.get(key, usual.bits)) for key in matrices}
    room = sum(usual.stored_bytes(layer.rows) for layer in matrices.values()) * headroom / 100
    costs = {
        key: max(1, widened(usual, layer).stored_bytes(layer.rows) - usual.stored_bytes(layer.rows))
        for key, layer in matrices.items()
        if harm.get(key) and key not in pinned and usual.bits < 8
    }
    for key in sorted(costs, key=lambda key: -harm[key] / costs[key]):
        if costs[key] <= room:
            formats[key], room = widened(usual, matrices[key]), room - costs[key]
    return formats
