"""The limits that a target puts on an operator which it has, as a small language for its table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.facts import product
from workbench.targets.findings import Objection
from workbench.targets.inlined import Inlined

# The reason completes the sentence "TensorRT takes Resize ...".
Limit = Callable[[ir.Node, Inlined], Objection | None]
Limits = Mapping[str, Sequence[Limit]]


def table(*rows: tuple[str, Limit]) -> Limits:
    """Each row names its operators, parted by spaces."""
    limits: dict[str, list[Limit]] = {}
    for operators, limit in rows:
        for operator in operators.split():
            limits.setdefault(operator, []).append(limit)
    return limits


def first_broken(limits: Sequence[Limit], node: ir.Node, model: Inlined, who: str) -> Objection | None:
    """A mere warning counts only if nothing else is broken."""
    found = filter(None, (limit(node, model) for limit in limits))
    if (broken := min(found, key=lambda one: one.effect == "warning", default=None)) is None:
        return None
    silently = " Otherwise it gives a wrong result, with no error." * (broken.effect == "wrong result")
    return broken._replace(reason=f"{who} takes {node.op_type} {broken.reason}.{silently}")


def cited(source: str, operators: str, *limits: Limit) -> list[tuple[str, Limit]]:
    """Rows of a table, with the file of the vendor's that states them."""
    return [(operators, _changed(limit, source=source)) for limit in limits]


def silent(limit: Limit) -> Limit:
    """The target does not refuse a node that breaks this limit, but computes something else."""
    return _changed(limit, effect="wrong result")


def where(applies: Callable[[ir.Node], bool], limit: Limit) -> Limit:
    return lambda node, model: limit(node, model) if applies(node) else None


def has_input(index: int) -> Callable[[ir.Node], bool]:
    return lambda node: walk.optional_input(node, index) is not None


def _changed(limit: Limit, **fields: Any) -> Limit:
    return lambda node, model: (broken := limit(node, model)) and broken._replace(**fields)


def demand(holds: Callable[[ir.Node], bool], words: str) -> Limit:
    """A limit on the node's own attributes or inputs."""
    return lambda node, model: None if holds(node) else Objection("attribute", words)


def most_inputs(count: int) -> Limit:
    return demand(
        lambda node: len(node.inputs) <= count, f"only with up to {count} inputs, empty ones included"
    )


def attribute(name: str, *allowed: object, default: object = ()) -> Limit:
    """The attribute, or each of its items, has one of these values. Give its `default` if that has not."""

    def limit(node: ir.Node, model: Inlined) -> Objection | None:
        given = node.attributes[name].value if name in node.attributes else default
        items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        for item in items:
            if item not in allowed:
                return Objection("attribute", f"only with {name} {_either(allowed)}, not {item}")
        return None

    return limit


def constant_input(index: int, name: str, once_sized: bool = False) -> Limit:
    """With `once_sized`, a value that follows from the inputs' shapes will do."""

    def limit(node: ir.Node, model: Inlined) -> Objection | None:
        value = walk.optional_input(node, index)
        if value is None or (model.follows_from_sizes if once_sized else model.is_constant)(value):
            return None
        source = "the inputs' sizes" if model.follows_from_sizes(value) else "the data"
        return Objection("shape", f"only with a constant {name} input, and this one depends on {source}")

    return limit


def zero_input(index: int, name: str) -> Limit:
    def limit(node: ir.Node, model: Inlined) -> Objection | None:
        value = walk.optional_input(node, index)
        array = None if value is None else model.facts.constant(value)
        is_zero = value is None or (array is not None and not array.astype("float32").any())
        return None if is_zero else Objection("attribute", f"only with a {name} of 0")

    return limit


def no_input(index: int, name: str) -> Limit:
    objection = Objection("attribute", f"only without the input {name}")
    return lambda node, model: None if walk.optional_input(node, index) is None else objection


def no_output(index: int, name: str) -> Limit:
    objection = Objection("attribute", f"only without the output {name}")
    return lambda node, model: objection if any(map(walk.is_used, node.outputs[index : index + 1])) else None


def rank(*allowed: int, of: tuple[int, str] | None = None) -> Limit:
    """Of the first input, or `of` the one with this index and name."""

    def limit(node: ir.Node, model: Inlined) -> Objection | None:
        value = walk.optional_input(node, of[0] if of else 0)
        if value is None or (shape := model.facts.shape(value)) is None or len(shape) in allowed:
            return None
        what = f"with the input {of[1]} in" if of else "on"
        return Objection(
            "shape", f"only {what} {_either(allowed)} dimension{'s' * (allowed != (1,))}, not {len(shape)}"
        )

    return limit


def fixed_sizes(axis_attribute: str | None = None) -> Limit:
    """Of the first input: all of them, or the one that the attribute names."""

    def limit(node: ir.Node, model: Inlined) -> Objection | None:
        shape = model.facts.shape(walk.required_input(node, 0)) or ()
        if axis_attribute:
            shape = shape[node.attributes.get_int(axis_attribute, -1) :][:1]
        if all(isinstance(size, int) for size in shape):
            return None
        return Objection("shape", f"only with a fixed {'size along its axis' if axis_attribute else 'shape'}")

    return limit


def even_pads(node: ir.Node, model: Inlined) -> Objection | None:
    pads = list(node.attributes.get_ints("pads") or ())
    iseven = pads[: len(pads) // 2] == pads[len(pads) // 2 :]
    return None if iseven else Objection("attribute", "only with the same pads at both ends")


def zero_points(floats: bool) -> Limit:
    """MatMulNBits's are packed in uint8 or, with `floats` and below 8 bits, are floats."""

    def limit(node: ir.Node, model: Inlined) -> Objection | None:
        value = walk.optional_input(node, nbits.ZERO_POINTS)
        if value is None or (dtype := model.dtype(value)) is None:
            return None
        n, k, block, bits = (
            node.attributes.get_int(name, default)
            for name, default in (("N", 0), ("K", 0), ("block_size", 0), ("bits", 4))
        )
        shape = model.facts.shape(value)
        size = product(shape) if shape is not None and block else None
        is_packed = not isinstance(size, int) or size == n * nbits.packed_size(
            nbits.block_count(k, block), bits
        )
        if (dtype == ir.DataType.UINT8 and is_packed) or (floats and bits < 8 and dtype.is_floating_point()):
            return None
        return Objection(
            "type", "only with zero points packed in uint8" + ", or floats below 8 bits" * floats
        )

    return limit


def catch(words: str) -> Limit:
    """The target always takes it, with this catch."""
    return lambda node, model: Objection("shape", words, "warning")


def _either(choices: Sequence[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
