"""Which matrices get how many bits."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError, unknown
from workbench.graph.arrays import Array
from workbench.passes.quantize.layers import Layer
from workbench.passes.quantize.rounding import Format

FEWEST_REFINED_ROWS = 256


@dataclass(frozen=True)
class Layout:
    """How a matrix is stored.

    Tokenizers give frequent tokens low numbers, so the first rows of a table do most of its harm. Those are
    refined by a second, short matrix, which holds their errors in four bits.
    """

    form: Format
    refined_rows: int = 0

    @property
    def error_form(self) -> Format:
        return replace(self.form, bits=4)

    def stored_bytes(self, rows: Array) -> int:
        return self.form.stored_bytes(rows) + self.error_form.stored_bytes(rows[: self.refined_rows])


class _Offer(NamedTuple):
    key: str
    layout: Layout
    size: int
    harm: float  # that is left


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
    """Blocks of 64 save scales. Longer ones cost accuracy, as the CPU rounds the input in the same blocks."""
    fits = form.block_size < 64 and not layer.rows.shape[1] % 64
    return replace(form, bits=8, block_size=64 if fits else form.block_size)


def refinable_rows(table: Layer) -> list[int]:
    """The numbers of first rows that are worth refining, from the fewest."""
    counts = (len(table.rows) // share // 64 * 64 for share in (32, 16, 8, 4, 2))
    return [count for count in counts if count >= FEWEST_REFINED_ROWS]


def choose_layouts(
    layers: Sequence[Layer],
    usual: Format,
    pins: Mapping[str, int],
    headroom: int,
    measured: Mapping[str, Any],
    may_refine: bool = True,
) -> dict[str, Layout]:
    """By the matrices' keys. The headroom goes, step by step, to where a byte removes the most harm."""
    matrices, pinned = {layer.key: layer for layer in layers}, pinned_bits(pins, layers)
    layouts = {key: Layout(replace(usual, bits=pinned.get(key, usual.bits))) for key in matrices}
    room = sum(usual.stored_bytes(layer.rows) for layer in matrices.values()) * headroom / 100
    room -= sum(measured.get(key, {}).get("common_bytes", 0) for key in matrices)
    taken: dict[str, _Offer] = {}
    offers: list[_Offer] = []
    for key, layer in matrices.items():
        numbers = measured.get(key, {})
        if numbers.get("harm") and key not in pinned and usual.bits < 8:
            taken[key] = _Offer(key, layouts[key], usual.stored_bytes(layer.rows), numbers["harm"])
            finer = [(Layout(usual, count), left) for count, left in numbers.get("refined", ()) if may_refine]
            finer.append((Layout(widened(usual, layer)), 0.0))
            offers += (_Offer(key, layout, layout.stored_bytes(layer.rows), left) for layout, left in finer)

    def cost(offer: _Offer) -> int:
        return max(1, offer.size - taken[offer.key].size)

    def gain(offer: _Offer) -> float:
        return taken[offer.key].harm - offer.harm

    while useful := [offer for offer in offers if cost(offer) <= room and gain(offer) > 0]:
        best = max(useful, key=lambda offer: gain(offer) / cost(offer))
        room -= cost(best)
        taken[best.key], layouts[best.key] = best, best.layout
    return layouts
