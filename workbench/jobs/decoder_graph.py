"""A decoder's graph without the work that generating does not need."""

import functools

import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.builder import END
from workbench.graph.editing import clone, remove_dead
from workbench.graph.facts import Facts
from workbench.model import Model
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.passes.compile import compile_again
from workbench.passes.compile.expanding import expanded
from workbench.passes.edit import Edit
from workbench.passes.quantize.common_part import MOST_DIRECTIONS

INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64
_AFTER_THE_HEAD = ("Cast", "Identity", "Tanh", "Add", "Sub", "Mul", "Div")  # a bias, a scale, a soft cap


def for_generation(model: Model, provider: str) -> Model:
    """It takes the same inputs and gives the same tokens, but its logits may hold the last position only."""
    edit = Edit(clone(plain := expanded(model.ir)))
    logits = next(value for value in edit.model.graph.outputs if value.name == model.interface.logits)
    _score_last_position(edit, logits)
    if provider == "cpu":
        _read_used_keys_only(edit)
    remove_dead(edit.model.graph)
    if provider == "cuda" and plain is not model.ir:
        compile_again(edit.model)
    return Model(edit.model, model.origin)


def _score_last_position(edit: Edit, logits: ir.Value) -> None:
    """Cut the input of the products that give the logits, where all after them takes positions one by one."""
    heads, chain = _heads(logits, edit.facts)
    if len({head.inputs[0] for head in heads}) != 1 or logits.uses():
        return
    hidden, inside = walk.required_input(heads[0], 0), {value.producer() for value in chain}
    is_shared = any(
        value.is_graph_output() or not inside.issuperset(value.consumers()) for value in chain[1:]
    )
    if is_shared or 3 not in (_rank(hidden, edit.facts), len(logits.shape or ())):
        return
    last = edit.before(next(node for node in edit.model.graph if node in heads)).slice(
        hidden, [-1], [END], [1]
    )
    for value in chain:
        value.shape = value.shape and ir.Shape([None if at == 1 else n for at, n in enumerate(value.shape)])
    for head in heads:
        head.replace_input_with(0, last)
        turn = (
            walk.made_by(head.inputs[1], "Transpose")
            if head.op_type == "MatMul" and edit.opset >= 11
            else None
        )
        if turn is not None and list(turn.attributes.get_ints("perm", [1, 0])) == [1, 0]:
            # ONNX Runtime would fold the Transpose of a tied embedding into a second copy of it.
            b = edit.before(head)
            scores = b.op("Gemm", b.squeeze(last, [1]), turn.inputs[0], transB=1)
            edit.replace(head.outputs[0], b.unsqueeze(scores, [1]))


def _heads(logits: ir.Value, facts: Facts) -> tuple[list[ir.Node], list[ir.Value]]:
    """The products, of which `quantize` may leave several, and the values from the logits back to them."""
    heads, chain = [], [logits]
    for value in chain:
        if (node := value.producer()) is None:
            return [], []
        is_by_token = walk.is_op(node, "Split", "Concat") and node.attributes.get_int("axis") == -1
        matrix = facts.shape(walk.required_input(node, 1)) or () if walk.is_op(node, "MatMul") else ()
        if (
            len(matrix) == 2
            and matrix[0] in range(MOST_DIRECTIONS + 1)
            and walk.made_by(node.inputs[0], "MatMul")
        ):
            chain.append(walk.required_input(node, 0))  # the second factor of a table's common part
        elif nbits.is_nbits(node) or len(matrix) == 2:
            heads.append(node)
        elif is_by_token or walk.is_op(node, *_AFTER_THE_HEAD):
            larger = (one for one in node.inputs if one is not None and _rank(one, facts) not in (0, 1))
            chain += [one for one in dict.fromkeys((*node.outputs, *larger)) if one not in chain]
        else:
            return [], []
    return heads, chain


def _rank(value: ir.Value | None, facts: Facts) -> int | None:
    return None if value is None or (shape := facts.shape(value)) is None else len(shape)


def _read_used_keys_only(edit: Edit) -> None:
    """Cut each attention's keys, values and masks at its limit, beyond which a static cache is empty.

    A saved file cannot do this: on CUDA, a size that depends on data would rule out a CUDA graph.
    """
    facts = edit.facts
    for call in [node for node in edit.model.graph if FLASH_DECODE.is_call(node)]:
        *inputs, limit = (walk.required_input(call, index) for index in range(len(call.inputs)))
        shapes = [facts.shape(value) for value in inputs]
        if len(inputs) < 3 or facts.dtype(limit) != INT32 or facts.shape(limit) != (1,) or None in shapes:
            continue
        b, capacity = edit.before(call), (shapes[1] or ())[2]
        sizes = [shape[-1] if shape else 1 for shape in shapes[3:]]
        if span := call.attributes.get_int("span"):
            sizes[span - 3] = 1  # its last axis is not the keys'
        if not isinstance(capacity, int) or any(size not in (1, capacity) for size in sizes):
            continue
        # The body may count on parts of equal length. Beyond the limit, it hides the keys as before.
        parts = max(1, call.attributes.get_int("splits", 0))
        steps = (("Div", parts), ("Add", 1), ("Mul", parts))
        end = functools.reduce(lambda x, s: b.op(s[0], x, b.ints([s[1]])), steps, b.cast(limit, INT64))
        for index, value in enumerate(inputs):
            if index in (1, 2) or (index > 2 and sizes[index - 3] == capacity):
                call.replace_input_with(index, b.slice(value, [0], end, [2 if index < 3 else -1]))
