"""Faults to plant in a model, each at a place chosen by chance. One that finds no place returns None."""

import math

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import clone, name_nodes, remove_dead
from workbench.interface import ModelInterface, Role
from workbench.model import Model
from workbench.passes.edit import Edit

FAULTS = {}
WRONG_OPERATORS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Add",
    "Div": "Mul",
    "Sigmoid": "Tanh",
    "Erf": "Tanh",
    "Relu": "Abs",
    "Sin": "Cos",
    "Cos": "Sin",
    "Softmax": "LogSoftmax",
    "ReduceMean": "ReduceMax",
}


def fault(group):
    def register(function):
        FAULTS[function.__name__] = group, function
        return function

    return register


def planted(model, kind, seed):
    """The model with the fault and with its own steps, and the fault's place. Or None."""
    edit = Edit(clone(model.ir))
    place = FAULTS[kind][1](edit, np.random.default_rng([seed, *kind.encode()]))
    if place is None:
        return None
    remove_dead(edit.model.graph)
    name_nodes(edit.model.graph)
    return Model(edit.model, model.origin, model.parent, model.steps[-1] if model.steps else None), place


def pick(items, random):
    items = list(items)
    return items[random.integers(len(items))] if items else None


def weights(edit, fits=lambda array: array.size > 1):
    stored = (value for value in walk.values(edit.model.graph) if walk.is_in_file(value) and value.uses())
    tensors = ((value, walk.stored_tensor(value)) for value in stored)
    floats = ((value, tensor.numpy()) for value, tensor in tensors if tensor.dtype.is_floating_point())
    return [(value, array) for value, array in floats if fits(array) and array.any()]


def store(value, array):
    tensor = ir.tensor(np.array(array, walk.stored_tensor(value).dtype.numpy()), name=value.name)
    if constant := value.producer():
        constant.attributes.clear()
        constant.attributes["value"] = ir.AttrTensor("value", tensor)
    else:
        value.const_value = tensor
    return value.name


def float_nodes(edit, *op_types):
    """Those that compute floats from the inputs, and not from weights alone."""
    return [
        node
        for node in walk.nodes(edit.model.graph)
        if walk.is_op(node, *op_types) and not edit.facts.is_constant(node.outputs[0])
        if (dtype := edit.facts.dtype(node.outputs[0])) and dtype.is_floating_point()
    ]


def divert(edit, value, make):
    """All readers of the value get `make(builder, value)` in its place."""
    readers, graph, producer = list(value.uses()), value.graph, value.producer()
    nodes = list(graph)
    later = nodes[nodes.index(producer) + 1 :] if producer else nodes
    other = make(edit.builder(graph, "fault", later[0] if later else None), value)
    for node, index in readers:
        node.replace_input_with(index, other)
    if value.is_graph_output():
        other.name, value.name = value.name, f"{value.name}/right"
        other.type, other.shape = value.type, value.shape
        graph.outputs[graph.outputs.index(value)] = other
    return value.name


def inputs(edit, *roles):
    return [item for item in ModelInterface(edit.model).inputs if item.role in roles and item.value.uses()]


def filled(number):
    return lambda b, x: b.op("Expand", b.constant(number, x.dtype), b.op("Shape", x))


@fault("weights")
def zeroed_weight(edit, random):
    return (found := pick(weights(edit), random)) and store(found[0], found[1] * 0)


@fault("weights")
def weight_off_by_a_fifth(edit, random):
    return (found := pick(weights(edit), random)) and store(found[0], found[1] * 1.2)


@fault("weights")
def zeroed_row(edit, random):
    if found := pick(weights(edit, lambda array: array.ndim > 1 and len(array) > 1), random):
        array = found[1].copy()
        array[pick(np.flatnonzero(array.reshape(len(array), -1).any(1)), random)] = 0
        return store(found[0], array)
    return None


@fault("weights")
def rows_of_the_largest_table_swapped(edit, random):
    if tables := weights(edit, lambda array: array.ndim > 1 and len(array) > 1):
        value, array = max(tables, key=lambda found: found[1].size)
        rows, array = random.choice(len(array), 2, replace=False), array.copy()
        array[rows] = array[rows[::-1]]
        return store(value, array)
    return None


@fault("weights")
def transposed_weight(edit, random):
    found = pick(weights(edit, lambda a: a.ndim > 1 and 1 < a.shape[-1] == a.shape[-2]), random)
    return found and store(found[0], found[1].swapaxes(-1, -2))


@fault("weights")
def weight_of_another_layer(edit, random):
    listed = weights(edit)
    for index in random.permutation(len(listed)):
        value, array = listed[index]
        if others := [other for _, other in listed if other.shape == array.shape and (other != array).any()]:
            return store(value, pick(others, random))
    return None


@fault("weights")
def nan_in_a_weight(edit, random):
    if found := pick(weights(edit), random):
        array = found[1].copy()
        array.flat[random.integers(array.size)] = np.nan
        return store(found[0], array)
    return None


@fault("weights")
def wrong_factor(edit, random):
    found = pick(weights(edit, lambda array: array.size == 1 and 1e-3 < abs(array.item()) < 1e3), random)
    return found and store(found[0], found[1] * math.sqrt(2))


@fault("operators")
def wrong_operator(edit, random):
    if node := pick(float_nodes(edit, *WRONG_OPERATORS), random):
        node.op_type = WRONG_OPERATORS[node.op_type]
        return node.name
    return None


@fault("operators")
def dropped_activation(edit, random):
    node = pick(float_nodes(edit, "Relu", "Sigmoid", "Erf", "Tanh", "Softmax", "Sqrt"), random)
    return node and divert(edit, node.outputs[0], lambda b, _: b.op("Identity", node.inputs[0]))


