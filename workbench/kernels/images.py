"""Which compiled forms of the kernels a model needs."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from workbench import ops
from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.ops.spec import FusedOp, Registration, Variant

__all__ = ["Variant", "kernel_variants", "registrations_for", "usual_variants"]


def kernel_variants(model: ir.Model) -> frozenset[Variant]:
    """Those of the calls that a kernel takes over."""
    facts = Facts(model)
    calls = (node for root in walk.roots(model) for node in walk.nodes(root) if ops.has_kernel(node))
    return frozenset(
        variant for call in calls if (op := ops.op_of(call)) for variant in op.variants(call, facts, model)
    )


def usual_variants() -> list[Variant]:
    return [variant for op in ops.OPERATORS for variant in op.usual_variants()]


def registrations_for(
    architectures: Iterable[int], variants: Collection[Variant]
) -> dict[FusedOp, list[Registration]]:
    """An operator with no variant is left out, so its calls run as their bodies."""
    newest_first = sorted(set(architectures), reverse=True)
    own = {op: sorted({v for v in variants if v.op == op.name}, key=repr) for op in ops.OPERATORS}
    return {op: op.registrations(found, newest_first) for op, found in own.items() if found}
