"""Questions about a node's constant operands that several passes ask."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts, product

FEW_ELEMENTS = 8  # a narrow tensor this small is a scale or an index, and no compressed weight


def constant_ints(node: ir.Node, index: int, attribute: str, facts: Facts) -> list[int] | None:
    """A constant list that is an input, or an attribute in older opsets."""
    if attribute in node.attributes:
        return list(node.attributes[attribute].as_ints())
    value = walk.optional_input(node, index)
    found = None if value is None else facts.elements(value)
    numbers = [element for element in found or () if isinstance(element, int)]
    return numbers if found is not None and len(numbers) == len(found) else None


def is_stored(value: ir.Value) -> bool:
    """Whether the file holds it, and no caller can override it."""
    return walk.is_in_file(value) and not value.is_graph_input()


def unpacks(node: ir.Node, facts: Facts) -> bool:
    """Whether the node widens quantised or half-precision weights."""
    if node.op_type not in ("Cast", "CastLike"):
        return node.op_type.startswith("Dequantize")
    source = walk.required_input(node, 0)
    old, new, count = facts.dtype(source), facts.dtype(node.outputs[0]), product(facts.shape(source) or ())
    if old is None or new is None or ir.DataType.STRING in (old, new) or old == ir.DataType.BOOL:
        return False
    return isinstance(count, int) and count > FEW_ELEMENTS and old.bitwidth < min(new.bitwidth, 17)
