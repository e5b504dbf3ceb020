"""The `provider-options` pass."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import onnx_ir as ir

from workbench.graph import provider_options, walk
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.options import option

# The layout changes before the first convolution and after the last, which a few do not pay for.
FEWEST_CONVOLUTIONS = 3


@dataclass(frozen=True)
class ProviderOptions(Pass):
    """Record the CUDA provider's options that make convolutions faster.

    The graph stays as it is. The options go into the model's metadata, where `session` and every
    measurement find them. "auto" turns an option on for a model with several convolutions of images.
    """

    name = "provider-options"
    recipe_order = 65
    tune_values: ClassVar = {"prefer_nhwc": ("true", "false"), "fuse_conv_bias": ("true", "false")}

    prefer_nhwc: Literal["auto", "true", "false"] = option(
        "auto", "Keep the channels of images in the last axis, which is faster on tensor cores."
    )
    fuse_conv_bias: Literal["auto", "true", "false"] = option(
        "auto", "Add a convolution's bias inside the convolution's own kernel."
    )

    def run(self, edit: Edit) -> None:
        nodes = (node for root in walk.roots(edit.model) for node in walk.nodes(root))
        convolutions = [node for node in nodes if node.op_type in ("Conv", "ConvTranspose", "FusedConv")]
        if not convolutions:
            return
        is_convolutional = sum(map(_is_of_images, convolutions)) >= FEWEST_CONVOLUTIONS
        chosen = {
            name: "1"
            for name, value in self.settings().items()
            if value == "true" or (value == "auto" and is_convolutional)
        }
        if chosen == provider_options.recorded(edit.model, "cuda"):
            return
        if skipped := next(filter(edit.skips, convolutions), None):
            edit.decline(skipped, "It is listed in skip, and the options would hold for every convolution.")
            return
        provider_options.record(edit.model, "cuda", chosen)
        listed = " and ".join(chosen) or "no options"
        edit.record(convolutions[0], f"On CUDA, this and all other convolutions run with {listed}")
        if chosen:
            edit.note(f"Outside ONNX Workbench, give the CUDA provider these options yourself: {chosen}.")


def _is_of_images(node: ir.Node) -> bool:
    weights = node.inputs[1] if len(node.inputs) > 1 else None
    if weights is not None and weights.shape is not None:
        return len(weights.shape) == 4
    return len(node.attributes.get_ints("kernel_shape", ())) == 2
