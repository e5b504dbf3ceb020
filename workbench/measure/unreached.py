"""Differences between two models that a run may never meet: in weights, and in the branches of an If."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from workbench.graph import pieces, walk
from workbench.graph.editing import clone, remove_dead, remove_dead_functions
from workbench.measure.accuracy import FILL
from workbench.passes.edit import Edit

_CHUNK = 1 << 16
_SHAPE_ELEMENTS = 64  # a wide integer tensor up to this size holds a shape or axes, and no weights


@dataclass(frozen=True)
class ChangedWeight:
    value: ir.Value  # in the first model
    tensor: ir.TensorProtocol  # what the second has in its place
    count: int  # of the elements that differ by more than rounding


@dataclass(frozen=True)
class Lookup:
    table: str
    rows: int
    parts: tuple[ir.Model, ir.Model]  # of each model, the nodes that give rows from indices


def changed_weights(before: ir.Model, after: ir.Model) -> list[ChangedWeight]:
    """The most suspicious first: a sound rewrite changes all of a weight, as when it folds a factor in."""
    theirs, found = _weights(after), dict[ir.Value, ChangedWeight]()
    compared = set()
    for key, value in _weights(before).items():
        if key in theirs and (value, theirs[key]) not in compared:
            compared.add((value, theirs[key]))
            want, got = walk.stored_tensor(value), walk.stored_tensor(theirs[key])
            if want is None or got is None:
                continue
            if count := int(sum(map(np.count_nonzero, _differing(got, want)))):
                found[value] = ChangedWeight(value, got, count)
    return sorted(
        found.values(), key=lambda one: one.count / one.tensor.size * bool(one.tensor.numpy().any())
    )


def with_weight(model: ir.Model, change: ChangedWeight) -> ir.Model:
    """The first model with the changed elements of this one weight."""
    edit = Edit(clone(model))
    values = zip(walk.values(model.graph), walk.values(edit.model.graph), strict=True)
    twin = next(twin for value, twin in values if value is change.value)
    stored = walk.stored_tensor(twin)
    assert stored is not None
    array = stored.numpy().copy()
    changed = np.concatenate([*_differing(change.tensor, stored)]).reshape(array.shape)
    np.copyto(array, change.tensor.numpy(), "unsafe", changed)
    tensor = ir.Tensor(array, stored.dtype, name=twin.name)
    if constant := twin.producer():
        constant.attributes.clear()
        constant.attributes["value"] = ir.AttrTensor("value", tensor)
    else:
        twin.const_value = tensor
    return edit.model


def _weights(model: ir.Model) -> dict[Hashable, ir.Value]:
    """By name, and again by the place where each is read. A key that two of them share is left out."""
    keyed: list[tuple[Hashable, ir.Value]] = []

    def collect(graph: ir.Graph, path: tuple[str | None, ...]) -> None:
        for node in graph:
            wiring = tuple(v.name for v in (*node.inputs, *node.outputs) if v and not walk.is_in_file(v))
            for slot, value in enumerate(node.inputs):
                if value and walk.is_in_file(value):
                    keyed.extend((key, value) for key in (value.name, (path, node.op_type, wiring, slot)))
            for name, attribute in node.attributes.items():
                if attribute.type == ir.AttributeType.GRAPH:
                    collect(body := attribute.as_graph(), inner := (*path, node.outputs[0].name, name))
                    keyed.extend(((inner, at), v) for at, v in enumerate(body.outputs) if walk.is_in_file(v))

    collect(model.graph, ())
    owners = Counter(key for key, _ in set(keyed))
    return {key: value for key, value in keyed if owners[key] == 1}


def _differing(got: ir.TensorProtocol, want: ir.TensorProtocol) -> Iterator[npt.NDArray[np.bool_]]:
    """Chunk by chunk, which elements differ by more than rounding. Nothing where that cannot be told."""
    if got is want or got.shape != want.shape or want.dtype.is_string():
        return
    if not (got.dtype.is_floating_point() and want.dtype.is_floating_point()):
        if got.dtype == want.dtype and (want.dtype.bitwidth <= 8 or want.size > _SHAPE_ELEMENTS):
            yield np.ravel(got.numpy() != want.numpy())
        return
    limits = ml_dtypes.finfo(min(got.dtype, want.dtype, key=lambda dtype: dtype.bitwidth).numpy())
    relative, absolute = max(1e-3, float(limits.eps)), float(limits.smallest_normal)
    mine, theirs = got.numpy().reshape(-1), want.numpy().reshape(-1)
    for start in range(0, want.size, _CHUNK):
        a, b = mine[start : start + _CHUNK], theirs[start : start + _CHUNK]
        if a.dtype == b.dtype and np.array_equal(a, b):
            yield np.zeros(len(a), bool)
            continue
        with np.errstate(all="ignore"):  # a huge number stands for infinity, however it is spelt
            a, b = (side.astype(np.float32).clip(FILL, -FILL) for side in (a, b))
            differ = (np.abs(a - b) > relative * np.abs(b) + absolute) | (np.isnan(a) != np.isnan(b))
        yield differ


def rewritten_lookups(before: ir.Model, after: ir.Model) -> Iterator[Lookup]:
    """Those of tables that the second model no longer holds in floats.

    Quantising gives a table another name and another form, and a few inputs read few of its rows.
    """
    results = {value.name: value for node in after.graph for value in node.outputs}
    for node in (node for node in before.graph if walk.is_op(node, "Gather")):
        table, indices = walk.required_input(node, 0), walk.required_input(node, 1)
        tensor, result = walk.stored_tensor(table), results.get(node.outputs[0].name)
        if tensor is None or not tensor.dtype.is_floating_point() or len(tensor.shape) != 2:
            continue
        if node.attributes.get_int("axis", 0) or walk.is_in_file(indices) or result is None:
            continue
        own = after.graph.initializers.get(table.name or "")
        if own is None or own.const_value is None or not own.const_value.dtype.is_floating_point():
            parts = _lookup(before, node.outputs[0], indices.name), _lookup(after, result, indices.name)
            if parts[0] and parts[1]:
                yield Lookup(table.name or "", tensor.shape.numpy()[0], (parts[0], parts[1]))


def _lookup(model: ir.Model, result: ir.Value, indices: str | None) -> ir.Model | None:
    """The nodes that give the result from these indices, if they need nothing else."""
    inside = pieces.ancestors([result], lambda value: value.name == indices)
    read = {v for node in inside for v in pieces.computed_reads(node) if v.producer() not in inside}
    if [value.name for value in read] != [indices]:
        return None
    part = clone(pieces.piece(model, [node for node in model.graph if node in inside], read, [result]))
    (given,) = part.graph.inputs
    given.type = given.type or ir.TensorType(ir.DataType.INT64)
    for value in (given, *(value for node in part.graph for value in node.outputs)):
        value.shape = None
    remove_dead_functions(part)
    return part


def choices(model: ir.Model) -> list[ir.Node]:
    """The Ifs of the main graph whose condition depends on an input."""
    conditions = {node: walk.required_input(node, 0) for node in model.graph if walk.is_op(node, "If")}
    return [node for node, condition in conditions.items() if _reads_input(condition, through_shapes=True)]


def depends_on_values(choice: ir.Node) -> bool:
    """Whether its condition reads an input's elements, and not only its shape."""
    return _reads_input(walk.required_input(choice, 0), through_shapes=False)


