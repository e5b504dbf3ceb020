"""A decoder's graph without the work that generating does not need."""

import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.builder import END
from workbench.graph.editing import clone, remove_dead
from workbench.graph.facts import Facts
from workbench.model import Model
from workbench.ops.flash_decode import FLASH_DECODE, TRIM, reads_static_cache
from workbench.passes.calls import bind_calls
from workbench.passes.compile import compile_again
from workbench.passes.compile.expanding import expanded
from workbench.passes.edit import Edit

_AFTER_THE_HEAD = ("Cast", "Identity", "Tanh", "Add", "Sub", "Mul", "Div")  # a bias, a scale, a soft cap


def for_generation(model: Model, provider: str) -> Model:
    """It takes the same inputs and gives the same tokens, but its logits may hold the last position only."""
    edit = Edit(clone(plain := expanded(model.ir)))
    logits = next(value for value in edit.model.graph.outputs if value.name == model.interface.logits)
    _score_last_position(edit, logits)
    _set_trimming(edit, provider == "cpu")
    remove_dead(edit.model.graph)
    if provider == "cuda" and plain is not model.ir:
        compile_again(edit.model)
    return Model(edit.model, model.origin)


def _score_last_position(edit: Edit, logits: ir.Value) -> None:
    if logits.uses() or (found := _head(logits, edit.facts)) is None:
        return
    hidden, nodes = found
    values = [value for node in nodes for value in node.outputs]
    is_shared = any(
        value.is_graph_output() or not set(nodes).issuperset(value.consumers())
        for value in values
        if value is not logits
    )
    if is_shared or 3 not in (_rank(hidden, edit.facts), len(logits.shape or ())):
        return
    last = edit.before(nodes[-1]).slice(hidden, [-1], [END], [1])
    for value in values:
        value.shape = value.shape and ir.Shape([None if at == 1 else n for at, n in enumerate(value.shape)])
    for node, index in [use for use in hidden.uses() if use[0] in nodes]:
        node.replace_input_with(index, last)
        turn = walk.made_by(node.inputs[1], "Transpose") if node.op_type == "MatMul" else None
        if turn and edit.opset >= 11 and list(turn.attributes.get_ints("perm", [1, 0])) == [1, 0]:
            # ONNX Runtime would fold the Transpose of a tied embedding into a second copy of it.
            b = edit.before(node)
            scores = b.op("Gemm", b.squeeze(last, [1]), turn.inputs[0], transB=1)
            edit.replace(node.outputs[0], b.unsqueeze(scores, [1]))


def _head(logits: ir.Value, facts: Facts) -> tuple[ir.Value, list[ir.Node]] | None:
    """The last value before a product that alone gives the logits, and the nodes from them back to it.

    All of those take the positions one by one.
    """
    needed, nodes = {logits}, []
    for node in reversed(logits.graph or ()):
        if needed.isdisjoint(node.outputs):
            continue
        is_by_token = walk.is_op(node, "Split", "Concat") and node.attributes.get_int("axis") == -1
        if _is_product(node, facts):
            read = [walk.required_input(node, 0)]
        elif is_by_token or walk.is_op(node, *_AFTER_THE_HEAD):
            read = [one for one in node.inputs if one is not None and _rank(one, facts) not in (0, 1)]
        else:
            return None
        needed = needed.difference(node.outputs).union(read)
        nodes.append(node)
        if len(needed) == 1 and any(_is_product(one, facts) for one in nodes):
            return needed.pop(), nodes
    return None


def _is_product(node: ir.Node, facts: Facts) -> bool:
    return nbits.is_nbits(node) or (walk.is_op(node, "MatMul") and _rank(node.inputs[1], facts) == 2)


def _rank(value: ir.Value | None, facts: Facts) -> int | None:
    return None if value is None or (shape := facts.shape(value)) is None else len(shape)


def _set_trimming(edit: Edit, is_wanted: bool) -> None:
    """Whatever the file chose: the CPU gains by reading less, and any other device by fixed sizes."""
    calls = [node for node in edit.model.graph if FLASH_DECODE.is_call(node)]
    calls = [c for c in calls if (TRIM in c.attributes) != is_wanted and reads_static_cache(c, edit.facts)]
    for call in calls:
        if is_wanted:
            call.attributes[TRIM] = ir.AttrInt64(TRIM, 1)
        else:
            del call.attributes[TRIM]
    bind_calls(edit, calls)
