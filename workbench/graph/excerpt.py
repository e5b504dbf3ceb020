"""The neighbourhood of a node, as a small model to draw where the whole graph is too large."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import onnx
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.pieces import reads
from workbench.graph.writing import without_weights

MOST_READERS = 8  # of one value; more would fill the excerpt with one row of like nodes


@dataclass(frozen=True)
class Excerpt:
    proto: onnx.ModelProto  # without weights; each value that was cut is an input or an output
    nodes: tuple[str, ...]  # nearest to the centre first
    beyond: dict[str, str]  # for each value that was cut, a node on its far side


def excerpt(model: ir.Model, centre: ir.Node, size: int) -> Excerpt:
    """The `size` nodes nearest to `centre` in its own graph, which may be a subgraph, and their constants."""
    graph = centre.graph
    assert graph is not None
    nearest = list(itertools.islice(_by_distance(centre), size))
    sources = (value.producer() for node in nearest for value in reads(node))
    constants = (node for node in sources if node and walk.is_op(node, "Constant"))
    chosen = dict.fromkeys([*constants, *nearest])
    # Constants lead, since those of an enclosing graph have no place in this one's order.
    nodes = [*(n for n in chosen if n.graph is not graph), *(n for n in graph if n in chosen)]

    read = dict.fromkeys(v for node in nodes for v in reads(node) if v.producer() not in chosen)
    beyond = {value: producer for value in read if (producer := value.producer())}
    outputs = []
    for value in (value for node in nearest for value in node.outputs):
        outside = [reader for reader in _readers(value) if reader not in chosen]
        if outside or value.is_graph_output():
            outputs.append(value)
        if outside:
            beyond[value] = outside[0]

    view = ir.GraphView(
        [value for value in read if not value.is_initializer()],
        outputs,
        nodes=nodes,
        initializers=[value for value in read if value.is_initializer()],
        opset_imports=model.opset_imports,
        name=graph.name,
    )
    part = ir.Model(
        cast(ir.Graph, view),
        ir_version=model.ir_version,
        producer_name=model.producer_name,
        functions=list(model.functions.values()),
    )
    return Excerpt(
        without_weights(part),
        tuple(node.name or "" for node in nearest),
        {value.name or "": node.name or "" for value, node in beyond.items()},
    )


def _by_distance(centre: ir.Node) -> Iterator[ir.Node]:
    """A step costs more the more readers its value has, and the further it leaps in the order of execution.

    So neither a mask that all layers share nor a residual connection draws other layers in.
    """
    places = {node: place for place, node in enumerate(centre.graph or ())}
    order = itertools.count()
    queue, seen = [(0, next(order), centre)], set()
    while queue:
        distance, _, node = heapq.heappop(queue)
        if node in seen:
            continue
        seen.add(node)
        yield node
        steps = [(value, value.producer()) for value in reads(node)]
        steps += [(value, reader) for value in node.outputs for reader in _readers(value)[:MOST_READERS]]
        for value, other in steps:
            if other and other in places and not walk.is_op(other, "Constant"):
                cost = 3 * len(value.uses()) + abs(places[other] - places[node])
                heapq.heappush(queue, (distance + cost, next(order), other))


def _readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that read `value`. One inside a subgraph is stood for by the node that owns it."""
    graph = value.graph
    readers = list(value.consumers())
    if graph is None or all(reader.graph is graph for reader in readers):
        return readers
    owners = [node for node in graph if node not in readers and value in reads(node)]
    return [*(reader for reader in readers if reader.graph is graph), *owners]