def _reads_input(value: ir.Value, through_shapes: bool) -> bool:
    nodes = pieces.ancestors([value], lambda v: not through_shapes and bool(walk.made_by(v, "Shape", "Size")))
    read = [value, *(one for node in nodes for one in pieces.reads(node))]
    return any(one.is_graph_input() and not one.is_initializer() for one in read)


def with_conditions_as_outputs(model: ir.Model, ifs: list[ir.Node]) -> ir.Model:
    """Its outputs are the conditions of these, in order."""
    edit = Edit(clone(model))
    twins = [_twin(node, edit.model) for node in ifs]
    conditions = [edit.before(node).op("Identity", walk.required_input(node, 0)) for node in twins]
    edit.model.graph.outputs.clear()
    for condition in conditions:
        condition.type = ir.TensorType(ir.DataType.BOOL)
        edit.model.graph.outputs.append(condition)
    remove_dead(edit.model.graph)
    return edit.model


def with_branch_forced(model: ir.Model, choice: ir.Node, taken: bool) -> ir.Model:
    edit = Edit(clone(model))
    twin = _twin(choice, edit.model)
    twin.replace_input_with(0, edit.before(twin).constant(np.array(taken)))
    return edit.model


def counterpart(choice: ir.Node, before: ir.Model, after: ir.Model) -> ir.Node | None:
    """The second model's If with the same result or name, or else in the same place among as many."""
    mine, theirs = ([node for node in model.graph if walk.is_op(node, "If")] for model in (before, after))
    results = {value.name for value in choice.outputs}
    found = [node for node in theirs if results & {value.name for value in node.outputs}]
    if len(mine) == len(theirs):
        found.append(theirs[mine.index(choice)])
    return next(iter(found + [node for node in theirs if node.name == choice.name]), None)


def branch_name(taken: bool) -> str:
    return "then_branch" if taken else "else_branch"


def same_branch(one: ir.Node, other: ir.Node, taken: bool) -> bool:
    """In operators, wiring, attributes and small constants."""
    texts = [list(_outline(node.attributes[branch_name(taken)].as_graph())) for node in (one, other)]
    return texts[0] == texts[1]


def _outline(graph: ir.Graph) -> Iterator[object]:
    def shown(value: ir.Value | None) -> object:
        tensor = walk.stored_tensor(value) if value and walk.is_in_file(value) else None
        return (
            str(tensor.numpy().tolist())
            if tensor is not None and tensor.size <= _SHAPE_ELEMENTS
            else value and value.name
        )

    nested = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)
    for node in walk.nodes(graph):
        attributes = {name: str(one.value) for name, one in node.attributes.items() if one.type not in nested}
        yield node.op_identifier(), [*map(shown, (*node.inputs, *node.outputs))], attributes
    yield [*map(shown, graph.outputs)]


def _twin(node: ir.Node, copy: ir.Model) -> ir.Node:
    assert node.graph is not None
    return copy.graph[list(node.graph).index(node)]
