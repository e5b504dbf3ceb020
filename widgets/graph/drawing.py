"""What one pane draws: a whole graph, or the neighbourhood of a node."""

import hashlib
from dataclasses import dataclass, field

import onnx_ir as ir

from workbench.graph.excerpt import excerpt
from workbench.graph.writing import without_weights
from workbench.widgets.graph.netron import packed

WHOLE_GRAPH_LIMIT = 2000  # Netron takes seconds to lay out more nodes than this
NEIGHBOURS = 90


@dataclass(frozen=True)
class Drawing:
    model: ir.Model
    content: bytes
    nodes: tuple[str, ...] | None = None  # None for the whole main graph
    beyond: dict[str, str] = field(default_factory=dict)
    size: int = 0  # the most nodes that it could have held

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:16]


def drawing(
    model: ir.Model, centre: ir.Node | None, whole: bool, last: Drawing | None, stay: bool
) -> Drawing:
    """The drawing that shows `centre`. That is `last` if it is well inside, or with `stay` inside at all."""
    last = last if last and last.model is model else None
    if centre is None and last:
        return last
    centre = centre or next(iter(model.graph), None)
    if centre is None or (whole and centre.graph is model.graph):
        return last if last and last.nodes is None else Drawing(model, packed(without_weights(model)))
    size = WHOLE_GRAPH_LIMIT if whole else NEIGHBOURS
    if last and last.nodes and last.size == size and centre.name in last.nodes[: size if stay else size // 3]:
        return last
    part = excerpt(model, centre, size)
    return Drawing(model, packed(part.proto), part.nodes, part.beyond, size)
