"""The `lower` pass: `spellings` and `embeddings` rewrite single nodes, and `opsets` lowers the opset."""

from dataclasses import dataclass
from typing import Literal

from workbench.graph import walk
from workbench.graph.editing import remove_dead, remove_dead_functions
from workbench.graph.inlining import inline_calls
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.lower import embeddings, opsets, spellings
from workbench.passes.options import option
from workbench.passes.record import SKIPPED


@dataclass(frozen=True)
class Lower(Pass):
    """Write the model in the plain forms that vendors' compilers read.

    Local functions are written out, and a few com.microsoft operators get the spelling that MIGraphX needs.
    """

    name = "lower"
    sees_regions = True

    opset: int | Literal["keep"] = option(
        "keep",
        "Convert the model down to this opset, unless an operator needs a later one.",
        minimum=opsets.OLDEST,
        stops=("keep", *range(opsets.OLDEST, opsets.NEWEST)),
    )

    def run(self, edit: Edit) -> None:
        _inline(edit)
        rest = edit.fresh()  # which knows the bodies' nodes
        rest.each_match(embeddings.match, embeddings.rewrite)
        rest.each_match(spellings.match, spellings.rewrite)
        if self.opset != "keep" and rest.opset > self.opset:
            opsets.lower(rest, self.opset)
        edit.rewritten += rest.rewritten
        edit.rewritten_nodes |= rest.rewritten_nodes
        edit.declined += rest.declined
        edit.notes += rest.notes


def _inline(edit: Edit) -> None:
    model = edit.model
    calls = [node for node in walk.nodes(model.graph) if node.op_identifier() in model.functions]
    if not calls:
        return
    inline_calls(model, set(model.functions), but=edit.skipped)
    for call in calls:
        if call.graph is None:
            edit.record(call, "written out as the nodes of its body")
        elif edit.skips(call):
            edit.decline(call, SKIPPED)
        else:
            edit.decline(call, "Its function takes a subgraph, or means something else at the model's opset.")
    remove_dead(model.graph)
    remove_dead_functions(model)
