"""Naming calls, and giving each the function that computes it."""

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.calls import DOMAIN, PORTABLE
from workbench.graph.editing import Names
from workbench.graph.facts import Facts
from workbench.ops.spec import WrittenOp

FUNCTIONS_SINCE = 8  # the IR version


class Binder:
    """Calls with equal signatures share a function. The names of `rebinding` are free to be used again."""

    def __init__(self, model: ir.Model, facts: Facts, rebinding: Collection[ir.Node] = ()) -> None:
        self._model, self._facts, chosen = model, facts, set(rebinding)
        others = (node for root in walk.roots(model) for node in walk.nodes(root) if node not in chosen)
        self._taken = {node.op_type for node in others if node.domain == DOMAIN}
        self._names: dict[Hashable, str] = {}

    def bind(self, call: ir.Node, op: WrittenOp, signature: Hashable = None) -> str | None:
        """Gives a sentence for the user where the call cannot have the kernel."""
        obstacle = op.obstacle(call, self._facts)
        key = op.name, signature, obstacle
        if key not in self._names:
            portable = op.name + PORTABLE
            numbered = (f"{portable}_{number}" for number in itertools.count(2))
            names = itertools.chain([] if obstacle else op.kernel_names, [portable], numbered)
            # With no signature, one body serves every call, so a name that is taken can be shared.
            name = self._names[key] = next(n for n in names if signature is None or n not in self._taken)
            self._taken.add(name)
            attach(self._model, op.body(name, signature, self._model.opset_imports[""]))
        call.domain, call.op_type, call.overload = DOMAIN, self._names[key], ""
        if op.answers_to(call.op_type):
            return None
        why = obstacle or f"the kernel answers to {op.most_bodies} kinds of call in one model"
        return f"{call.op_type} runs as standard operators on CUDA too, since {why}."


def attach(model: ir.Model, function: ir.Function) -> None:
    model.functions[function.identifier()] = function
    for domain, version in {DOMAIN: 1, **function.opset_imports}.items():
        model.opset_imports.setdefault(domain, version)
    # Before version 10, onnx_ir warns at each save of a body that leaves an output out.
    leaves_out = any(not value.name for node in function for value in node.outputs)
    model.ir_version = max(model.ir_version, 10 if leaves_out else FUNCTIONS_SINCE)


class Body:
    """A function that is being written."""

    def __init__(self, name: str, labels: Sequence[str], opset: int, summary: str) -> None:
        self.names = Names()
        self.inputs = [ir.Value(name=self.names.fresh(label)) for label in labels]
        self.graph = ir.Graph(
            self.inputs, [], nodes=[], opset_imports={"": opset}, name=name, doc_string=summary
        )
        self.build = Builder(self.graph, opset=opset, names=self.names, stem="", constant_nodes=True)

    def finish(
        self, outputs: Sequence[ir.Value], attributes: Mapping[str, ir.AttributeType] | None = None
    ) -> ir.Function:
        self.graph.outputs.extend(outputs)
        for node in self.graph:
            self.graph.opset_imports.setdefault(node.domain, 1)
        for value in walk.values(self.graph):
            value.type = value.shape = None  # before IR version 10, a function has nowhere to keep them
        declared = [ir.Attr(key, kind, None) for key, kind in (attributes or {}).items()]
        return ir.Function(DOMAIN, self.graph.name or "", graph=self.graph, attributes=declared)
