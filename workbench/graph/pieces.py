"""Taking a graph apart into pieces that run by themselves."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import Names, remove


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """The node's inputs, and what its subgraphs take from outside."""
    yield from filter(None, node.inputs)
    for subgraph in walk.subgraphs(node):
        own = set(walk.values(subgraph))
        yield from (v for inner in walk.nodes(subgraph) for v in inner.inputs if v and v not in own)


def computed_reads(node: ir.Node) -> list[ir.Value]:
    """What the node reads, less what the file holds."""
    return [value for value in dict.fromkeys(reads(node)) if not walk.is_in_file(value)]


def ancestors(values: Iterable[ir.Value], is_given: Callable[[ir.Value], bool]) -> set[ir.Node]:
    """The nodes that compute these values from given ones. Constants are left out."""
    found, pending = set(), [value for value in values if not walk.is_in_file(value)]
    while pending:
        value = pending.pop()
        if (node := value.producer()) and node not in found and not is_given(value):
            found.add(node)
            pending += computed_reads(node)
    return found


def schedule(graph: ir.Graph) -> list[ir.Node]:
    """The nodes but the Constants, in the graph's order, except that work on weights waits until needed.

    Many files dequantise or transpose all their weights first.
    """
    order: dict[ir.Node, None] = {}
    places = {node: place for place, node in enumerate(graph)}

    def is_ready(value: ir.Value) -> bool:
        return value.producer() is None or value.producer() in order

    varying = {value for value in graph.inputs if not walk.is_in_file(value)}
    for node in graph:
        if not varying.isdisjoint(reads(node)):
            varying.update(node.outputs)
        if any(value in varying or value.is_graph_output() for value in node.outputs):
            order |= dict.fromkeys(sorted(ancestors(node.outputs, is_ready), key=places.__getitem__))
    return list(order)


def piece(
    model: ir.Model, nodes: Sequence[ir.Node], inputs: Iterable[ir.Value], outputs: Iterable[ir.Value]
) -> ir.Model:
    """A view of these nodes as a model to save, with the weights and Constants that they read."""
    read = dict.fromkeys(value for node in nodes for value in reads(node))
    constants = [node for value in read if (node := value.producer()) and walk.is_op(node, "Constant")]
    view = ir.GraphView(
        list(inputs),
        list(outputs),
        nodes=[*constants, *nodes],
        initializers=[value for value in read if value.is_initializer()],
        opset_imports=model.opset_imports,
        name=model.graph.name or "piece",
    )
    return ir.Model(
        cast(ir.Graph, view),
        ir_version=max(model.ir_version, 4),  # before that, initializers had to be inputs
        functions=list(model.functions.values()),
    )


def inline_branch(node: ir.Node, taken: bool, names: Names) -> None:
    """Put one branch in the place of an If. Its values keep their names unless `names` has given them out."""
    graph, branch = node.graph, node.attributes["then_branch" if taken else "else_branch"].as_graph()
    assert graph is not None
    results, inner, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(inner)
    own = {*weights, *(value for one in inner for value in one.outputs)}
    adopted = {}
    for result, output in zip(results, node.outputs, strict=True):
        if result not in own or walk.is_in_file(result) or result in weights or result in adopted:
            inner.append(ir.node("Identity", [result], name=node.name))
            result = inner[-1].outputs[0]
        adopted[result] = output
    for value in (*weights, *(value for one in inner for value in one.outputs)):
        if value in adopted:
            value.name = adopted[value].name
        elif value.name:
            value.name = names.fresh(value.name)
    for weight in weights:
        graph.register_initializer(weight)
    graph.insert_before(node, inner)
    for result, output in adopted.items():
        output.replace_all_uses_with(result, replace_graph_outputs=True)
    remove(node)
