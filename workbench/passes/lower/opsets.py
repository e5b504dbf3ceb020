"""Taking a whole model to an earlier opset, or to a later one.

Between these opsets, most operators only gained types or attributes. A node that uses none of those stays
as it is. ONNX's own converter drops the nodes' metadata, and cannot write Gelu out.
"""

import math
from collections.abc import Iterable
from typing import Any

import onnx
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import remove_dead
from workbench.graph.summary import type_name
from workbench.passes.edit import Edit
from workbench.passes.record import SKIPPED, Rewrite

OLDEST, NEWEST = 18, 25  # between which the changes below are all that there are
_OLDEST_TO_RAISE = 14
RAISED_FROM = "workbench.raised_from"  # of a node for whose sake the opset was raised: the old one
_NEW_MEANING = {"DFT": 20, "GroupNormalization": 21}
_NEW_MODES = {"wrap": 19, "half_pixel_symmetric": 19}
_OLD_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def lower(edit: Edit, opset: int) -> None:
    if edit.model.functions:
        return edit.note(f"The opset stays {edit.opset}, because a local function could not be written out.")
    nodes = [node for node in walk.nodes(edit.model.graph) if _is_newer(node, edit.opset, opset)]
    obstacles = {node: reason for node in nodes if (reason := _obstacle(node, edit, opset))}
    for node, reason in obstacles.items():
        edit.decline(node, reason)
    if obstacles:
        return edit.note(f"The opset stays {edit.opset}. Export the model again with opset {opset}.")
    for node in nodes:
        if _is_too_new_gelu(node, opset):
            edit.replace(node.outputs[0], _gelu(node, edit))
            edit.record(node, "written out as its formula")
            continue
        for name in node.attributes.keys() - onnx.defs.get_schema(node.op_type, opset).attributes.keys():
            del node.attributes[name]
        if node.op_type == "GridSample" and opset < 20 and (mode := node.attributes.get_string("mode")):
            node.attributes["mode"] = ir.AttrString("mode", _OLD_GRID_MODES.get(mode, mode))
    edit.rewritten.append(Rewrite("ai.onnx", "Opset", f"from {edit.opset} to {opset}"))
    edit.model.opset_imports[""] = opset
    return None


def obstacle_to_raising(edit: Edit, opset: int) -> str | None:
    """Why the nodes may not mean the same in this later opset."""
    changes = {**_NEW_MEANING, "GridSample": 20, "RoiAlign": 16}
    nodes = (node for root in walk.roots(edit.model) for node in walk.nodes(root) if not node.domain)
    inner = (node for function in edit.model.functions.values() for node in walk.nodes(function.graph))
    if (
        edit.opset < _OLDEST_TO_RAISE
        or any(edit.opset < changes.get(node.op_type, 0) <= opset for node in nodes)
        or any(_is_spelt_as_before_18(node, edit.opset) for node in inner)
    ):
        return (
            f"This needs opset {opset}, and the model cannot simply go there from {edit.opset}. Convert it."
        )
    return None


def raise_to(edit: Edit, opset: int) -> None:
    model = edit.model
    for node in [node for node in walk.nodes(model.graph) if _is_spelt_as_before_18(node, edit.opset)]:
        if node.op_type == "Split":
            node.attributes["num_outputs"] = ir.AttrInt64("num_outputs", len(node.outputs))
        else:
            node.resize_inputs(2)
            node.replace_input_with(1, edit.before(node).ints(node.attributes.pop("axes").as_ints()))
    for imports in (model.opset_imports, *(function.opset_imports for function in model.functions.values())):
        imports[""] = max(imports.get("", 0), opset)


def _is_spelt_as_before_18(node: ir.Node, opset: int) -> bool:
    is_even_split = node.op_type == "Split" and walk.optional_input(node, 1) is None
    has_axes = node.op_type.startswith("Reduce") and "axes" in node.attributes
    return opset < 18 and not node.domain and (is_even_split or has_axes)


def restore(edit: Edit, replaced: Iterable[ir.Node]) -> None:
    """Go back to the opset from before these nodes, if nothing else needs the later one by now."""
    earlier = {node.metadata_props.get(RAISED_FROM, "") for node in replaced}
    if known := [opset for opset in range(OLDEST, edit.opset) if str(opset) in earlier]:
        remove_dead(edit.model.graph)
        lower(edit.fresh(), known[-1])


def _is_newer(node: ir.Node, own: int, opset: int) -> bool:
    is_known = not node.domain and onnx.defs.has(node.op_type, own)
    return is_known and onnx.defs.get_schema(node.op_type, own).since_version > opset


def _is_too_new_gelu(node: ir.Node, opset: int) -> bool:
    return node.op_type == "Gelu" and not onnx.defs.has("Gelu", opset)


def _obstacle(node: ir.Node, edit: Edit, opset: int) -> str | None:
    new: Any = onnx.defs.get_schema(node.op_type, edit.opset)
    if _is_too_new_gelu(node, opset):
        is_typed = edit.facts.dtype(walk.required_input(node, 0)) is not None
        return SKIPPED if edit.skips(node) else None if is_typed else "The type of its input is not known."
    if not onnx.defs.has(node.op_type, opset):
        return f"Opset {opset} has no {node.op_type}."
    is_3d_grid = (
        node.op_type == "GridSample" and len(edit.facts.shape(walk.required_input(node, 0)) or ()) != 4
    )
    if new.since_version > NEWEST or _NEW_MEANING.get(node.op_type, 0) > opset or (is_3d_grid and opset < 20):
        return f"{node.op_type} may mean something else in opset {opset}."
    old: Any = onnx.defs.get_schema(node.op_type, opset)
    for name, attribute in node.attributes.items():
        if name in old.attributes:
            is_new = attribute.type == ir.AttributeType.STRING and _NEW_MODES.get(attribute.value, 0) > opset
        else:
            is_new = name in new.attributes and not _is_default(attribute, new.attributes[name].default_value)
        if is_new:
            return f"In opset {opset}, {node.op_type} does not take this {name}."
    for formals, values in ((old.inputs, node.inputs), (old.outputs, node.outputs)):
        for place, value in enumerate(values if formals else ()):
            formal, dtype = formals[min(place, len(formals) - 1)], value and edit.facts.dtype(value)
            if dtype and not any(f"tensor({dtype.name.lower()})" in allowed for allowed in formal.types):
                return f"In opset {opset}, {node.op_type} does not take {type_name(dtype)} as {formal.name}."
    return None


def _is_default(attribute: ir.Attr, default: onnx.AttributeProto) -> bool:
    if attribute.name == "dilations":
        return set(attribute.value) <= {1}
    return bool(default.name) and attribute.value == ir.serde.deserialize_attribute(default).value


def _gelu(node: ir.Node, edit: Edit) -> ir.Value:
    build, x = edit.before(node), walk.required_input(node, 0)

    def times(value: ir.Value, factor: float) -> ir.Value:
        return build.op("Mul", value, build.constant(factor, edit.facts.dtype(x)))

    if node.attributes.get_string("approximate") == "tanh":
        cube = build.op("Mul", build.op("Mul", x, x), x)
        step = build.op("Tanh", times(build.op("Add", x, times(cube, 0.044715)), math.sqrt(2 / math.pi)))
    else:
        step = build.op("Erf", times(x, math.sqrt(0.5)))
    return build.op("Mul", times(x, 0.5), build.op("Add", step, build.constant(1, edit.facts.dtype(x))))
