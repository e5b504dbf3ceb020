"""What ONNX Runtime's CPU and CUDA providers take, following the order in which it places a node.

It looks for a kernel on CUDA, then on the CPU; then it writes the operator out if the standard defines it as
a function; and last it computes a float16 node in float32 on the CPU.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from workbench.graph import walk
from workbench.targets import limits, registry
from workbench.targets.findings import Objection, operator_name, type_name
from workbench.targets.inlined import Inlined
from workbench.targets.limits import attribute

Binding = tuple[str, str, ir.DataType]  # an input's or output's type parameter, its name, and its type


def _even_pads(node: ir.Node, model: Inlined) -> Objection | None:
    pads = list(node.attributes.get_ints("pads") or ())
    is_even = pads[: len(pads) // 2] == pads[len(pads) // 2 :]
    return None if is_even else Objection("attribute", "only with the same pads at both ends")


def _unclipped(node: ir.Node, model: Inlined) -> Objection | None:
    extra = next(
        (name for name in ("clip", "activation_alpha", "activation_beta") if name in node.attributes), ""
    )
    return Objection("attribute", f"only without {extra}") if extra else None


_CUDA_LIMITS = limits.table(
    ("RNN GRU LSTM", _unclipped),
    ("GRU LSTM", attribute("activations", "Sigmoid", "Tanh")),
    ("GRU LSTM", limits.no_input(7, "P")),
    ("LSTM", attribute("input_forget", 0)),
)
_DROPPED = ("Identity", "Dropout")  # before nodes are placed, unless they give an output


@dataclass(frozen=True)
class Runtime:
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

    def of_node(self, node: ir.Node, model: Inlined) -> Objection | None:
        operator = operator_name(node)
        if operator == "Constant":
            return None
        opset = model.model.opset_imports.get(node.domain, 1)
        opset = opset if node.domain else min(opset, self._registry.newest_opset)
        schema = registry.schema(node.domain, node.op_type, opset)
        if schema is None or schema.deprecated:
            return _undefined(node, opset, schema)
        bindings = list(_bindings(schema, node, model))
        on_cuda = None
        if self.provider == "cuda":
            on_cuda = self._lack("cuda", operator, schema.since_version, bindings) or limits.first_broken(
                _CUDA_LIMITS.get(operator, ()), node, model, "CUDA"
            )
            if on_cuda is None:
                return None
        on_cpu = self._lack("cpu", operator, schema.since_version, bindings)
        if on_cpu and (body := _as_function(node, model, opset)):
            return self._of_body(node, body)
        widened = [(*names, ir.DataType.FLOAT if t == ir.DataType.FLOAT16 else t) for *names, t in bindings]
        if on_cpu and self._lack("cpu", operator, schema.since_version, widened):  # type: ignore[arg-type]
            first = on_cuda or on_cpu
            also = ", and the CPU has none either" if on_cuda else ""
            return first._replace(reason=f"{first.reason[:-1]}{also}, so the model will not load.")
        if on_cuda is None or _is_harmless_on_cpu(node, model):
            return None
        return on_cuda._replace(reason=f"{on_cuda.reason[:-1]}, so it falls back to the CPU.")

    def _lack(
        self, provider: str, operator: str, version: int, bindings: Sequence[Binding]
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
        _, name, dtype = misfit[0]
        return Objection("type", f"{who} has no kernel for {operator} with {type_name(dtype)} as {name}.")

    def _of_body(self, node: ir.Node, body: ir.Model) -> Objection | None:
        key = ir.serde.serialize_model(body).SerializeToString()
        if key not in self._by_body:
            inner = Inlined(body)
            found = [objection for step in inner.nodes if (objection := self.of_node(step, inner))]
            self._by_body[key] = max(found, key=lambda one: "not load" in one.reason, default=None)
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


def _bindings(schema: Any, node: ir.Node, model: Inlined) -> Iterator[Binding]:
    for formals, values in ((schema.inputs, node.inputs), (schema.outputs, node.outputs)):
        for position, value in enumerate(values if formals else ()):
            formal = formals[min(position, len(formals) - 1)]
            is_checked = position < len(formals) or formal.isHomogeneous
            if is_checked and value is not None and value.name != "" and (dtype := model.dtype(value)):
                yield formal.typeStr, formal.name, dtype


def _misfits(kernel: registry.Kernel, bindings: Sequence[Binding]) -> list[Binding]:
    return [
        (parameter, name, dtype)
        for parameter, name, dtype in bindings
        if (allowed := kernel.types.get(parameter, kernel.types.get(name))) is not None
        and dtype.name.lower() not in allowed
    ]


def _is_harmless_on_cpu(node: ir.Node, model: Inlined) -> bool:
    """The runtime folds constants and drops no-ops, and keeps arithmetic on sizes on the CPU by choice."""
    is_folded = all(map(model.facts.is_constant, node.outputs)) and node.op_type != "DequantizeLinear"
    is_dropped = walk.is_op(node, *_DROPPED) and not any(value.is_graph_output() for value in node.outputs)
    return is_folded or is_dropped or model.is_size_arithmetic(node)


def _as_function(node: ir.Node, model: Inlined, opset: int) -> ir.Model | None:
    """A model of this node alone, with the body that the standard gives it as a local function."""
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    except onnx.defs.SchemaError:
        return None
    inputs = ["" if value is None else f"x{index}" for index, value in enumerate(node.inputs)]
    outputs = ["" if value.name == "" else f"y{index}" for index, value in enumerate(node.outputs)]
    call = onnx.helper.make_node(node.op_type, inputs, outputs, "call", domain=node.domain)
    call.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    types = [_type_proto(value, model) for value in node.inputs]
    if versions := [v for v in schema.context_dependent_function_opset_versions if v <= opset]:  # type: ignore[attr-defined]
        content = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            max(versions), call.SerializeToString(), [one.SerializeToString() for one in types]
        )
    elif versions := [v for v in schema.function_opset_versions if v <= opset]:  # type: ignore[attr-defined]
        content = schema.get_function_with_opset_version(max(versions))  # type: ignore[attr-defined]
    else:
        return None
    function = onnx.FunctionProto.FromString(content)
    if not function.node:
        return None
    function.name, function.domain, call.domain = node.op_type, "standard", "standard"
    function.ClearField("attribute")
    function.attribute_proto.extend(
        a.default_value for a in schema.attributes.values() if a.default_value.name
    )
    graph = onnx.helper.make_graph(
        [call],
        "alone",
        [onnx.helper.make_value_info(*typed) for typed in zip(inputs, types, strict=True) if typed[0]],
        [],
    )
    imports = [onnx.helper.make_opsetid(*item) for item in model.model.opset_imports.items()]
    alone = ir.serde.deserialize_model(
        onnx.helper.make_model(graph, functions=[function], opset_imports=imports)
    )
    alone.graph[0].resize_outputs(len(function.output))
    return alone


def _type_proto(value: ir.Value | None, model: Inlined) -> onnx.TypeProto:
    if value is None or (dtype := model.dtype(value)) is None:
        return onnx.TypeProto()
    shape = model.facts.shape(value)
    sizes = None if shape is None else [size if isinstance(size, int) else None for size in shape]
    return onnx.helper.make_tensor_type_proto(dtype, sizes)
