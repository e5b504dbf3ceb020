"""How far two models may differ and still count as the same."""

import contextlib
from dataclasses import dataclass, replace

import onnx_ir as ir

from workbench.errors import WorkbenchError, check_amount
from workbench.graph import nbits, walk
from workbench.graph.facts import Facts
from workbench.model import Model
from workbench.recipes import parse_pass

FLOAT32 = 1e-4
WIDEST = 0.3
_ROUNDING = {ir.DataType.BFLOAT16: (5e-2, "bf16 rounding"), ir.DataType.FLOAT16: (1e-2, "fp16 rounding")}
_ACTIVATION_QUANTIZERS = ("DynamicQuantizeLinear", "QuantizeLinear", "DynamicQuantizeMatMul", "QAttention")


@dataclass(frozen=True)
class Tolerance:
    rel_l2: float
    basis: str
    may_widen: bool = False  # to what rounding alone does to the original
    is_lossy: bool = False

    def widened(self, rounding_noise: float) -> "Tolerance":
        limit = min(2 * rounding_noise, WIDEST)
        basis = f"rounding alone moves the quantised original by {rounding_noise:.2g}"
        return Tolerance(limit, basis) if limit > self.rel_l2 else self


def asked_for(rel_l2: float | None) -> Tolerance | None:
    check_amount("tolerance", rel_l2)
    return None if rel_l2 is None else Tolerance(rel_l2, "as asked")


def default_tolerance(before: Model, after: Model) -> Tolerance:
    """The coarsest of the types that either computes in, and of what the passes admit to losing."""
    candidates = [Tolerance(FLOAT32, "fp32 rounding")]
    types = _computing_types(before.ir) | _computing_types(after.ir)
    candidates += [Tolerance(*rounding) for dtype, rounding in _ROUNDING.items() if dtype in types]
    if quantizes := any(map(_quantizes_activations, walk.nodes(before.ir.graph))):
        # There a difference in the last bit can move a value by a whole quantisation step.
        candidates.append(Tolerance(5e-2, "8-bit activations"))
    lost_nothing = [step.text for step in after.steps if not step.lossy]
    for text in after.passes_since(before):
        if text in lost_nothing:
            lost_nothing.remove(text)
            continue
        with contextlib.suppress(WorkbenchError):  # a later version's pass gets no allowance
            if (loss := (applied := parse_pass(text)).expected_loss()) is not None:
                candidates.append(Tolerance(loss, f"{applied.name} is lossy", is_lossy=True))
    return replace(max(candidates, key=lambda tolerance: tolerance.rel_l2), may_widen=quantizes)


def _computing_types(model: ir.Model) -> set[ir.DataType | None]:
    """The types of the activations. A narrow type that only stores constants rounds nothing."""
    facts, varying = Facts(model), {value for value in model.graph.inputs if not value.is_initializer()}
    for node in walk.nodes(model.graph):
        if any(walk.subgraphs(node)) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return set(map(facts.dtype, varying))


def _quantizes_activations(node: ir.Node) -> bool:
    is_int8_nbits = nbits.is_nbits(node) and node.attributes.get_int("accuracy_level", 0) == 4
    return is_int8_nbits or node.op_type in _ACTIVATION_QUANTIZERS
