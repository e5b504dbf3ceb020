"""Walking a model: its graphs, nodes and values, subgraphs included."""

from collections.abc import Iterator

import onnx_ir as ir

from workbench.graph import wiring

_GRAPH_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def is_op(node: ir.Node | None, *op_types: str, domain: str = "") -> bool:
    """Whether the node is one of these operators. It may be None."""
    return node is not None and node.domain == domain and node.op_type in op_types


def made_by(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that gives `value`, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.data.values():  # the wrapper is slow, and every walk comes here
        if attribute.type in _GRAPH_TYPES and not attribute.is_ref():
            yield from [attribute.value] if attribute.type == ir.AttributeType.GRAPH else attribute.value


def graphs(root: ir.Graph) -> Iterator[ir.Graph]:
    """`root` and the graphs nested in it, each before its children."""
    yield root
    for node in root:
        for subgraph in subgraphs(node):
            yield from graphs(subgraph)


def nodes(root: ir.Graph) -> Iterator[ir.Node]:
    """Every node in order of execution; a subgraph's nodes follow their owner."""
    for node in root:
        yield node
        for subgraph in subgraphs(node):
            yield from nodes(subgraph)


def values(root: ir.Graph) -> Iterator[ir.Value]:
    """Every value that `root` or a graph nested in it defines, once each."""
    for graph in graphs(root):
        yield from graph.inputs
        yield from (value for value in graph.initializers.values() if not value.is_graph_input())
        for node in graph:
            yield from node.outputs


def roots(model: ir.Model) -> list[ir.Graph]:
    """The main graph and the body of each local function."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Every stored tensor: initializers and the tensors of attributes."""
    for root in roots(model):
        for graph in graphs(root):
            yield from (v.const_value for v in graph.initializers.values() if v.const_value is not None)
        for node in nodes(root):
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.value


def optional_input(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def required_input(node: ir.Node, index: int) -> ir.Value:
    """An input that the operator's schema demands, and that loading has therefore checked."""
    value = node.inputs[index]
    assert value is not None, f"{node.name} lacks input {index}"
    return value


def is_used(value: ir.Value) -> bool:
    return wiring.use_count(value) > 0 or value.is_graph_output()


def is_in_file(value: ir.Value) -> bool:
    """An initializer, even one that a caller may override, or a Constant."""
    return value.is_initializer() or is_op(value.producer(), "Constant")


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """An initializer's or a Constant's tensor. onnx_ir's look-up renames it, though snapshots share it."""
    producer = value.producer()
    if producer is not None and is_op(producer, "Constant") and "value" in producer.attributes:
        return None if producer.attributes["value"].is_ref() else producer.attributes["value"].as_tensor()
    return ir.convenience.get_const_tensor(value)