@fault("operators")
def dropped_term(edit, random):
    shape = edit.facts.shape
    sums = [node for node in float_nodes(edit, "Add") if not any(map(edit.facts.is_constant, node.inputs))]
    node = pick((one for one in sums if shape(one.inputs[0]) == shape(one.outputs[0])), random)
    return node and divert(edit, node.outputs[0], lambda b, _: b.op("Identity", node.inputs[0]))


@fault("operators")
def swapped_operands(edit, random):
    if node := pick(float_nodes(edit, "Sub", "Div", "Concat"), random):
        first, last = node.inputs[0], node.inputs[-1]
        if first is not last:
            node.replace_input_with(0, last)
            node.replace_input_with(len(node.inputs) - 1, first)
            return node.name
    return None


@fault("operators")
def softmax_on_another_axis(edit, random):
    if node := pick(float_nodes(edit, "Softmax"), random):
        node.attributes["axis"] = ir.AttrInt64("axis", -2)
        return node.name
    return None


@fault("operators")
def shifted_padding(edit, random):
    if node := pick((n for n in float_nodes(edit, "Conv") if any(n.attributes.get_ints("pads", ()))), random):
        pads = list(node.attributes.get_ints("pads"))
        pads[0], pads[len(pads) // 2] = 0, pads[0] + pads[len(pads) // 2]
        node.attributes["pads"] = ir.AttrInt64s("pads", pads)
        return node.name
    return None


@fault("inputs")
def ignored_mask(edit, random):
    item = pick(inputs(edit, Role.MASK, Role.ADDITIVE_MASK), random)
    return item and divert(edit, item.value, filled(int(item.role is Role.MASK)))


@fault("inputs")
def ignored_token_types(edit, random):
    return (item := pick(inputs(edit, Role.TOKEN_TYPES), random)) and divert(edit, item.value, filled(0))


@fault("inputs")
def ignored_positions(edit, random):
    """All rows count as the one that is furthest on."""

    def furthest(b, x):
        return b.op("Expand", b.op("Slice", x, b.ints([0]), b.ints([1]), b.ints([0])), b.op("Shape", x))

    return (item := pick(inputs(edit, Role.POSITIONS), random)) and divert(edit, item.value, furthest)


@fault("inputs")
def ignored_lengths_or_factor(edit, random):
    item = pick(inputs(edit, Role.LENGTH, Role.FACTOR), random)
    return item and divert(edit, item.value, filled(1 if item.role is Role.FACTOR else 10**6))


@fault("inputs")
def flags_confused(edit, random):
    flags = [item.value for item in inputs(edit, Role.DATA) if item.dtype == ir.DataType.BOOL]
    return divert(edit, flags[0], lambda b, _: b.op("Identity", flags[1])) if flags[1:] else None


@fault("sizes")
def first_row_for_all(edit, random):
    def first(b, x):
        return b.op("Expand", b.op("Slice", x, b.ints([0]), b.ints([1]), b.ints([0])), b.op("Shape", x))

    rows = (
        item for item in inputs(edit, Role.TOKENS, Role.DATA) if item.axes and isinstance(item.axes[0], str)
    )
    return (item := pick(rows, random)) and divert(edit, item.value, first)


@fault("sizes")
def fixed_batch(edit, random):
    labels = {axes[0] for item in ModelInterface(edit.model).inputs if (axes := item.axes)}
    label = pick(sorted(label for label in labels if isinstance(label, str)), random)
    for value in edit.model.graph.inputs if label else ():
        value.shape = ir.Shape([1 if str(dim) == label else dim for dim in value.shape])
    return label


@fault("sizes")
def window_of_16_tokens(edit, random):
    def windowed(b, mask):
        ones = b.op("Expand", b.constant(1, ir.DataType.INT64), b.op("Shape", mask))
        age = b.op("CumSum", ones, b.constant(1, ir.DataType.INT64), reverse=1)
        return b.op("Mul", mask, b.cast(b.op("Less", age, b.constant(17, ir.DataType.INT64)), mask.dtype))

    mask = ModelInterface(edit.model).cache.mask
    return divert(edit, mask, windowed) if mask is not None and edit.opset >= 11 else None


def float_outputs(edit):
    return [value for value in edit.model.graph.outputs if value.dtype.is_floating_point()]


@fault("outputs")
def last_channels_zeroed(edit, random):
    """A tenth of them."""

    def zeroed(b, y):
        kept = np.arange(width := edit.facts.shape(y)[-1]) < width - math.ceil(width / 10)
        return b.op("Mul", y, b.constant(kept, y.dtype))

    known = (y for y in float_outputs(edit) if isinstance((edit.facts.shape(y) or [None])[-1], int))
    return (value := pick(known, random)) and divert(edit, value, zeroed)


@fault("outputs")
def channels_reversed(edit, random):
    def backwards(b, y):
        return b.op("Slice", y, b.ints([-1]), b.ints([-(2**31)]), b.ints([-1]), b.ints([-1]))

    return (value := pick(float_outputs(edit), random)) and divert(edit, value, backwards)


@fault("outputs")
def outputs_swapped(edit, random):
    outputs = float_outputs(edit)
    pairs = [(a, b) for a in outputs for b in outputs if a.name < b.name and a.shape == b.shape]
    if pair := pick(pairs, random):
        pair[0].name, pair[1].name = pair[1].name, pair[0].name
        return pair[0].name
    return None


@fault("branches")
def wrong_operator_in_a_branch(edit, random):
    inner = [node for node in float_nodes(edit, *WRONG_OPERATORS) if node.graph is not edit.model.graph]
    if node := pick(inner, random):
        node.op_type = WRONG_OPERATORS[node.op_type]
        return node.name
    return None
