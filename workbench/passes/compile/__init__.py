"""The `compile` pass."""

from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from workbench import ops
from workbench.graph import provider_options, walk
from workbench.graph.editing import name_nodes, remove_dead, remove_dead_functions
from workbench.graph.inlining import inline_calls
from workbench.interface import ModelInterface
from workbench.ops.region.lower import OLDEST_OPSET
from workbench.ops.region.lower.call import RULES
from workbench.passes.base import Pass
from workbench.passes.compile import channels_last, weights
from workbench.passes.compile.outline import Outliner
from workbench.passes.compile.partition import Partition
from workbench.passes.compile.reading import Reading
from workbench.passes.edit import Edit
from workbench.passes.record import SKIPPED

LEFT_OUT = "workbench.left_out_of_regions"  # marks a skipped node for when the regions are made again


@dataclass(frozen=True)
class Compile(Pass):
    """Cut the graph into regions, each of which runs as one generated kernel on CUDA.

    A region becomes the call of a local function, so the file stays plain ONNX and holds no code.
    """

    name = "compile"
    looks_for = frozenset(op_type for _, op_type in RULES)
    recipe_order = 100
    tune_values: ClassVar = {}

    def keeps_regions(self) -> bool:
        return False

    def run(self, edit: Edit) -> None:
        model = edit.model
        if edit.opset < OLDEST_OPSET:
            edit.note(
                f"The model has opset {edit.opset}. Convert it to {OLDEST_OPSET} or later to compile it."
            )
            return
        for node in walk.nodes(model.graph):
            node.metadata_props.pop(LEFT_OUT, None)
        for node in edit.skipped:
            node.metadata_props[LEFT_OUT] = "1"
        is_decoder = ModelInterface(model).is_decoder
        joining = [
            key
            for key, function in model.functions.items()
            if (op := ops.op_of(function)) and op.joins_regions
        ]
        inline_calls(model, joining, but=edit.skipped)
        remove_dead(model.graph)
        edit.facts.forget()
        edit.facts.survey()
        reading = Reading(edit)
        if provider_options.recorded(model, "cuda").get("prefer_nhwc") == "1":
            channels_last.expose(reading)
        products = weights.turn(reading, dense_too=is_decoder)
        remove_dead(model.graph)
        outliner = Outliner(reading)
        for graph in list(walk.graphs(model.graph)):
            own = [node for node in products if node.graph is graph]
            outliner.write(graph, Partition(graph, reading).regions(own, side_by_side=is_decoder))
        channels_last.cancel(reading)
        model.graph.sort()


def compile_again(model: ir.Model) -> None:
    """For a private copy whose regions were written out, so that it could be changed."""
    left_out = [node for node in walk.nodes(model.graph) if LEFT_OUT in node.metadata_props]
    Compile().run(Edit(model, also_skipped={node.name or "": SKIPPED for node in left_out}))
    remove_dead(model.graph)
    remove_dead_functions(model)
    name_nodes(model.graph)
