"""Storing a decoder's dense weights with one row for each output column, as the kernel reads them."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.transposing import transposed_weight
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.lower.products import PRODUCTS, check_product
from workbench.passes.compile.reading import Reading, with_companions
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
        reason = SKIPPED if edit.skips(node) else _turn(node, reading)
        if reason := reason or reading.obstacle(with_companions(node), node.outputs):
            edit.decline(node, reason)
        else:
            found.append(node)
    return found


def _turn(node: ir.Node, reading: Reading) -> str | None:
    """Gives the reason where the weights stay as they are."""
    edit, weight = reading.edit, walk.required_input(node, 1)
    is_gemm = walk.is_op(node, "Gemm")
    if node.domain or walk.made_by(weight, "Transpose") or (is_gemm and node.attributes.get_int("transB")):
        return None
    if weight.const_value is None or not weight.is_initializer() or len(weight.const_value.shape) != 2:
        return "Its weights are not one stored matrix."
    try:
        depth, columns = weight.const_value.shape.numpy()
        check_product(weight.const_value.dtype, columns, depth, is_quantised=False)
    except Unsupported as reason:
        return str(reason)
    if len(weight.uses()) > 1 or weight.is_graph_output() or edit.skips(weight):
        return "Its weights are read elsewhere too, so they keep their layout."
    turned = transposed_weight(weight)
    if is_gemm:
        node.attributes["transB"] = ir.AttrInt64("transB", 1)
    node.replace_input_with(1, turned if is_gemm else edit.before(node).transpose(turned, [1, 0]))
    return None
