"""What passes share to recognise a pattern, and to put one node in the place of several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk, wiring
from workbench.graph.builder import Builder
from workbench.graph.editing import remove_unused
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit
from workbench.passes.record import SKIPPED


@dataclass(frozen=True)
class Fusion:
    """A match. `write` adds the new nodes before the one that gives `result`, and returns its stand-in."""

    description: str
    nodes: Sequence[ir.Node]  # all that the fusion takes in
    result: ir.Value
    write: Callable[[Builder], ir.Value]


def fuse(node: ir.Node, fusion: Fusion, edit: Edit) -> None:
    """Carry the fusion out and record it at `node`, unless it takes in a node that is skipped."""
    if skipped := next(filter(edit.skips, fusion.nodes), None):
        edit.decline(skipped, SKIPPED)
        return
    last = fusion.result.producer()
    assert last is not None
    new = fusion.write(edit.before(last))
    if (fused := new.producer()) is not None:
        edit.point_at(node, fused)
    edit.record(node, fusion.description, fused.op_type if fused else "")
    substitute(fusion.result, new, edit)


def substitute(old: ir.Value, new: ir.Value, edit: Edit) -> None:
    """As `edit.replace`, but what is now unused goes at once, so that the next match counts readers right."""
    edit.replace(old, new)
    remove_unused(old.producer())


def only_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads `value`, if it is in the same graph and one of these operators."""
    reader = wiring.only_reader(value)
    if reader is None or value.is_graph_output() or reader.graph is not value.graph:
        return None
    return reader if walk.is_op(reader, *op_types) else None


def either_way(node: ir.Node) -> tuple[tuple[ir.Value, ir.Value], ...]:
    a, b = walk.required_input(node, 0), walk.required_input(node, 1)
    return (a, b), (b, a)


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value:
    return walk.required_input(node, 1 if node.inputs[0] is value else 0)


def read_elsewhere(nodes: Sequence[ir.Node], result: ir.Value) -> str | None:
    """The reason to decline, where a step on the way to `result` is needed elsewhere."""
    inside = set(nodes)
    for value in (value for node in nodes for value in node.outputs if value is not result):
        if value.is_graph_output() or any(reader not in inside for reader in wiring.readers(value)):
            return "A step inside it is also read elsewhere, so fusing would compute that twice."
    return None


def copies(node: ir.Node, facts: Facts) -> bool:
    """Whether the node gives its first input unchanged."""
    if walk.is_op(node, "Cast", "CastLike"):
        return facts.dtype(walk.required_input(node, 0)) == facts.dtype(node.outputs[0]) is not None
    if walk.is_op(node, "Dropout"):
        training = walk.optional_input(node, 2)
        return training is None or facts.elements(training) == (0,)
    if walk.is_op(node, "Slice"):
        steps, shape = walk.optional_input(node, 4), facts.shape(walk.required_input(node, 0))
        forwards = steps is None or set(facts.elements(steps) or [0]) == {1}
        return forwards and shape is not None and shape == facts.shape(node.outputs[0])
    return walk.is_op(node, "Identity") or (walk.is_op(node, "Concat", "Sum") and len(node.inputs) == 1)


def uncopied(value: ir.Value, facts: Facts) -> ir.Value:
    while (node := value.producer()) is not None and copies(node, facts):
        value = walk.required_input(node, 0)
    return value


def extra_axes(longer: Sequence[object], shorter: Sequence[object], unit: object = 1) -> list[int] | None:
    """The axes of size 1 without which `longer` is `shorter`, if they differ in nothing else."""
    extra, matched = [], 0
    for axis, size in enumerate(longer):
        if matched < len(shorter) and size == shorter[matched]:
            matched += 1
        elif size == unit:
            extra.append(axis)
        else:
            return None
    return extra if matched == len(shorter) else None
