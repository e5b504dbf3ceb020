"""The contract of a `workbench.Region_<digest>` call, which `compile` writes.

Its function's body is ordinary operators, and the file holds no code: the kernel is generated from that body.

Attribute
    signature   ints; the type and the sizes of each input, as `signature.encode` writes them

The name ends in a digest of the body and the signature. A kernel is registered only where that still
matches, so an edited body runs as it is written. Floats are computed in float32 and rounded once, when they
are stored. The kernel cannot raise an error from the device: an index outside its tensor reads zero, and a
write to one is dropped. A scatter's result may share the buffer of the tensor that it writes into.
"""

import re
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from workbench.graph.calls import operator_name
from workbench.graph.editing import clone
from workbench.graph.facts import Facts
from workbench.graph.inlining import inline_calls
from workbench.ops.region.body import read_body
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.host_source import host_source
from workbench.ops.region.images import images
from workbench.ops.region.program import Program
from workbench.ops.region.signature import digest
from workbench.ops.spec import FusedOp, Registration, Slot, Variant

SIGNATURE = "signature"


class Details(NamedTuple):
    """All that a kernel is generated from, in a form that can go to another process."""

    name: str
    function: bytes = b""  # empty where some call of this name does not match it
    signature: tuple[int, ...] = ()
    opset: int = 0

    def program(self) -> Program:
        function = ir.serde.deserialize_function(onnx.FunctionProto.FromString(self.function))
        return read_body(function, self.signature, self.opset)


class Region(FusedOp):
    name = "Region"

    def name_of(self, function: ir.Function, signature: Sequence[int], opset: int) -> str:
        return f"{self.name}_{digest(function, signature, opset)}"

    def answers_to(self, op_type: str) -> bool:
        return re.fullmatch(rf"{self.name}_[0-9a-f]{{32}}", op_type) is not None

    def details(self, call: ir.Node, model: ir.Model) -> Details:
        """An overload counts as an edit, since its calls would reach the same kernel."""
        function, opset = model.functions.get(call.op_identifier()), model.opset_imports.get("", 0)
        given = call.attributes.get(SIGNATURE)
        signature = (
            tuple(given.value) if given and given.type == ir.AttributeType.INTS and given.value else ()
        )
        if function is None or call.overload or self.name_of(function, signature, opset) != call.op_type:
            return Details(call.op_type)
        return Details(
            call.op_type, ir.serde.serialize_function(function).SerializeToString(), signature, opset
        )

    def variants(self, call: ir.Node, facts: Facts, model: ir.Model) -> Iterable[Variant]:
        if not (details := self.details(call, model)).function:
            _warn(call.op_type, "It was edited after it was compiled. Apply compile again.")
        return [Variant(self.name, ir.DataType.UNDEFINED, details)]

    def registrations(self, variants: Sequence[Variant], architectures: Sequence[int]) -> list[Registration]:
        every = [Details(*variant.details) for variant in variants]
        edited, found = {details.name for details in every if not details.function}, []
        for name, details in {d.name: d for d in every if d.name not in edited}.items():
            try:
                found.append(self._registration(name, details.program(), architectures))
            except Unsupported as reason:
                _warn(name, str(reason))
        return found

    def _registration(self, name: str, program: Program, architectures: Sequence[int]) -> Registration:
        inputs, outputs = (
            tuple(Slot("", x.dtype) for x in side) for side in (program.inputs, program.outputs)
        )
        compiled = tuple(images(program, kernel_stem(name), architectures))
        return Registration(
            name, ir.DataType.UNDEFINED, inputs, outputs, compiled, host_source(name, program)
        )


REGION = Region()


def kernel_stem(name: str) -> str:
    """How the kernels of the region with this digest-checked name start, in a profile too."""
    return f"{name[: len(REGION.name) + 9]}_"


def region_functions(model: ir.Model) -> list[ir.OperatorIdentifier]:
    return [key for key, function in model.functions.items() if operator_name(function) == REGION.name]


def without_regions(model: ir.Model) -> ir.Model:
    """For code that reads a model's operators: the model itself, or a copy with its regions written out."""
    if functions := region_functions(model):
        inline_calls(model := clone(model), functions)
    return model


def _warn(name: str, reason: str) -> None:
    warnings.warn(f"{name} gets no kernel, and runs as its body. {reason}", stacklevel=2)
