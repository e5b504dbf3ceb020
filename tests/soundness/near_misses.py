"""Small changes to a graph, after which a pattern only nearly holds. A pass must notice each."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_KIN = [
    ("Add", "Sub", "Mul", "Div", "Max"),
    ("Neg", "Abs", "Identity", "Relu", "Tanh", "Sigmoid", "Erf", "Sin", "Cos"),
    ("Sqrt", "Reciprocal", "Exp", "Log"),
    ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceLogSumExp"),
    ("Softmax", "LogSoftmax"),
    ("Greater", "Less", "Equal"),
]


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def nearly(proto, random):
    """A copy with one change. It may no longer run."""
    changed = onnx.ModelProto()
    changed.CopyFrom(proto)
    places = [(graph, node) for graph in graphs_of(changed.graph) for node in graph.node]
    places = [(graph, node) for graph, node in places if node.input]
    for _ in range(100):
        change = _pick(random, (_swap, _kin, _attribute, _constant, _constant, _rewire, _expose, _insert))
        if places and change(*_pick(random, places), changed, random):
            break
    return changed


def _pick(random, choices):
    return choices[random.integers(len(choices))]


def _swap(graph, node, model, random):
    if len(node.input) < 2 or node.op_type in ("Add", "Mul") or node.domain:
        return False
    first = 1 if node.op_type == "Where" else 0
    node.input[first], node.input[first + 1] = node.input[first + 1], node.input[first]
    return True


def _kin(graph, node, model, random):
    family = next((family for family in _KIN if node.op_type in family), None)
    if family:
        node.op_type = _pick(random, [other for other in family if other != node.op_type])
    return bool(family)


def _attribute(graph, node, model, random):
    attribute = _pick(random, node.attribute or [onnx.AttributeProto()])
    if attribute.name == "perm":
        attribute.ints[:] = random.permutation(attribute.ints).tolist()
    elif attribute.ints:
        attribute.ints[random.integers(len(attribute.ints))] += _pick(random, (-1, 1))
    elif attribute.type == attribute.INT and attribute.name not in ("to", "bits", "block_size", "K", "N"):
        is_flag = attribute.i in (0, 1) and attribute.name != "axis"
        attribute.i = 1 - attribute.i if is_flag else attribute.i + _pick(random, (-1, 1))
    elif attribute.type == attribute.FLOAT:
        attribute.f = _pick(random, (0.0, attribute.f * 2, 1.0))
    else:
        return False
    return True


def _constant(graph, node, model, random):
    name = _pick(random, node.input)
    stored = [t for g in graphs_of(model.graph) for t in g.initializer if t.name == name]
    stored += [
        maker.attribute[0].t
        for g in graphs_of(model.graph)
        for maker in g.node
        if maker.op_type == "Constant" and maker.output[0] == name and maker.attribute[0].name == "value"
    ]
    if (
        not stored
        or (array := numpy_helper.to_array(stored[0]).copy()).dtype.kind not in "fi"
        or not array.size
    ):
        return False
    place = random.integers(array.size)
    if random.random() < 0.35:
        array = _pick(random, (array[None], array[..., None], array[None, None], array.T, array.flat[0]))
    elif array.dtype.kind == "f":
        array.flat[place] = _pick(random, (0, 1, -array.flat[place], array.flat[place] * 1.01, 2))
    elif abs(number := int(array.flat[place])) < 100:
        array.flat[place] = _pick(random, (number - 1, number + 1, -number, 0, -1))
    stored[0].CopyFrom(numpy_helper.from_array(np.asarray(array), name))
    return True


def _rewire(graph, node, model, random):
    position = list(graph.node).index(node)
    earlier = [maker.output[0] for maker in graph.node[:position] if maker.op_type != "Constant"]
    if choices := [*earlier[-8:], *(value.name for value in graph.input)]:
        node.input[random.integers(len(node.input))] = _pick(random, choices)
    return bool(choices)


def _expose(graph, node, model, random):
    if graph is not model.graph or any(value.name == node.output[0] for value in graph.output):
        return False
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    found = [value for value in inferred if value.name == node.output[0]]
    graph.output.extend(
        helper.make_tensor_value_info(v.name, v.type.tensor_type.elem_type, None) for v in found
    )
    return bool(found)


def _insert(graph, node, model, random):
    slot, position = random.integers(len(node.input)), list(graph.node).index(node)
    op_type = _pick(random, ("Identity", "Neg", "Transpose", "Flatten", "Squeeze", "Abs"))
    name = f"{node.input[slot]}_{random.integers(2**32)}"
    extra = helper.make_node(op_type, [node.input[slot]], [name])
    node.input[slot] = name
    graph.node.insert(position, extra)
    return bool(extra.input[0])
