"""The `fuse` pass."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from workbench.graph.editing import remove_dead
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.fuse import activations, cache_append, layers, norms, projections, rotary, swiglu
from workbench.passes.fuse.attention import fuse_attention
from workbench.passes.fuse.fusing import Fusing, Rule
from workbench.passes.options import option

# One walk each, in this order: a bias goes into the layer before it if it can, else into what follows.
_WALKS: tuple[dict[str, Rule], ...] = (
    layers.RULES,
    {**activations.RULES, **norms.RULES, "Add": rotary.match},
)


@dataclass(frozen=True)
class Fuse(Pass):
    """Merge the nodes of a norm, an activation, a rotary embedding or a bias into one operator."""

    name = "fuse"
    looks_for = frozenset({"BatchNormalization", "Conv", "MatMul", "Neg", *activations.RULES, *norms.RULES})
    recipe_order = 70
    tune_values: ClassVar = {}

    target: Literal["ort", "onnx"] = option(
        "ort",
        "ort may use ONNX Runtime's own operators. onnx uses only the standard ones of the model's opset.",
    )
    attention: bool = option(
        False,
        "Turn calls on a growing cache into ONNX's Attention, which is faster on the CPU. It needs opset 23.",
        rare=True,
    )

    def run(self, edit: Edit) -> None:
        if edit.opset < 7:
            edit.note("Nothing is fused below opset 7, where broadcasting had other rules.")
            return
        remove_dead(edit.model.graph)  # a dead reader would look like a reason to keep a value
        edit.facts.survey()
        fusing = Fusing(edit, contrib=self.target == "ort")
        for rules in _WALKS:
            fusing.apply(rules)
        projections.merge_siblings(fusing)
        if fusing.contrib:
            cache_append.fuse_appends(fusing)
            swiglu.fuse_gates(fusing)
        if self.attention:
            fuse_attention(edit)
