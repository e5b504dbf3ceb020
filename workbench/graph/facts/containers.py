"""The types that pass through sequences and optionals. Their shapes are not followed."""

import onnx_ir as ir

from workbench.graph.facts.site import Known, Site

_UNPACKS = ("ConcatFromSequence", "SequenceAt")
OP_TYPES = frozenset(
    {*_UNPACKS, "OptionalGetElement", "SplitToSequence"}
    | {"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert"}
)


def declared_item(value: ir.Value) -> ir.DataType | None:
    return value.dtype if isinstance(value.type, ir.SequenceType | ir.OptionalType) else None


def result(site: Site) -> Known:
    op_type, first = site.node.op_type, site.known(0)
    if op_type == "SequenceEmpty":
        return Known(item=ir.DataType(site.attribute("dtype", ir.DataType.FLOAT)))
    if op_type == "OptionalGetElement" and first.dtype:  # it takes a plain tensor too
        return Known(first.dtype, first.shape)
    if op_type in _UNPACKS or (op_type == "OptionalGetElement" and not _holds_sequence(site.node.inputs[0])):
        return Known(first.item)
    inserted = site.known(1).dtype if op_type == "SequenceInsert" else None
    return Known(item=first.item or first.dtype or inserted)


def _holds_sequence(optional: ir.Value | None) -> bool:
    """True unless it is sure to hold a tensor."""
    declared = optional and optional.type
    return not (isinstance(declared, ir.OptionalType) and isinstance(declared.elem_type, ir.TensorType))
