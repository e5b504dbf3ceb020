"""What ONNX Runtime's CPU and CUDA providers take, following the order in which it places a node.

It looks for a kernel on CUDA, then on the CPU; then it writes the operator out if the standard defines it as
a function; and last it computes a float16 node in float32 on the CPU.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.summary import type_name
from workbench.runtime import old_releases
from workbench.targets import bodies, limits, registry
from workbench.targets.findings import Objection, operator_name
from workbench.targets.inlined import Inlined
from workbench.targets.limits import attribute


class SchemaArgument(NamedTuple):
    """An input or an output of a node, as its schema names it."""

    parameter: str  # of its type, such as T
    name: str
    dtype: ir.DataType
    is_allowed: bool  # by the schema

    def widened(self) -> "SchemaArgument":
        return self._replace(dtype=ir.DataType.FLOAT) if self.dtype == ir.DataType.FLOAT16 else self


def _unclipped(node: ir.Node, model: Inlined) -> Objection | None:
    extra = next(
        (name for name in ("clip", "activation_alpha", "activation_beta") if name in node.attributes), ""
    )
    return Objection("attribute", f"only without {extra}") if extra else None


_LIMITS = limits.table(
    ("RNN GRU LSTM", attribute("layout", 0)), ("com.microsoft.MatMulNBits", limits.zero_points(floats=True))
)
_CUDA_LIMITS = limits.table(
    ("ArgMax ArgMin", attribute("select_last_index", 0)),
    ("ConvTranspose", limits.even_pads),
    ("RNN GRU LSTM", _unclipped),
    ("GRU LSTM", attribute("activations", "Sigmoid", "Tanh")),
    ("GRU", attribute("linear_before_reset", 1, default=0)),
    ("LSTM", limits.no_input(7, "P")),
    ("LSTM", attribute("input_forget", 0)),
)
_CPU_LIMITS = limits.table(("com.microsoft.MatMulNBits", limits.silent(attribute("weight_prepacked", 0))))
_DROPPED = ("Identity", "Dropout")  # before nodes are placed, unless they give an output


@dataclass(frozen=True)
class ProviderRules:
    provider: str
    _by_body: dict[object, Objection | None] = field(default_factory=dict)

    @property
    def release(self) -> str:
        return f"ONNX Runtime {self._registry.version}"

    @property
    def source(self) -> str:
        return "its own kernel registry"

    @property
    def _registry(self) -> registry.Registry:
        return registry.registry(self.provider)

    def of_model(self, model: Inlined) -> list[Objection]:
        versions = (
            ("opset", model.opset, self._registry.newest_opset),
            ("IR version", model.model.ir_version, self._registry.newest_ir_version),
        )
        return [
            Objection("opset", f"The model has {what} {own}, and {self.release} reads up to {newest}.")
            for what, own, newest in versions
            if own > newest
        ]

    def of_call(self, call: ir.Node) -> None:
        """It writes every call out."""

    def of_node(self, node: ir.Node, model: Inlined) -> Objection | None:
        operator = operator_name(node)
        if operator == "Constant":
            return None
        opset = model.model.opset_imports.get(node.domain, 1)
        opset = opset if node.domain else min(opset, self._registry.newest_opset)
        schema = registry.schema(node.domain, node.op_type, opset)
        if schema is None or schema.deprecated:
            return _undefined(node, opset, schema)
        if flaw := _unknown_attribute(node, schema) or limits.first_broken(
            _LIMITS.get(operator, ()), node, model, "ONNX Runtime"
        ):
            return flaw
        bindings = list(_bindings(schema, node, model))
        if forbidden := next((bound for bound in bindings if not bound.is_allowed), None):
            what = f"{type_name(forbidden.dtype)} as {forbidden.name}"
            return Objection(
                "type", f"{operator} is not defined with {what} at opset {opset}.", dtype=forbidden.dtype
            )
        on_cuda = None
        if self.provider == "cuda":
            on_cuda = self._lack("cuda", operator, schema.since_version, bindings) or limits.first_broken(
                _CUDA_LIMITS.get(operator, ()), node, model, "CUDA"
            )
            if on_cuda is None:
                return None
        if flaw := limits.first_broken(_CPU_LIMITS.get(operator, ()), node, model, "The CPU provider"):
            return flaw
        for fault in old_releases.faults_of(node):
            if fault.effect != "on some inputs":
                return Objection("attribute", fault.sentence, fault.effect)
        on_cpu = self._lack("cpu", operator, schema.since_version, bindings)
        if on_cpu and bodies.is_function(node, opset):
            body = bodies.written_out(node, model, opset)
            return None if body is None else self._of_body(node, body)
        widened = [bound.widened() for bound in bindings]
        if on_cpu and self._lack("cpu", operator, schema.since_version, widened):
            first = on_cuda or on_cpu
            also = ", and the CPU has none either" if on_cuda else ""
            return first._replace(reason=f"{first.reason[:-1]}{also}, so the model will not load.")
        if on_cuda is None or _is_harmless_on_cpu(node, model):
            return None
        return on_cuda._replace(
            reason=f"{on_cuda.reason[:-1]}, so it falls back to the CPU.", effect="falls back"
        )

    def _lack(
        self, provider: str, operator: str, version: int, bindings: Sequence[SchemaArgument]
    ) -> Objection | None:
        who = "CUDA" if provider == "cuda" else "The CPU provider"
        kernels = self._registry.kernels[provider].get(operator, [])
        if not kernels:
            return Objection("operator", f"{who} has no kernel for {operator}.")
        if not (fitting := [kernel for kernel in kernels if kernel.covers(version)]):
            return Objection("opset", f"{who} has no kernel for {operator} as opset {version} defines it.")
        misfit = min((_misfits(kernel, bindings) for kernel in fitting), key=len)
        if not misfit:
            return None
        _, name, dtype, _ = misfit[0]
        return Objection(
            "type", f"{who} has no kernel for {operator} with {type_name(dtype)} as {name}.", dtype=dtype
        )

    def _of_body(self, node: ir.Node, body: ir.Model) -> Objection | None:
        key = ir.serde.serialize_model(body).SerializeToString()
        if key not in self._by_body:
            inner = Inlined(body)
            found = [objection for step in inner.nodes if (objection := self.of_node(step, inner))]
            self._by_body[key] = max(found, key=lambda one: one.effect == "refused", default=None)
        worst = self._by_body[key]
        return worst and worst._replace(reason=f"{node.op_type} is run as its parts. {worst.reason}")


def _undefined(node: ir.Node, opset: int, schema: Any) -> Objection:
    operator, first = operator_name(node), registry.first_opset(node.domain, node.op_type)
    if schema:
        return Objection("opset", f"{operator} was withdrawn in opset {schema.since_version}.")
    if first:
        return Objection("opset", f"{operator} came with opset {first}, but the model has opset {opset}.")
    return Objection(
        "operator", f"ONNX Runtime does not know {operator}. It needs a custom operator library."
    )


def _unknown_attribute(node: ir.Node, schema: Any) -> Objection | None:
    is_lenient = node.domain or "LayerNormalization" in node.op_type  # some schemas allow any attribute
    strange = [name for name in node.attributes if name not in schema.attributes and name[:2] != "__"]
    if is_lenient or not strange:
        return None
    return Objection("attribute", f"{node.op_type} has no attribute {strange[0]} at the model's opset.")


def _bindings(schema: Any, node: ir.Node, model: Inlined) -> Iterator[SchemaArgument]:
    for formals, values in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
        for position, value in enumerate(values if formals else ()):
            formal = formals[min(position, len(formals) - 1)]
            is_checked = position < len(formals) or formal.isHomogeneous
            if is_checked and value is not None and value.name != "" and (dtype := model.dtype(value)):
                yield SchemaArgument(
                    formal.typeStr, formal.name, dtype, f"tensor({dtype.name.lower()})" in formal.types
                )


def _misfits(kernel: registry.RegisteredKernel, bindings: Sequence[SchemaArgument]) -> list[SchemaArgument]:
    return [
        bound
        for bound in bindings
        if (allowed := kernel.types.get(bound.parameter, kernel.types.get(bound.name))) is not None
        and bound.dtype.name.lower() not in allowed
    ]


def _is_harmless_on_cpu(node: ir.Node, model: Inlined) -> bool:
    """The runtime folds constants and drops no-ops, and keeps arithmetic on sizes on the CPU by choice."""
    is_folded = all(map(model.facts.is_constant, node.outputs)) and node.op_type != "DequantizeLinear"
    is_dropped = walk.is_op(node, *_DROPPED) and not any(value.is_graph_output() for value in node.outputs)
    return is_folded or is_dropped or model.is_size_arithmetic(node)
