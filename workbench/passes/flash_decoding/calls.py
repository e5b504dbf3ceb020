"""Writing FlashDecode calls, and giving each the function that computes it."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import flash_call, walk
from workbench.graph.builder import Builder
from workbench.graph.editing import Names
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding.body import Signature, write_body

FUNCTIONS_SINCE = 8  # the IR version
UPCAST = "upcast_scores"  # an attribute for the body alone: the kernel's scores are always float32
ATTRIBUTES = {
    "scale": ir.AttributeType.FLOAT,
    "softcap": ir.AttributeType.FLOAT,
    "fill": ir.AttributeType.FLOAT,
    "zero_masked_rows": ir.AttributeType.INT,
    "splits": ir.AttributeType.INT,
}


@dataclass(frozen=True)
class Settings:
    scale: float
    softcap: float = 0.0
    fill: float = -math.inf
    zero_masked_rows: bool = False
    upcast_scores: bool = False
    log_sum_exp: bool = False


def write_call(b: Builder, inputs: Sequence[ir.Value], settings: Settings) -> ir.Node:
    """A call that has no function yet, and chooses its split count at run time."""
    largest = float(np.finfo(np.float32).max)
    return b.node(
        flash_call.KERNEL_NAMES[0],
        *inputs,
        domain=flash_call.DOMAIN,
        outputs=1 + settings.log_sum_exp,
        scale=float(np.float32(settings.scale)),
        softcap=float(np.float32(settings.softcap)),
        fill=settings.fill if math.isinf(settings.fill) else float(np.clip(settings.fill, -largest, largest)),
        zero_masked_rows=int(settings.zero_masked_rows),
        splits=0,
        **{UPCAST: 1 if settings.upcast_scores else None},
    )


def signature_of(call: ir.Node, facts: Facts, opset: int) -> Signature | None:
    """None where the type of an input is unknown."""
    inputs = [value for value in call.inputs if value is not None]
    dtypes = [dtype for dtype in map(facts.dtype, inputs) if dtype is not None]
    if len(dtypes) < max(3, len(call.inputs)):
        return None
    query, key = (facts.shape(value) or (None,) * 4 for value in inputs[:2])
    heads = tuple(size if isinstance(size, int) else None for size in (query[1], key[1]))
    attributes = call.attributes
    splits = max(1, attributes.get_int("splits", 0))
    return Signature(
        dtype=dtypes[0],
        terms=tuple(dtypes[3:]),
        heads=None if query[1] == key[1] is not None else (heads[0], heads[1]),
        splits=splits,
        even=splits > 1 and isinstance(key[2], int) and key[2] > 0 and key[2] % splits == 0,
        scale=None if opset >= 12 else attributes.get_float("scale", 1.0),
        softcap=attributes.get_float("softcap", 0.0),
        fill=attributes.get_float("fill", -math.inf),
        zero_masked_rows=bool(attributes.get_int("zero_masked_rows")),
        upcast_scores=bool(attributes.get_int(UPCAST)),
        log_sum_exp=len(call.outputs) > 1,
    )


def bind_calls(edit: Edit, calls: Collection[ir.Node]) -> None:
    """Name each call and write its function, from its inputs' types and its attributes as they are now."""
    model, chosen = edit.model, set(calls)
    others = (node for root in walk.roots(model) for node in walk.nodes(root) if node not in chosen)
    taken = {node.op_type for node in others if node.domain == flash_call.DOMAIN}
    kernel_names = (name for name in flash_call.KERNEL_NAMES if name not in taken)
    numbered = (f"{flash_call.PORTABLE_NAME}_{number}" for number in itertools.count(2))
    portable_names = (
        name for name in itertools.chain([flash_call.PORTABLE_NAME], numbered) if name not in taken
    )
    names: dict[tuple[Signature, str | None], str] = {}
    for call in calls:
        signature = signature_of(call, edit.facts, edit.opset)
        assert signature is not None
        key = signature, _obstacle(call, signature, edit.facts)
        if key not in names:
            names[key] = (None if key[1] else next(kernel_names, None)) or next(portable_names)
            function = _function(names[key], signature, edit.opset)
            model.functions[function.identifier()] = function
        call.op_type, call.overload = names[key], ""
        if not flash_call.is_kernel_call(call):
            why = key[1] or f"the kernel answers to {len(flash_call.KERNEL_NAMES)} kinds of call in one model"
            edit.note(f"{call.op_type} runs as standard operators on CUDA too, since {why}.")
    if calls:
        edit.import_domain(flash_call.DOMAIN)
        model.ir_version = max(model.ir_version, FUNCTIONS_SINCE)


