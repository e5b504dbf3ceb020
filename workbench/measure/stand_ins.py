"""Copies of a model that can be judged where the model itself cannot."""

import itertools

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.graph.editing import clone, remove_dead
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit

_NOISE = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_NOISE_TABLE_SIZE = 65537
_MOVING = (
    "Constant",
    "Identity",
    "Reshape",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Concat",
    "Expand",
)


def random_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in walk.nodes(model.graph) if walk.is_op(node, *_NOISE, "Bernoulli", "Multinomial")]


def with_fixed_noise(model: ir.Model, original: ir.Model) -> ir.Model | None:
    """Random operators read a seeded table instead, or None where they cannot.

    Each gets the table of its namesake in `original`, or of the one in its place where names have changed.
    A seed attribute would not do: each provider has a generator of its own.
    """
    edit = Edit(clone(model))
    nodes = random_nodes(edit.model)
    seeds = {node.name: seed for seed, node in enumerate(random_nodes(original))}
    by_name = all(node.name in seeds for node in nodes)
    for position, node in enumerate(nodes):
        like = walk.optional_input(node, 0)
        declared = node.attributes.get_int("dtype")
        dtype = ir.DataType(declared) if declared else edit.facts.dtype(like) if like else ir.DataType.FLOAT
        if node.op_type not in _NOISE or dtype is None or edit.opset < 11:
            return None
        build = edit.before(node)
        shape = build.op("Shape", like) if like else build.ints(node.attributes["shape"].as_ints())
        noise = _noise(node, seeds[node.name] if by_name else position, shape, build)
        edit.replace(node.outputs[0], build.cast(noise, dtype))
    remove_dead(edit.model.graph)
    return edit.model


def _noise(node: ir.Node, seed: int, shape: ir.Value, build: Builder) -> ir.Value:
    random, read = np.random.default_rng(seed), node.attributes.get_float
    if "Normal" in node.op_type:
        table = random.normal(read("mean", 0.0), read("scale", 1.0), _NOISE_TABLE_SIZE)
    else:
        table = random.uniform(read("low", 0.0), read("high", 1.0), _NOISE_TABLE_SIZE)
    zero, one, period = (build.constant(n, ir.DataType.INT64) for n in (0, 1, _NOISE_TABLE_SIZE))
    count = build.op("ReduceProd", shape, keepdims=0)
    indices = build.op("Mod", build.op("Range", zero, count, one), period)
    return build.reshape(build.op("Gather", build.constant(table, ir.DataType.FLOAT), indices), shape)


def with_nudged_weights(model: ir.Model, by: float = 1e-5) -> ir.Model:
    """Scales, biases and norms move by up to this share, as other rounding might move results."""
    twin, random = clone(model), np.random.default_rng(0)
    for value in walk.values(twin.graph):
        tensor = value.const_value
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) <= 1:
            nudged = np.asarray(tensor.numpy() * random.uniform(1 - by, 1 + by, tensor.shape.numpy()))
            is_whole = tensor.numpy() == tensor.numpy().round()  # an exponent, a bound, a Resize's scale
            value.const_value = ir.tensor(
                np.where(is_whole, tensor.numpy(), nudged).astype(np.float32), name=value.name
            )
    return twin


def with_real_fp16(model: ir.Model) -> ir.Model:
    """Each fp16 result is really stored in fp16, as on a GPU.

    The CPU provider computes in fp32, and drops the casts between two such nodes. It keeps them around
    a pair of Identity nodes, if its graph optimisations are off.
    """
    edit = Edit(clone(model))
    computing = [node for node in walk.nodes(edit.model.graph) if not walk.is_op(node, *_MOVING)]
    halves = [v for node in computing for v in node.outputs if edit.facts.dtype(v) == ir.DataType.FLOAT16]
    following = dict(pair for graph in walk.graphs(edit.model.graph) for pair in itertools.pairwise(graph))
    for value in halves:
        node, readers = value.producer(), list(value.uses())
        if node and node.graph and readers:
            build = edit.builder(node.graph, f"{node.name}/stored", following.get(node))
            stored = build.op("Identity", build.op("Identity", value))
            for reader, index in readers:
                reader.replace_input_with(index, stored)
    return edit.model


def with_dense_layers(model: ir.Model) -> ir.Model:
    """MatMulNBits layers become MatMuls on weights that NumPy has dequantised."""
    edit = Edit(clone(model))
    for node in [node for node in walk.nodes(edit.model.graph) if nbits.is_nbits(node)]:
        if (dense := _dense_weights(node, edit.facts)) is None:
            continue
        build, x = edit.before(node), walk.required_input(node, nbits.INPUT)
        dtype = edit.facts.dtype(walk.required_input(node, nbits.SCALES)) or ir.DataType.FLOAT
        y = build.cast(build.op("MatMul", build.cast(x, ir.DataType.FLOAT), build.constant(dense.T)), dtype)
        bias = walk.optional_input(node, nbits.BIAS)
        edit.replace(node.outputs[0], build.op("Add", y, bias) if bias else y)
    remove_dead(edit.model.graph)
    return edit.model


def _dense_weights(node: ir.Node, facts: Facts) -> Array | None:
    stored = [
        walk.optional_input(node, index)
        for index in (nbits.WEIGHTS, nbits.SCALES, nbits.ZERO_POINTS, nbits.G_IDX)
    ]
    weights, scales, points, g_idx = arrays = [facts.constant(value) if value else None for value in stored]
    if weights is None or scales is None or any(v and a is None for v, a in zip(stored, arrays, strict=True)):
        return None
    read = node.attributes.get_int
    sizes = {
        "k": read("K", 0),
        "n": read("N", 0),
        "bits": read("bits", 4),
        "block_size": read("block_size", 1),
    }
    try:
        return nbits.dequantize(weights, scales, points, g_idx, **sizes)
    except (ValueError, IndexError):  # sizes that do not fit: the runtime will say so
        return None
