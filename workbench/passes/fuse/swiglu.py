"""The Split, SiLU and Mul after stacked gate and up layers become one SwiGLU call.

Only a model that needs the kernel library anyway, for its AppendHeads calls, gets it.
"""

import onnx_ir as ir

from workbench.graph import append_call, walk
from workbench.graph.builder import Builder
from workbench.graph.editing import Names
from workbench.graph.flash_call import DOMAIN
from workbench.graph.swiglu_call import KERNEL_NAME
from workbench.graph.walk import made_by
from workbench.passes.fuse.fusing import CONTRIB, Fusing, Fusion, either_way, leak


def fuse_gates(fusing: Fusing) -> None:
    graph = fusing.edit.model.graph
    if any(map(append_call.is_append_call, graph)):
        for node in [node for node in graph if walk.is_op(node, "Mul")]:
            fusing.offer(node, _match)


def _match(mul: ir.Node, fusing: Fusing) -> Fusion | None:
    for gated, up in either_way(mul):
        silu, split = gated.producer(), made_by(up, "Split")
        if silu and split and _is_silu(silu) and list(split.outputs) == [silu.inputs[0], up]:
            return _fusion(split, silu, mul, fusing)
    return None


def _is_silu(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (CONTRIB, "QuickGelu") and node.attributes.get_float("alpha") == 1


def _fusion(split: ir.Node, silu: ir.Node, mul: ir.Node, fusing: Fusing) -> Fusion | None:
    facts, model, nodes = fusing.facts, fusing.edit.model, [split, silu, mul]
    stacked, (gate, up) = walk.required_input(split, 0), map(facts.shape, split.outputs)
    halves = gate == up and len(gate or ()) == 3 and split.attributes.get_int("axis", 0) in (-1, 2)
    if not halves or facts.dtype(stacked) not in append_call.KERNEL_TYPES or leak(nodes, mul.outputs[0]):
        return None

    def write(build: Builder) -> ir.Value:
        if (DOMAIN, KERNEL_NAME, "") not in model.functions:
            model.functions[DOMAIN, KERNEL_NAME, ""] = _function(fusing.opset)
        return build.op(KERNEL_NAME, stacked, domain=DOMAIN)

    return Fusion("Fused into SwiGLU", nodes, mul.outputs[0], write)


def _function(opset: int) -> ir.Function:
    stacked, summary = ir.Value(name="gate_and_up"), "SiLU of the first half, times the second."
    imports = {"": opset, CONTRIB: 1}
    graph = ir.Graph([stacked], [], nodes=[], opset_imports=imports, name=KERNEL_NAME, doc_string=summary)
    b = Builder(graph, opset=opset, names=Names([stacked.name]), stem="")
    gate, up = b.node("Split", stacked, outputs=2, axis=2, num_outputs=2 if opset >= 18 else None).outputs
    graph.outputs.append(b.op("Mul", b.op("QuickGelu", gate, domain=CONTRIB, alpha=1.0), up))
    return ir.Function(DOMAIN, KERNEL_NAME, graph=graph, attributes=[])
