"""Storing a decoder's dense weights with one row for each output column, as the kernel reads them."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.transposing import transposed_weight
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.lower.products import PRODUCTS, check_product
from workbench.passes.compile.reading import Reading, with_companion
from workbench.passes.record import SKIPPED


def turn(reading: Reading, *, dense_too: bool) -> list[ir.Node]:
    """Gives the products with constant weights that can now join a region.

    A dense product gains only at a few rows, which is what a decoder has.
    """
    edit, found = reading.edit, []
    for node in list(walk.nodes(edit.model.graph)):
        if (node.domain, node.op_type) not in PRODUCTS or not all(
            reading.facts.is_constant(value) for value in node.inputs[1:4] if value
        ):
            continue
        if not (dense_too or node.domain):
            continue
        try:
            if edit.skips(node):
                raise Unsupported(SKIPPED)
            _turn(node, reading)
            reading.program(with_companion(node), node.outputs)
            found.append(node)
        except Unsupported as reason:
            edit.decline(node, reason.args[0])
    return found


def _turn(node: ir.Node, reading: Reading) -> None:
    edit, weight = reading.edit, walk.required_input(node, 1)
    is_gemm = walk.is_op(node, "Gemm")
    if node.domain or walk.made_by(weight, "Transpose") or (is_gemm and node.attributes.get_int("transB")):
        return
    dtype, shape = reading.typed(weight)
    if len(shape) != 2 or not weight.is_initializer():
        raise Unsupported("Its weights are not one stored matrix.")
    check_product(dtype, shape[1], shape[0], is_quantised=False)
    if len(weight.uses()) > 1 or weight.is_graph_output() or edit.skips(weight):
        raise Unsupported("Its weights are read elsewhere too, so they keep their layout.")
    turned = transposed_weight(weight)
    if is_gemm:
        node.attributes["transB"] = ir.AttrInt64("transB", 1)
    node.replace_input_with(1, turned if is_gemm else edit.before(node).transpose(turned, [1, 0]))
