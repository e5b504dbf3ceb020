"""The one input that the decoder of a pair lacks for a static cache."""

from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from workbench.interface import ModelInterface
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding.flash_decoding import KEEP_IN_PLACE
from workbench.passes.options import option
from workbench.passes.static_cache.obstacles import NEEDS_MASK, lacks_mask, obstacle, writers_of


@dataclass(frozen=True)
class AddMask(Pass):
    """Give a decoder such as Whisper's or T5's the input attention_mask, which static-cache needs.

    No result changes. Other models are left alone, and so is a decoder that static-cache would decline.
    """

    name: ClassVar[str] = "add-mask"
    recipe_order = 29

    keep_in_place: bool = option(False, KEEP_IN_PLACE, rare=True)

    def run(self, edit: Edit) -> None:
        interface = ModelInterface(edit.model)
        if not (interface.is_decoder and lacks_mask(interface)):
            return
        if (reason := obstacle(edit, interface, self.keep_in_place)) and reason != NEEDS_MASK:
            for node in dict.fromkeys(writers_of(interface.cache)):
                edit.decline(node, reason)
            return
        batch, *_ = list(next(iter(interface.cache.presents)).shape or ())
        mask = ir.Value(
            name=edit.names.fresh("attention_mask"),
            type=ir.TensorType(ir.DataType.INT64),
            shape=ir.Shape([batch, "total_sequence_length"]),
        )
        edit.model.graph.inputs.append(mask)
        edit.record_value(mask, "Input", "a new input")
        edit.note(
            f"The input {mask.name} is new. Feed it a one for each token so far, the new ones included. "
            "It marks the end of a static cache, and cannot hide padding."
        )