def inline_call(edit: Edit, call: ir.Node) -> ir.Node:
    """Put the body in the call's place, and give the node that makes its output."""
    signature = signature_of(call, edit.facts, edit.opset)
    assert signature is not None
    b, inputs = edit.before(call), [value for value in call.inputs if value is not None]
    scale = b.constant(call.attributes.get_float("scale", 1.0), signature.product_type, "scale")
    results = write_body(b, lambda step: edit.names.fresh(f"{call.name}/{step}"), signature, inputs, scale)
    for old, new in zip(call.outputs, results, strict=True):
        edit.replace(old, new)
    last = results[0].producer()
    assert last is not None
    return last


def _obstacle(call: ir.Node, signature: Signature, facts: Facts) -> str | None:
    """Why the kernel cannot run the call, if it cannot."""
    if signature.dtype not in flash_call.KERNEL_TYPES:
        return f"the kernel does not take {signature.dtype.name.lower()}"
    if len(signature.terms) > flash_call.MAX_TERMS:
        return f"the kernel takes at most {flash_call.MAX_TERMS} masks and biases"
    shapes = [facts.shape(walk.required_input(call, index)) for index in (1, 2)]
    sizes = [shape[3] for shape in shapes if shape is not None and isinstance(shape[3], int)]
    if len(sizes) < 2:
        return "its head size is not fixed (fix-dims can pin it)"
    if max(sizes) > flash_call.MAX_HEAD_SIZE:
        return f"the kernel takes head sizes up to {flash_call.MAX_HEAD_SIZE}"
    return None


def _function(name: str, signature: Signature, opset: int) -> ir.Function:
    kinds = {ir.DataType.BOOL: "keep", ir.DataType.INT32: "limit"}
    names = Names()
    labels = ["Q", "K", "V", *(kinds.get(dtype, "bias") for dtype in signature.terms)]
    inputs = [ir.Value(name=names.fresh(label)) for label in labels]
    graph = ir.Graph(inputs, [], nodes=[], opset_imports={"": opset}, name=name, doc_string=signature.summary)
    b = Builder(graph, opset=opset, names=names, stem="", constant_nodes=True)
    if signature.scale is None:
        given = b.node("Constant")
        given.attributes["value_float"] = ir.RefAttr("value_float", "scale", ir.AttributeType.FLOAT)
        scale = given.outputs[0]
        given.name = scale.name = names.fresh("scale")
        if signature.product_type != ir.DataType.FLOAT:
            cast = b.node("Cast", scale, to=int(signature.product_type))
            scale = cast.outputs[0]
            cast.name = scale.name = names.fresh("typed_scale")
    else:
        scale = b.constant(signature.scale, signature.product_type)
    graph.outputs.extend(write_body(b, names.fresh, signature, inputs, scale))
    for value in walk.values(graph):
        value.type = value.shape = None  # before IR version 10, a function has nowhere to keep them
    declared = {**ATTRIBUTES, **({UPCAST: ir.AttributeType.INT} if signature.upcast_scores else {})}
    attributes = [ir.Attr(key, kind, None) for key, kind in declared.items()]
    return ir.Function(flash_call.DOMAIN, name, graph=graph, attributes=attributes)
