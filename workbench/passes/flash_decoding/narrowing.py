"""Taking the Expands out of a mask, since a call broadcasts it anyway."""

from collections.abc import Hashable

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.passes.flash_decoding import operators
from workbench.passes.flash_decoding.sharing import SharingBuilder
from workbench.passes.matching import copies

_ELEMENTWISE = (
    *("Add", "Cast", "Div", "Max", "Min", "Mul", "Neg", "Sub"),
    *("And", "Equal", "Greater", "Less", "Not", "Or", "Where"),
)
DEEPEST = 8


def narrowed(b: SharingBuilder, value: ir.Value, depth: int = DEEPEST) -> ir.Value:
    """A mask that broadcasts to `value`, without the Expands that went into it. Layers share it."""
    return b.once(("narrowed", value), lambda: _narrowed(b, value, depth))


def _narrowed(b: SharingBuilder, value: ir.Value, depth: int) -> ir.Value:
    node, facts = value.producer(), b.facts
    if node is None or node.domain or not depth or value is not node.outputs[0]:
        return value
    if node.op_type == "Expand" or copies(node, facts):
        return narrowed(b, operators.first(node), depth - 1)
    inputs = list(node.inputs)
    if node.op_type in _ELEMENTWISE:
        inputs = [narrowed(b, walk.required_input(node, i), depth - 1) for i in range(len(inputs))]
    elif node.op_type not in ("Slice", *operators.RESHAPES):
        return value
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    new, old = ([v and facts.shape(v) for v in values] for values in (inputs, node.inputs))
    key = ("like", node.op_type, tuple(_identity(one, facts) for one in inputs), repr(attributes))
    return b.once(key, lambda: value if new == old else b.op(node.op_type, *inputs, **attributes))


def _identity(value: ir.Value | None, facts: Facts) -> Hashable:
    """The same for two values that are sure to be equal."""
    if value is None:
        return None
    contents: Hashable = operators.scalar(value, facts)
    if (elements := facts.elements(value)) is not None and None not in elements:
        contents = elements
    return value if contents is None else (facts.dtype(value), facts.shape(value), contents)
