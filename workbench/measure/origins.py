"""Which node of a model stands behind each node that ONNX Runtime runs, after its fusions and inlining."""

from collections import deque

import onnx_ir as ir

from workbench.graph import pieces, walk

_HEAVY = ("Conv", "ConvTranspose", "MatMul", "Gemm", "MatMulNBits", "MatMulInteger", "Einsum")
_RETYPED = "InsertedPrecisionFreeCast_"  # the CPU provider's fp32 twin of an fp16 tensor
_BLOCKED = "_nchwc"  # its convolutions in a blocked layout are named after the tensor that they gave


def origins(model: ir.Model, optimized: ir.Model) -> dict[str, str]:
    """By the name of each node of `optimized`.

    A node that has kept its name is itself. A fusion is the heaviest node that it took in, or the last.
    Anything else, such as a copy or a part of a function's body, belongs to a known node that it feeds.
    """
    nodes = {node.name: node for node in walk.nodes(model.graph)}
    found: dict[ir.Node, ir.Node] = {}
    for graph in walk.graphs(optimized.graph):
        found |= _in_graph(graph, model, nodes)
    return {node.name or "": source.name or "" for node, source in found.items()}


def _in_graph(graph: ir.Graph, model: ir.Model, nodes: dict[str | None, ir.Node]) -> dict[ir.Node, ir.Node]:
    found = {node: nodes[node.name] for node in graph if node.name in nodes}
    # The branches of an If may use the same names for their tensors: those of this one count.
    makers = [*nodes.values(), *(n for twin in {one.graph for one in found.values()} for n in twin or ())]
    values = {value.name: value for node in makers for value in node.outputs}

    def results(node: ir.Node) -> list[ir.Value]:
        names = [(value.name or "").removeprefix(_RETYPED) for value in node.outputs]
        if (node.name or "").endswith(_BLOCKED):
            names.insert(0, (node.name or "").removesuffix(_BLOCKED))
        return [values[name] for name in names if name and name in values]

    kept = {value for node in graph for value in results(node)}
    named = set(found.values())
    for node in graph:
        if node not in found and (given := results(node)) and (last := given[0].producer()):
            inside = pieces.ancestors(pieces.computed_reads(last), kept.__contains__) - named
            heavy = sorted((one for one in inside if one.op_type in _HEAVY), key=lambda one: one.name or "")
            is_fusion = last.op_type not in _HEAVY and last.op_identifier() not in model.functions
            found[node] = heavy[0] if heavy and is_fusion else last
    pending = deque(node for node in graph if node in found)
    while pending:
        reader = pending.popleft()
        for maker in reader.predecessors():
            if maker not in found and maker.graph is graph:
                found[maker] = found[reader]
                pending.appendleft(maker)
    return found
