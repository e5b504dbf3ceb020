"""Letting regions work between convolutions that keep their channels last.

With `prefer_nhwc`, ONNX Runtime puts a Transpose on each side of every convolution, and then cancels those
that meet. It cannot see into a region. So each image gets a pair of Transposes that undo each other: one
stays outside and cancels ONNX Runtime's, and the other goes into the region, where it is only an index.
"""

import itertools

import onnx_ir as ir

from workbench.graph import walk
from workbench.ops.region.lower import has_rule
from workbench.passes.compile.reading import Reading

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_OF_IMAGES = (
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose"),
    *("GlobalAveragePool", "GlobalMaxPool", "LRN", "MaxPool"),
)


def expose(reading: Reading) -> None:
    graph, facts = reading.edit.model.graph, reading.facts
    nodes = [n for n in graph if walk.is_op(n, *_OF_IMAGES) and len(facts.shape(n.outputs[0]) or ()) == 4]
    following = _following(graph)
    for node in nodes:
        _take_bias_out(node, following[node], reading)
    following = _following(graph)
    for image in dict.fromkeys(value for node in nodes for value in (node.inputs[0], node.outputs[0])):
        if image is None or (producer := image.producer()) is None or facts.is_constant(image):
            continue
        uses = [use for use in image.uses() if use.node.graph is graph]
        joining = [use for use in uses if _may_join(use.node, reading)]
        if not (joining or _may_join(producer, reading)):
            continue
        b = reading.edit.builder(graph, producer.name or "image", following[producer])
        last = b.transpose(image, TO_LAST)
        inner, outer = b.transpose(last, TO_FIRST), b.transpose(last, TO_FIRST)
        for use in uses:
            use.node.replace_input_with(use.idx, inner if use in joining else outer)
        (reading.added if _may_join(producer, reading) else reading.pinned).add(_producer(last))
        reading.added.add(_producer(inner))
        reading.copied.add(_producer(inner))
        reading.pinned.add(_producer(outer))


def _take_bias_out(node: ir.Node, before: ir.Node | None, reading: Reading) -> None:
    """A region that follows adds it for nothing, and cuDNN has more kernels to choose from without it."""
    result, bias = node.outputs[0], walk.optional_input(node, 2)
    if node.op_type != "Conv" or not bias or reading.edit.skips(node) or result.is_graph_output():
        return
    uses = list(result.uses())
    if all(_may_join(use.node, reading) and use.node.graph is node.graph for use in uses):
        assert node.graph is not None
        b = reading.edit.builder(node.graph, node.name or "Conv", before)
        biased = b.op("Add", result, b.reshape(bias, [-1, 1, 1]))
        for use in uses:
            use.node.replace_input_with(use.idx, biased)
        node.resize_inputs(2)
        biased.name, result.name = result.name, biased.name


def cancel(reading: Reading) -> None:
    """Remove the pairs of which no region took a half."""
    for node in [node for node in (*reading.added, *reading.pinned) if node.graph is not None]:
        first = walk.made_by(node.inputs[0], "Transpose")
        if (
            first in reading.added | reading.pinned
            and first
            and tuple(node.attributes["perm"].value) == TO_FIRST
        ):
            node.outputs[0].replace_all_uses_with(walk.required_input(first, 0))


def _may_join(node: ir.Node, reading: Reading) -> bool:
    return has_rule(node) and not reading.edit.skips(node) and not walk.is_op(node, "Gemm", "MatMul", "Shape")


def _following(graph: ir.Graph) -> dict[ir.Node, ir.Node | None]:
    return dict(itertools.zip_longest(graph, list(graph)[1:]))


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node
