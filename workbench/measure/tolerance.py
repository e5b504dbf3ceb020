"""How far two models may differ and still count as the same.

An output earns a wider tolerance than fp32's only from a coarser computation that really feeds it.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import onnx_ir as ir

from workbench.errors import WorkbenchError, check_amount
from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.measure import lossy_nodes
from workbench.model import Model
from workbench.passes import BUILT_IN
from workbench.passes.base import Pass
from workbench.recipes import parse_pass


class Limit(NamedTuple):
    rel_l2: float
    basis: str


FLOAT32 = 1e-4
WIDEST = 0.3
_EXACT = Limit(FLOAT32, "fp32 rounding")
_ROUNDING = {
    ir.DataType.BFLOAT16: Limit(5e-2, "bf16 rounding"),
    ir.DataType.FLOAT16: Limit(1e-2, "fp16 rounding"),
}
# There a difference in the last bit can move a value by a whole quantisation step.
_QUANTIZED_ACTIVATIONS = Limit(5e-2, "8-bit activations")
# Some layers' values are small and noisy, and count only through the logits. All zeros would be off by 1.
_CACHE_FACTOR, _MOST_IN_A_CACHE = 3, 0.9


@dataclass(frozen=True)
class Tolerance:
    rel_l2: float  # the widest of any output but a cache
    basis: str
    may_widen: bool = False  # to what rounding alone does to the original
    is_lossy: bool = False
    exceptions: Mapping[str, Limit] = field(default_factory=dict)  # the outputs that have another one
    passes: tuple[str, ...] = ()  # those that it was worked out for, in text form
    is_asked: bool = False

    def of(self, output: str) -> Limit:
        return self.exceptions.get(output, Limit(self.rel_l2, self.basis))

    def unless_asked(self, rel_l2: float | None) -> "Tolerance":
        """The user's own tolerance, where there is one, holds for every output."""
        check_amount("tolerance", rel_l2)
        return self if rel_l2 is None else Tolerance(rel_l2, "as asked", passes=self.passes, is_asked=True)

    def widened(self, rounding_noise: float) -> "Tolerance":
        limit = min(2 * rounding_noise, WIDEST)
        basis = f"rounding alone moves the quantised original by {rounding_noise:.2g}"
        return replace(self, rel_l2=limit, basis=basis, may_widen=False) if limit > self.rel_l2 else self


def default_tolerance(before: Model, after: Model) -> Tolerance:
    """For each output, the coarsest of the types that it is computed in, and of what the passes may lose."""
    quantizers = [
        node
        for node in walk.nodes(before.ir.graph)
        if any(map(lossy_nodes.quantizes_activations, lossy_nodes.with_inner_nodes(node, before.ir)))
    ]
    losses = list(_losses(before, after))
    fed = [
        _fed(before.ir, dict(_roundings(before.ir))),
        _fed(after.ir, dict(_roundings(after.ir))),
        _fed(before.ir, {v: _QUANTIZED_ACTIVATIONS for node in quantizers for v in node.outputs}),
        *losses,
    ]
    names = [value.name or "" for value in before.ir.graph.outputs]
    limits = {name: max([_EXACT, *(one[name] for one in fed if name in one)]) for name in names}
    widest = max(limits.values(), default=_EXACT)
    for present in before.interface.cache.names.values() if any(losses) else ():
        if lost := max((one[present] for one in losses if present in one), default=None):
            limit = Limit(
                min(_CACHE_FACTOR * lost.rel_l2, _MOST_IN_A_CACHE), f"{lost.basis}, and this is a cache"
            )
            limits[present] = max(limits[present], limit)
    return Tolerance(
        *widest,
        may_widen=bool(quantizers),
        is_lossy=any(losses),
        exceptions={name: limit for name, limit in limits.items() if limit != widest},
        passes=after.passes_since(before),
    )


def _losses(before: Model, after: Model) -> Iterator[dict[str, Limit]]:
    """For each lossy pass, what it allows by output. A saved file names a pass even if that did nothing."""
    lost_nothing = [step.text for step in after.steps if not step.lossy]
    for text in after.passes_since(before):
        if text in lost_nothing:
            lost_nothing.remove(text)
            continue
        try:
            applied = parse_pass(text)
        except WorkbenchError:  # a later version's pass gets no allowance
            continue
        if (loss := applied.expected_loss()) is None:
            continue
        basis = f"{applied.name} is lossy"
        if type(applied) in BUILT_IN:
            nodes = lossy_nodes.newly_quantized(before.ir, after.ir)
            yield _fed(
                after.ir, {v: Limit(_loss_at(n, applied, loss), basis) for n in nodes for v in n.outputs}
            )
        else:  # where a user's own pass loses something is not known
            yield {value.name or "": Limit(loss, basis) for value in after.ir.graph.outputs}


def _loss_at(node: ir.Node, applied: Pass, loss: float) -> float:
    """A layer of 8 bits does not earn what a pass may lose at 2."""
    with contextlib.suppress(WorkbenchError):
        if "bits" in applied.options() and "bits" in node.attributes:
            like_this = type(applied).from_settings({"bits": node.attributes.get_int("bits")})
            return min(loss, like_this.expected_loss() or loss)
    return loss


def _roundings(model: ir.Model) -> Iterator[tuple[ir.Value, Limit]]:
    """The activations of a narrow type. A narrow type that only stores constants rounds nothing."""
    facts, varying = Facts(model), {value for value in model.graph.inputs if not value.is_initializer()}
    for node in walk.nodes(model.graph):
        if any(walk.subgraphs(node)) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            if node.op_identifier() in model.functions:
                for dtype in _ROUNDING.keys() & set(_types_inside(node, model, facts)):
                    yield from ((value, _ROUNDING[dtype]) for value in node.outputs)
    types = {value: facts.dtype(value) for value in varying}
    yield from ((value, _ROUNDING[held]) for value, held in types.items() if held and held in _ROUNDING)


def _types_inside(call: ir.Node, model: ir.Model, facts: Facts) -> Iterator[int | None]:
    """Those that its body casts to, and those of the inputs that it reads without a Cast."""
    casts = (node for node in lossy_nodes.with_inner_nodes(call, model) if walk.is_op(node, "Cast"))
    yield from (cast.attributes["to"].value for cast in casts)
    for given, formal in zip(call.inputs, model.functions[call.op_identifier()].inputs, strict=False):
        if given and not all(walk.is_op(reader, "Cast") for reader in formal.consumers()):
            yield facts.dtype(given)


def _fed(model: ir.Model, sources: Mapping[ir.Value, Limit]) -> dict[str, Limit]:
    """The outputs that these values feed, each with the widest limit among those."""
    reached = dict(sources)

    def spread(read: list[ir.Value | None], results: list[ir.Value]) -> None:
        if limits := [reached[value] for value in read if value in reached]:
            reached.update({value: max(*limits, reached.get(value, _EXACT)) for value in results})

    def follow(graph: ir.Graph) -> None:
        for node in graph:
            bodies = list(walk.subgraphs(node))
            for body in bodies:
                spread([*node.inputs], [*body.inputs])
                follow(body)
            if walk.is_op(node, "If"):
                for result, *ends in zip(node.outputs, *(body.outputs for body in bodies), strict=False):
                    spread([*node.inputs, *ends], [result])
            elif not walk.is_op(node, "Shape", "Size"):
                spread([*node.inputs, *(end for body in bodies for end in body.outputs)], [*node.outputs])

    if sources:
        follow(model.graph)
    return {value.name or "": reached[value] for value in model.graph.outputs if value in reached}
