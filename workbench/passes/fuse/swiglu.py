"""The Split, SiLU and Mul after stacked gate and up layers become one SwiGLU call.

Only a model that needs the kernel library anyway, for its AppendHeads calls, gets it.
"""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.calls import DOMAIN
from workbench.graph.walk import made_by
from workbench.ops.append_heads import APPEND_HEADS
from workbench.ops.swiglu import SWIGLU
from workbench.passes.calls import bind
from workbench.passes.fuse.fusing import CONTRIB, Fusing
from workbench.passes.matching import Fusion, either_way, read_elsewhere


def fuse_gates(fusing: Fusing) -> None:
    graph = fusing.edit.model.graph
    if any(map(APPEND_HEADS.is_call, graph)):
        fusing.apply({"Mul": _match})
        bind(fusing.edit, dict.fromkeys(filter(SWIGLU.is_call, graph)))


def _match(mul: ir.Node, fusing: Fusing) -> Fusion | None:
    for gated, up in either_way(mul):
        silu, split = gated.producer(), made_by(up, "Split")
        if silu and split and _is_silu(silu) and list(split.outputs) == [silu.inputs[0], up]:
            return _fusion(split, silu, mul, fusing)
    return None


def _is_silu(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (CONTRIB, "QuickGelu") and node.attributes.get_float("alpha") == 1


def _fusion(split: ir.Node, silu: ir.Node, mul: ir.Node, fusing: Fusing) -> Fusion | None:
    facts, nodes = fusing.facts, [split, silu, mul]
    stacked, (gate, up) = walk.required_input(split, 0), map(facts.shape, split.outputs)
    halves = gate == up and len(gate or ()) == 3 and split.attributes.get_int("axis", 0) in (-1, 2)
    if not halves or facts.dtype(stacked) not in SWIGLU.types or read_elsewhere(nodes, mul.outputs[0]):
        return None

    def write(build: Builder) -> ir.Value:
        return build.op(SWIGLU.name, stacked, domain=DOMAIN)

    return Fusion("Fused into SwiGLU", nodes, mul.outputs[0], write)
