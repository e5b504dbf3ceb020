"""A float32 cache in a narrower model, as `fp16` leaves it: casting the new tokens instead of the cache.

Attention then runs in float32, on the cache as it is stored, and that can be written in place.
"""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import remove_dead
from workbench.interface import Cache
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.ops.flash_decode.body import HALVES
from workbench.passes.calls import bind_calls
from workbench.passes.edit import Edit

FLOAT = ir.DataType.FLOAT


def cast_new_tokens_only(edit: Edit, cache: Cache) -> bool:
    """Whether it did. It changes nothing unless attention is all that reads the narrow copy."""
    appends: dict[ir.Value, ir.Node] = {}
    for past, present in cache.presents.items():
        if (append := _narrow_append(past, present, edit)) is None or append.outputs[0].is_graph_output():
            return False
        appends[past] = append
    narrow = {append.outputs[0]: cache.presents[past] for past, append in appends.items()}
    readers = {
        reader
        for value, present in narrow.items()
        for reader in value.consumers()
        if reader is not present.producer() and not walk.is_op(reader, "Shape")
    }
    calls = [
        node
        for node in filter(FLASH_DECODE.is_call, edit.model.graph)
        if [index for index, value in enumerate(node.inputs) if value in narrow] == [1, 2]
    ]
    if not calls or readers != set(calls) or any(map(edit.skips, calls)):
        return False

    widened: dict[ir.Value, ir.Value] = {}
    wide = [_widen_call(call, widened, edit) for call in calls]
    for past, append in appends.items():
        b, old = edit.before(append), append.outputs[0]
        new = b.cast(walk.required_input(append, 1), FLOAT)
        whole = b.concat([past, new], append.attributes.get_int("axis", 0))
        edit.replace(narrow[old], whole)
        old.replace_all_uses_with(whole)
        for reader in walk.required_input(append, 0).consumers():
            if walk.is_op(reader, "Shape"):
                reader.replace_input_with(0, past)
    remove_dead(edit.model.graph)
    bind_calls(edit.fresh(), wide)
    return True


def _narrow_append(past: ir.Value, present: ir.Value, edit: Edit) -> ir.Node | None:
    """The Concat of `present = Cast(Concat(Cast(past), new))`."""
    back = walk.made_by(present, "Cast")
    append = walk.made_by(back.inputs[0], "Concat") if back else None
    there = walk.made_by(append.inputs[0], "Cast") if append and len(append.inputs) == 2 else None
    if append is None or there is None or there.inputs[0] is not past or edit.skips(append):
        return None
    is_narrow = edit.facts.dtype(there.outputs[0]) in HALVES
    return append if is_narrow and past.dtype == present.dtype == FLOAT else None


def _widen_call(call: ir.Node, widened: dict[ir.Value, ir.Value], edit: Edit) -> ir.Node:
    """The call in float32, but for its keys and values. Layers share the masks in `widened`."""
    dtype = edit.facts.dtype(walk.required_input(call, 1))
    assert dtype is not None
    for index, value in enumerate(call.inputs):
        if value is not None and index not in (1, 2) and edit.facts.dtype(value) == dtype:
            if value not in widened:
                widened[value] = edit.before(call).cast(value, FLOAT)
            call.replace_input_with(index, widened[value])
    b = edit.before(call)
    wide = b.node(call.op_type, *call.inputs, domain=call.domain, outputs=len(call.outputs))
    wide.attributes.update(call.attributes)
    wide.name, call.name = call.name, wide.name
    for old, new in zip(call.outputs, wide.outputs, strict=True):
        edit.replace(old, b.cast(new, dtype))
    return wide
