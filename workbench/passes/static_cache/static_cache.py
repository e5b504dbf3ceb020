"""The pass: change the contract, and serve it in place where that can be proved right."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import onnx_ir as ir

from workbench.graph import tables, walk
from workbench.graph.editing import remove_dead
from workbench.interface import LENGTH_AXIS, Cache, ModelInterface, Role
from workbench.ops.flash_decode import FLASH_DECODE, TRIM
from workbench.ops.flash_decode.quantized import TRAILER
from workbench.passes.base import Pass
from workbench.passes.cleanup import Cleanup
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding import FlashDecoding
from workbench.passes.flash_decoding.flash_decoding import KEEP_IN_PLACE
from workbench.passes.options import option
from workbench.passes.static_cache import copying, in_place, quantizing, simplifying, widening
from workbench.passes.static_cache.lengths import Lengths, assuming_contract
from workbench.passes.static_cache.obstacles import obstacle, writers_of
from workbench.passes.static_cache.proof import Unproven, prove

DEFAULT_LENGTH = 4096
QUANTIZED_LOSS = 0.1


@dataclass(frozen=True)
class StaticCache(Pass):
    """Give a decoder a KV cache of fixed length, which each step writes in place.

    This changes the shapes of the cache and of the mask. It applies flash-decoding and cleanup first.
    Lossy with `dtype=int8`.
    """

    name: ClassVar[str] = "static-cache"
    recipe_order = 30

    max_length: int | Literal["auto"] = option(
        "auto",
        f"The most tokens that the cache holds. auto is {DEFAULT_LENGTH}, or the position table if shorter.",
        minimum=2,
        maximum=2**24,  # positions are counted in float32
        stops=("auto", 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072),
    )
    keep_in_place: bool = option(False, KEEP_IN_PLACE, rare=True)
    dtype: Literal["auto", "int8"] = option(
        "auto", "The cache's type. auto keeps it. int8 is lossy, and about half of float16's size.", rare=True
    )
    trim: bool = option(
        False,
        "Read only the used part of the cache in stock ONNX Runtime too. This is faster on the CPU, "
        "but rules out a CUDA graph without our kernel.",
        rare=True,
    )

    def expected_loss(self) -> float | None:
        return QUANTIZED_LOSS if self.dtype == "int8" else None

    def run(self, edit: Edit) -> None:
        if not (interface := ModelInterface(edit.model)).is_decoder:
            return
        writers = writers_of(interface.cache)
        if reason := obstacle(edit, interface, self.keep_in_place):
            for node in dict.fromkeys(writers):
                edit.decline(node, reason)
            return
        self._prepare(edit)
        work = edit.fresh()
        cache, length = ModelInterface(work.model).cache, self._length(work)
        with assuming_contract(work, cache, length) as lengths:
            how = self._rewrite(work, cache, lengths, edit)
        _declare(edit.model, cache, length)
        if self.dtype == "int8" and _quantize(edit):
            how += " in 8 bits"
        for node, present in zip(writers, ModelInterface(edit.model).cache.presents.values(), strict=True):
            edit.point_at(node, present.producer() or node)
            edit.record(node, f"{length:,} positions, {how}")
        rows = f"head size + {TRAILER}] of int8" if edit.lossy else "head size]"
        edit.note(
            f"The contract changed: past and present are [batch, heads, {length}, {rows}, and "
            f"{cache.mask and cache.mask.name} is [batch, {length}], the old mask with zeros after it. "
            "Bind each past and its present to one buffer."
        )

    def _prepare(self, edit: Edit) -> None:
        """Leave one branch of a merged decoder, attention as calls, and no needless shape arithmetic."""
        model = edit.model
        for item in ModelInterface(model).inputs:
            if item.role is Role.USE_CACHE and item.value.uses():
                shape = [size if isinstance(size, int) else 1 for size in item.axes or ()]
                yes = edit.before(model.graph[0]).constant(np.ones(shape, bool))
                item.value.replace_all_uses_with(yes)
        FlashDecoding().run(edit.fresh(filter(FLASH_DECODE.is_call, walk.nodes(model.graph))))
        remove_dead(model.graph)
        Cleanup().run(edit.fresh())
        if widening.cast_new_tokens_only(edit.fresh(), ModelInterface(model).cache):
            edit.note(
                "The cache is float32, so attention runs in float32 too. "
                "With fp16:keep_io_types=false it would read half as many bytes."
            )

    def _length(self, edit: Edit) -> int:
        if self.max_length != "auto":
            return self.max_length
        positions = [item.value for item in ModelInterface(edit.model).inputs if item.role is Role.POSITIONS]
        return min(
            DEFAULT_LENGTH, tables.position_table(edit.model, edit.facts, positions).safe or DEFAULT_LENGTH
        )

    def _rewrite(self, work: Edit, cache: Cache, lengths: Lengths, edit: Edit) -> str:
        simplifying.under_contract(work, lengths)
        try:
            changes = prove(work, cache, lengths)
        except Unproven as unproven:
            edit.decline(
                unproven.node, f"{unproven} So the cache is copied in each step, not written in place."
            )
            copying.rewrite(work, cache, lengths)
            return "copied in each step"
        for call in changes.calls if self.trim else ():
            call.attributes[TRIM] = ir.AttrInt64(TRIM, 1)
        in_place.rewrite(work, changes, lengths)
        return "written in place"


def _quantize(edit: Edit) -> bool:
    work, cache = edit.fresh(), ModelInterface(edit.model).cache
    if found := quantizing.obstacle(cache, work.facts):
        edit.decline(found[0], f"{found[1]} So the cache keeps its type.")
        return False
    quantizing.rewrite(work, cache)
    edit.lossy = True
    for sentence in work.notes:
        edit.note(sentence)
    edit.note(
        "This is lossy: keys and values are rounded to 8 bits, with a scale and a zero point for each head "
        "of each token. Check the model on its task, with `evaluate`."
    )
    return True


def _declare(model: ir.Model, cache: Cache, length: int) -> None:
    for node in model.graph:
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None  # it may name the old lengths
    assert cache.mask is not None
    assert cache.mask.shape is not None
    cache.mask.shape = ir.Shape([cache.mask.shape[0], length])
    for past, present in ModelInterface(model).cache.presents.items():
        assert past.shape is not None
        dims = [length if axis == LENGTH_AXIS else dim for axis, dim in enumerate(past.shape)]
        past.shape, present.shape = ir.Shape(dims), ir.Shape(dims)
