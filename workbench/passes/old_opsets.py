"""Before opset 9 a Constant holds only floats, and before IR version 4 an initializer is an input too."""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.editing import remove
from workbench.graph.facts.site import COUNTING_TYPES
from workbench.passes.edit import Edit

MOST_CAST = 64  # elements


def respell_constants(edit: Edit, old: Container[ir.Node]) -> None:
    """A pass's sizes and indices become floats and a Cast. Its weights need the later IR version."""
    for node in list(walk.nodes(edit.model.graph)) if edit.opset < 9 else ():
        tensor = node.attributes.get_tensor("value") if walk.is_op(node, "Constant") else None
        if node in old or tensor is None or tensor.dtype.is_floating_point():
            continue
        array, value = tensor.numpy(), node.outputs[0]
        is_small = array.size <= MOST_CAST and bool((np.abs(array.astype(np.float64)) < 2**53).all())
        if is_small and tensor.dtype in COUNTING_TYPES and edit.opset >= 6:
            build = edit.before(node)
            doubles = build.op("Constant", value=ir.Tensor(array.astype(np.float64)))
            edit.replace(value, build.cast(doubles, tensor.dtype))
        else:
            edit.model.ir_version = max(edit.model.ir_version, 4)
            edit.replace(value, edit.before(node).constant(array))
        remove(node)


def is_respelt(node: ir.Node, opset: int) -> bool:
    return opset < 9 and walk.is_op(node, "Cast") and walk.made_by(node.inputs[0], "Constant") is not None
