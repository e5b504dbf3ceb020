"""Nodes that compute what an earlier one has, and weights that are stored twice."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import onnx_ir as ir

from workbench import ops
from workbench.graph import walk
from workbench.graph.facts.evaluation import RANDOM
from workbench.passes import skipping
from workbench.passes.cleanup.cleaner import SMALL_BYTES, Cleaner, contents

_COMMUTATIVE = frozenset({"Add", "And", "Equal", "Mul", "Or", "Xor"})
_RANDOM_CONTRIB = ("Dropout", "Sampling", "Search")
_PLAIN = (ir.AttributeType.INT, ir.AttributeType.STRING)
_LISTS = (ir.AttributeType.INTS, ir.AttributeType.STRINGS)
_FLOATS = (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS)


def merge_node(node: ir.Node, cleaner: Cleaner) -> str | None:
    if not _is_pure(node) or walk.is_op(node, "Identity", "Constant"):
        return None
    key = signature(
        node.op_identifier(), node.inputs, node.attributes.values(), [bool(v.name) for v in node.outputs]
    )
    if key is None:
        return None
    first = cleaner.in_reach.nodes.get(key)
    if first is None or first is node or first.graph is None:
        cleaner.in_reach.nodes[key] = node
        return None
    skipping.inherit(first, skipping.names_of(node))
    cleaner.forward(node, *first.outputs)
    return "Merged with an equal node"


def _is_pure(node: ir.Node) -> bool:
    """An operator that we do not know may be random, or keep a state."""
    if node.domain == "com.microsoft":
        return not node.op_type.endswith(_RANDOM_CONTRIB)
    return node.op_type not in RANDOM if node.domain in ("", "ai.onnx.ml") else ops.op_of(node) is not None


def signature(
    operator: ir.OperatorIdentifier,
    inputs: Sequence[ir.Value | None],
    attributes: Iterable[ir.Attr],
    outputs: Sequence[bool] = (True,),
) -> Hashable | None:
    """Equal for nodes that give the same. None for those with a subgraph or a large tensor."""
    settings: list[tuple[str, Hashable]] = []
    for attribute in attributes:
        if attribute.type in _PLAIN:
            settings.append((attribute.name, attribute.value))
        elif attribute.type in _LISTS:
            settings.append((attribute.name, tuple(attribute.value)))
        elif attribute.type in _FLOATS:
            settings.append((attribute.name, repr(attribute.value)))  # 0.0 is not -0.0
        elif attribute.type == ir.AttributeType.TENSOR and _is_numeric(attribute.value):
            if attribute.value.nbytes > SMALL_BYTES:
                return None
            settings.append((attribute.name, contents(attribute.value.numpy())))
        else:
            return None
    either_order = operator[1] in _COMMUTATIVE and not operator[0] and not settings
    return operator, frozenset(inputs) if either_order else tuple(inputs), frozenset(settings), tuple(outputs)


def merge_weights(graph: ir.Graph, cleaner: Cleaner, large_too: bool) -> None:
    alike: dict[Hashable, list[ir.Value]] = defaultdict(list)
    for value in list(graph.initializers.values()):
        tensor = value.const_value
        if tensor is None or value.is_graph_input() or value.is_graph_output() or not _is_numeric(tensor):
            continue
        if tensor.nbytes <= SMALL_BYTES:
            _merge(value, cleaner.in_reach.constants.setdefault(contents(tensor.numpy()), value), cleaner)
        elif large_too:
            alike[tensor.dtype, tensor.shape.numpy()].append(value)
    # A few elements tell most weights apart, and the rest of a mapped file is then never read.
    for group in _split(_split(alike.values(), 64), None):
        for value in group[1:]:
            _merge(value, group[0], cleaner)


def _split(groups: Iterable[list[ir.Value]], elements: int | None) -> list[list[ir.Value]]:
    found: dict[Hashable, list[ir.Value]] = defaultdict(list)
    for number, group in enumerate(groups):
        for value in group if len(group) > 1 else ():
            assert value.const_value is not None
            sample = value.const_value.numpy().reshape(-1)[:elements]
            found[number, hashlib.sha256(sample.view("uint8").data).digest()].append(value)
    return list(found.values())


def _merge(value: ir.Value, first: ir.Value, cleaner: Cleaner) -> None:
    if first is not value and value.name not in cleaner.edit.skip_list.entries:
        value.replace_all_uses_with(first)
        cleaner.record_weight(value, "Merged with an equal initializer")


def _is_numeric(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING
